"""What `decode` promises its callers. LLVM's assembler makes the code."""

import random

import pytest

from rukh.errors import RukhError
from rukh.ir.locations import EXEC, FLAT_SCRATCH, M0, NULL, TTMP0, VCC
from rukh.isa.decode import Undecodable, decode, mnemonics
from rukh.isa.disasm import disassemble
from rukh.isa.instruction import Kind, Operand
from rukh.targets import TARGETS
from scripts import llvm_mc
from tests.isa.encodings import ONE_OF_EACH, try_decode


def v(number, dwords=1):
    return Operand(Kind.VECTOR, number, dwords)


def s(number, dwords=1):
    return Operand(Kind.SCALAR, number, dwords)


def a(number, dwords=1):
    return Operand(Kind.ACCUMULATOR, number, dwords)


def literal(bits):
    return Operand(Kind.LITERAL, bits)


def encode(name, text, wave_size=None):
    target = TARGETS[name]
    (result,) = llvm_mc.assemble(target, wave_size or target.wave_size, [text])
    assert result, f"LLVM rejects {text}"
    return result.code


CASES = [
    # Scalar registers have one numbering.
    ("gfx90a", "s_mov_b32 m0, -3", "SOP1", {"dst": s(M0), "src0": Operand(Kind.INTEGER, -3)}, {}),
    ("gfx1100", "s_mov_b32 m0, null", "SOP1", {"dst": s(M0), "src0": s(NULL)}, {}),
    (
        "gfx700",
        "s_mov_b32 flat_scratch_hi, ttmp1",
        "SOP1",
        {"dst": s(FLAT_SCRATCH + 1), "src0": s(TTMP0 + 1)},
        {},
    ),
    (
        "gfx900",
        "s_mov_b64 flat_scratch, exec",
        "SOP1",
        {"dst": s(FLAT_SCRATCH, 2), "src0": s(EXEC, 2)},
        {},
    ),
    (
        "gfx1030",
        "s_mov_b32 s102, src_scc",
        "SOP1",
        {"dst": s(102), "src0": Operand(Kind.SPECIAL, 253)},
        {},
    ),
    ("gfx942", "s_cmpk_eq_i32 s3, 0xfffe", "SOPK", {"dst": s(3)}, {"simm16": 0xFFFE}),
    # Scalar offsets are in bytes.
    (
        "gfx600",
        "s_load_dword s1, s[2:3], 0x3",
        "SMEM",
        {"dst": s(1), "sbase": s(2, 2)},
        {"offset": 12},
    ),
    (
        "gfx700",
        "s_load_dword s1, s[2:3], 0x1000",
        "SMEM",
        {"dst": s(1), "sbase": s(2, 2)},
        {"offset": 0x4000},
    ),
    (
        "gfx803",
        "s_load_dword s1, s[2:3], s9",
        "SMEM",
        {"dst": s(1), "sbase": s(2, 2), "soffset": s(9)},
        {},
    ),
    (
        "gfx1200",
        "s_load_b96 s[4:6], s[2:3], -0x8",
        "SMEM",
        {"dst": s(4, 3), "sbase": s(2, 2)},
        {"offset": -8},
    ),
    # Implied operands count.
    (
        "gfx90a",
        "v_addc_co_u32_e32 v1, vcc, 0.5, v2, vcc",
        "VOP2",
        {
            "dst": v(1),
            "sdst": s(VCC, 2),
            "src0": Operand(Kind.FLOAT, 240),
            "src1": v(2),
            "src2": s(VCC, 2),
        },
        {},
    ),
    (
        "gfx1100",
        "v_fmamk_f32 v1, v2, 0x1234, v3",
        "VOP2",
        {"dst": v(1), "src0": v(2), "src1": literal(0x1234), "src2": v(3)},
        {},
    ),
    ("gfx1030", "v_cmpx_lt_f32_e32 v1, v2", "VOPC", {"src0": v(1), "src1": v(2)}, {}),
    (
        "gfx600",
        "v_writelane_b32 v1, s2, m0",
        "VOP2",
        {"dst": v(1), "src0": s(2), "src1": s(M0)},
        {},
    ),
    # Modifiers have one bit for each source, whichever encoding carried them.
    (
        "gfx90a",
        "v_fma_f32 v0, v1, -v2, |v3| clamp div:2",
        "VOP3",
        {"dst": v(0), "src0": v(1), "src1": v(2), "src2": v(3)},
        {"neg": 2, "abs": 4, "clamp": 1, "omod": 3},
    ),
    (
        "gfx90a",
        "v_add_co_u32_e64 v0, s[30:31], v1, v2",
        "VOP3",
        {"dst": v(0), "sdst": s(30, 2), "src0": v(1), "src1": v(2)},
        {},
    ),
    (
        "gfx1100",
        "v_add_f16_e32 v1.h, v2.l, v3.h",
        "VOP2",
        {"dst": v(1), "src0": v(2), "src1": v(3)},
        {"op_sel": 10},
    ),
    (
        "gfx1100",
        "v_add_f16_e64 v1.h, v2.l, v3.h op_sel:[0,1,1]",
        "VOP3",
        {"dst": v(1), "src0": v(2), "src1": v(3)},
        {"op_sel": 10},
    ),
    (
        "gfx90a",
        "v_add_u32_sdwa v1, s2, sext(v3) dst_sel:WORD_1 dst_unused:UNUSED_PRESERVE"
        " src0_sel:DWORD src1_sel:BYTE_1",
        "VOP2",
        {"dst": v(1), "src0": s(2), "src1": v(3)},
        {"sext": 2, "dst_sel": 5, "dst_unused": 2, "src0_sel": 6, "src1_sel": 1},
    ),
    (
        "gfx942",
        "v_add_f32_dpp v1, |v2|, -v3 row_shr:1 row_mask:0xa bank_mask:0x5 bound_ctrl:1",
        "VOP2",
        {"dst": v(1), "src0": v(2), "src1": v(3)},
        {"abs": 1, "neg": 2, "dpp_ctrl": 0x111, "row_mask": 10, "bank_mask": 5, "bound_ctrl": 1},
    ),
    (
        "gfx1030",
        "v_mov_b32_dpp v1, v2 dpp8:[1,0,0,0,0,0,0,7] fi:1",
        "VOP1",
        {"dst": v(1), "src0": v(2)},
        {"dpp8": 0o70000001, "fi": 1},
    ),
    (
        "gfx950",
        "v_bitop3_b32 v0, v1, v2, v3 bitop3:0xe8",
        "VOP3",
        {"dst": v(0), "src0": v(1), "src1": v(2), "src2": v(3)},
        {"bitop3": 0xE8},
    ),
    (
        "gfx942",
        "v_cvt_f32_fp8_sdwa v5, v1 src0_sel:BYTE_1",
        "VOP1",
        {"dst": v(5), "src0": v(1)},
        {"src0_sel": 1},
    ),
    (
        "gfx700",
        "v_addc_u32_e64 v2, s[22:23], v1, v2, s[4:5]",
        "VOP3",
        {"dst": v(2), "sdst": s(22, 2), "src0": v(1), "src1": v(2), "src2": s(4, 2)},
        {},
    ),
    # Matrices.
    (
        "gfx908",
        "v_mfma_f32_4x4x1f32 a[0:3], v1, a2, a[4:7] cbsz:1 abid:2 blgp:3",
        "VOP3P",
        {"dst": a(0, 4), "src0": v(1), "src1": a(2), "src2": a(4, 4)},
        {"cbsz": 1, "abid": 2, "blgp": 3},
    ),
    (
        "gfx942",
        "v_smfmac_f32_16x16x32_f16 a[0:3], v[2:3], v[4:7], v9",
        "VOP3P",
        {"dst": a(0, 4), "src0": v(2, 2), "src1": v(4, 4), "src2": v(9)},
        {},
    ),
    (
        "gfx950",
        "v_mfma_scale_f32_16x16x128_f8f6f4 a[0:3], v[4:9], v[12:15], a[0:3], v20, v21"
        " op_sel:[1,0,0] op_sel_hi:[0,1,0] cbsz:2 blgp:4",
        "VOP3P",
        {
            "dst": a(0, 4),
            "src0": v(4, 6),
            "src1": v(12, 4),
            "src2": a(0, 4),
            "src3": v(20),
            "src4": v(21),
        },
        {"cbsz": 2, "blgp": 4, "op_sel": 1, "op_sel_hi": 2},
    ),
    (
        "gfx950",
        "v_mfma_scale_f32_32x32x64_f8f6f4 v[0:15], v[16:23], a[8:15], 0, v30, v31"
        " op_sel_hi:[0,0,0]",
        "VOP3P",
        {
            "dst": v(0, 16),
            "src0": v(16, 8),
            "src1": a(8, 8),
            "src2": Operand(Kind.INTEGER, 0, 16),
            "src3": v(30),
            "src4": v(31),
        },
        {},
    ),
    # Memory operands follow the addressing mode.
    (
        "gfx90a",
        "ds_read2_b32 a[2:3], v1 offset0:1 offset1:2",
        "DS",
        {"dst": a(2, 2), "addr": v(1)},
        {"offset0": 1, "offset1": 2},
    ),
    (
        "gfx942",
        "global_atomic_add v1, v2, s[4:5] offset:-8 sc1",
        "GLOBAL",
        {"addr": v(1), "data": v(2), "saddr": s(4, 2)},
        {"offset": -8, "scc": 1},
    ),
    (
        "gfx1200",
        "global_atomic_add_u32 v0, v[2:3], v4, off th:TH_ATOMIC_RETURN scope:SCOPE_DEV",
        "GLOBAL",
        {"dst": v(0), "addr": v(2, 2), "data": v(4)},
        {"th": 1, "scope": 2},
    ),
    (
        "gfx1030",
        "scratch_load_dword v1, off, off offset:4",
        "SCRATCH",
        {"dst": v(1)},
        {"offset": 4},
    ),
    (
        "gfx600",
        "buffer_load_dword v1, v[2:3], s[4:7], s9 addr64",
        "MUBUF",
        {"data": v(1), "addr": v(2, 2), "srsrc": s(4, 4), "soffset": s(9)},
        {"addr64": 1},
    ),
    (
        "gfx942",
        "buffer_load_dword v2, s[4:7], s9 offen lds",
        "MUBUF",
        {"addr": v(2), "srsrc": s(4, 4), "soffset": s(9)},
        {"offen": 1, "lds": 1},
    ),
]


@pytest.mark.parametrize(
    ("name", "text", "format", "operands", "fields"),
    CASES,
    ids=[f"{case[0]} {case[1]}" for case in CASES],
)
def test_operands_and_fields(name, text, format, operands, fields):
    code = encode(name, text)
    instruction = decode(TARGETS[name], b"\xff" * 4 + code, 4)
    assert text.startswith(instruction.name)
    assert (instruction.format, instruction.size) == (format, len(code))
    assert list(instruction.operands.items()) == list(operands.items())
    assert {key: value for key, value in instruction.fields.items() if value} == fields
    assert disassemble(TARGETS[name], instruction) == text


def test_the_halves_of_a_dual_instruction_look_as_they_do_alone():
    code = encode("gfx1100", "v_dual_cndmask_b32 v2, v1, v2 :: v_dual_mov_b32 v5, 0x1234")
    pair = decode(TARGETS["gfx1100"], memoryview(code))
    assert (pair.format, pair.size) == ("VOPD", 12)
    assert [(half.name, half.operands) for half in pair.parts] == [
        ("v_cndmask_b32", {"dst": v(2), "src0": v(1), "src1": v(2), "src2": s(VCC)}),
        ("v_mov_b32", {"dst": v(5), "src0": literal(0x1234)}),
    ]
    with pytest.raises(Undecodable, match="only in wave32"):
        decode(TARGETS["gfx1100"], code, wave_size=64)


@pytest.mark.parametrize(("wave_size", "dwords"), [(None, 1), (32, 1), (64, 2)])
def test_the_wave_size_sets_the_width_of_a_mask(wave_size, dwords):
    code = encode("gfx1030", "v_cmp_lt_f32_e64 s4, v1, v2")
    assert decode(TARGETS["gfx1030"], code, wave_size=wave_size).operands["dst"] == s(4, dwords)


def test_targets_of_one_instruction_set_differ():
    code = encode("gfx906", "v_dot4_i32_i8 v0, v1, v2, v3")
    assert ("VOP3P", "v_dot4_i32_i8") in mnemonics(TARGETS["gfx906"])
    assert ("VOP3P", "v_dot4_i32_i8") not in mnemonics(TARGETS["gfx900"])
    with pytest.raises(Undecodable, match="gfx900: there is no VOP3P opcode 40"):
        decode(TARGETS["gfx900"], code)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        (0xFFFFFFFF, r"\[ffffffff\] for gfx90a: no format"),
        (0xBE810100, "code 1 names no scalar operand of 8 bytes"),  # s_mov_b64 s[1:2], s[0:1]
        (0x7FFE2000, "2 vector registers from 255 run past"),  # v_cvt_f64_f32 v[255:256], s0
    ],
)
def test_an_error_names_the_words_and_the_cause(word, message):
    with pytest.raises(RukhError, match=message):
        decode(TARGETS["gfx90a"], word.to_bytes(4, "little"))


@pytest.mark.parametrize("length", range(12))
def test_truncated_code_is_refused(length):
    code = encode("gfx1100", "v_fma_f32 v0, 0x1234, v1, v2")
    with pytest.raises(Undecodable, match=f"ends after {length} bytes"):
        decode(TARGETS["gfx1100"], code[:length])


@pytest.mark.usefixtures("memory_cap")
@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_random_bytes_decode_and_print_or_are_refused(name):
    target, rng = TARGETS[name], random.Random(name)
    formats = set()
    for _ in range(20_000):
        code = rng.getrandbits(128) | rng.getrandbits(1) << 31
        # Sparse bits are far more often an instruction.
        code &= rng.choice((-1, rng.getrandbits(128) | 0xFF800000))
        code = code.to_bytes(16, "little")[: rng.choice((16, 16, 16, rng.randrange(16)))]
        if instruction := try_decode(target, code, rng.choice((target.wave_size, 64))):
            assert instruction.size <= len(code)
            assert disassemble(target, instruction)
            formats.add(instruction.format)
    assert formats >= {"SOP1", "SOPK", "SMEM", "VOP1", "VOP2", "VOP3", "DS", "MUBUF"}
