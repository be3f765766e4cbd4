"""Instructions under `s_set_gpr_idx_on`, by the table "VGPR Indexing Details" of AMD's manuals."""

from functools import partial

import numpy as np
import pytest

import rukh
from tests.isa.general.harness import Setting, both_tiers, check

EVERY_OPERAND = "SRC0,SRC1,SRC2,DST"
BITS = {"SRC0": 1, "SRC1": 2, "SRC2": 4, "DST": 8}


def indexed(wave, operands, text, index=1):
    """M0 holds the index, and which operands it applies to."""
    wave["m0"], wave.s[20] = 0, index
    yield f"s_set_gpr_idx_on s20, gpr_idx({operands})\n{text}\ns_set_gpr_idx_off"
    wave["m0"] = sum(BITS[name] for name in operands.split(",")) << 12 | index


def write_lane(wave, operands, written):
    yield from indexed(wave, operands, "v_writelane_b32 v20, s21, 0")
    wave.v[written, 0] = wave.s[21]


def read_lanes(wave):
    text = "v_readlane_b32 s22, v12, 0\nv_readfirstlane_b32 s23, v14"
    yield from indexed(wave, EVERY_OPERAND, text)
    wave.s[22:24] = wave.v[13, 0], wave.v[15, wave.active_lanes[0]]


def move_pair(wave):
    yield from indexed(wave, "SRC1,DST", "v_pk_mov_b32 v[18:19], v[8:9], v[12:13]", index=2)
    wave.write(20, wave.v[8])
    wave.write(21, wave.v[14])


def accumulate(wave):
    """The addend is the indexed destination."""
    wave.v[8:22] = np.float32(np.arange(8, 22)).view(np.uint32)[:, None]
    yield from indexed(wave, "DST", "v_fmac_f32 v20, v8, v9")
    wave.write(21, np.float32(8 * 9 + 21).view(np.uint32))


def constant_factor(wave):
    """The register after the constant is the third source."""
    wave.v[8:22] = np.float32(np.arange(8, 22)).view(np.uint32)[:, None]
    yield from indexed(wave, "SRC2", "v_fmamk_f32 v20, v8, 0x40400000, v10")
    wave.write(20, np.float32(8 * 3 + 11).view(np.uint32))


def compare(wave):
    yield from indexed(wave, "SRC0,DST", "v_cmp_eq_u32 s[22:23], v8, v9")
    wave.set_scalar(22, wave["exec"])


def memory_is_not_indexed(wave):
    wave.v[8] = 4 * wave.lanes
    yield from indexed(wave, EVERY_OPERAND, "ds_read_b32 v20, v8")
    wave.write(20, wave.lds.view(np.uint32)[:64])


@both_tiers
def test_every_kind_of_vector_instruction_is_indexed(open_gpu, tier):
    cases = [partial(write_lane, operands="DST", written=21)]
    cases += [partial(write_lane, operands="SRC0,SRC1,SRC2", written=20)]
    cases += [read_lanes, move_pair, accumulate, constant_factor, compare, memory_is_not_indexed]
    check(open_gpu("gfx942", tier), Setting.parse("gfx942"), cases)


@both_tiers
@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
def test_reading_an_indexed_accumulator_is_not_in_doubt(open_gpu, target, tier, capfd):
    def read_accumulator(wave):
        wave["m0"] = 0
        yield """
            v_accvgpr_write_b32 a1, v8
            v_accvgpr_write_b32 a3, v9
            s_set_gpr_idx_on 2, gpr_idx(SRC0)
            v_accvgpr_read_b32 v20, a1
            s_set_gpr_idx_off
            s_mov_b32 m0, 0
        """
        wave.write(20, wave.v[9])

    check(open_gpu(target, tier), Setting.parse(target), [read_accumulator])
    assert capfd.readouterr().err == ""


def test_choosing_other_operands_by_writing_m0_is_refused(open_gpu):
    def overwrite(wave):
        yield from indexed(wave, "DST", "s_mov_b32 m0, 0x1001\nv_mov_b32 v20, v8")

    with pytest.raises(rukh.KernelError, match="v_mov_b32"):
        check(open_gpu("gfx942", "1"), Setting.parse("gfx942"), [overwrite])
