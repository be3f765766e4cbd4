"""The halves of VGPRs that instructions use, against what AMD's manuals say of them."""

import pytest

from rukh.analysis.halves import HIGH_HALVES, both_halves, halves_used, whole_registers
from rukh.cli.code import stretches
from rukh.codeobj.code_object import CodeObject
from rukh.ir.locations import FIRST_VECTOR
from rukh.isa.decode import decode
from rukh.isa.execute import translate
from rukh.isa.form import bind
from rukh.isa.mode import DENORMALS, WaveContext
from rukh.targets import TARGETS
from tests.support.static import assemble_functions

# What is read, then what is written: "1l" is the low half of v1, and "1" is all of it.
CASES = [
    ("gfx90a", "v_add_u32 v1, v2, v3", "2 3", "1"),
    ("gfx90a", "v_add_f16 v1, v2, v3", "2l 3l", "1"),
    ("gfx90a", "v_pk_add_f16 v1, v2, v3", "2 3", "1"),
    ("gfx90a", "v_pk_add_f16 v1, v2, v3 op_sel:[1,0] op_sel_hi:[1,0]", "2h 3l", "1"),
    ("gfx90a", "v_cvt_f32_f16_sdwa v1, v2 src0_sel:WORD_1", "2h", "1"),
    ("gfx90a", "v_lshrrev_b32 v1, 16, v2", "2h", "1"),
    ("gfx90a", "v_lshlrev_b32 v1, 16, v2", "2l", "1"),
    ("gfx90a", "v_and_b32 v1, 0xffff, v2", "2l", "1"),
    ("gfx90a", "ds_write_b16 v1, v2", "1 2l", ""),
    ("gfx90a", "ds_write_b16_d16_hi v1, v2", "1 2h", ""),
    ("gfx90a", "global_store_byte v1, v2, s[0:1]", "1 2l", ""),
    ("gfx90a", "global_load_ushort v1, v2, s[0:1]", "2", "1"),
    ("gfx1030", "v_add_f16 v1, v2, v3", "2l 3l", "1l"),
    ("gfx1100", "v_add_f16 v1.h, v2.l, v3.h", "2l 3h", "1h"),
    ("gfx1100", "v_mov_b16 v1.l, v1.h", "1h", "1l"),
    ("gfx1100", "v_fmac_f16 v1.h, v2.l, v3.l", "1h 2l 3l", "1h"),
    ("gfx1100", "global_load_d16_b16 v1, v2, s[0:1]", "2", "1l"),
    ("gfx1100", "global_load_d16_hi_b16 v1, v2, s[0:1]", "2", "1h"),
    ("gfx1201", "ds_load_u16_d16_hi v1, v2", "2", "1h"),
]


def names(halves):
    suffixes = {(1, 1): "", (1, 0): "l", (0, 1): "h"}
    vgprs = halves >> FIRST_VECTOR
    pairs = [(vgprs >> number & 1, vgprs >> HIGH_HALVES + number & 1) for number in range(256)]
    return " ".join(f"{number}{suffixes[pair]}" for number, pair in enumerate(pairs) if any(pair))


@pytest.mark.parametrize(("target", "text", "reads", "writes"), CASES)
def test_halves(target, text, reads, writes):
    facts = TARGETS[target]
    code = CodeObject(assemble_functions([text], target))
    stretch = next(stretch for stretch in stretches(code, facts) if stretch.name)
    instruction = decode(facts, stretch.code, 0, facts.wave_size)
    ir = translate([bind(instruction, WaveContext(facts, facts.wave_size, DENORMALS))])
    assert tuple(map(names, halves_used(ir, instruction.name))) == (reads, writes)


def test_either_half_names_its_register():
    assert whole_registers(1 << 3 | 1 << HIGH_HALVES + 5) == 0b101000
    assert whole_registers(both_halves(0b110)) == 0b110
