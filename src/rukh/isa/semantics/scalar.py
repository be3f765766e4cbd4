"""Scalar integer instructions that set or read SCC, or that no vector instruction shares."""

from rukh.ir.values import I16, I32, U16, U32, U64, Mask, N, join, select
from rukh.isa.catalog import scalar, scalar_nonzero
from rukh.isa.semantics import bitwise, integer


@scalar("s_movk_i32")
def move_immediate(imm: I16) -> I32:
    return imm.widen()


@scalar("s_cmov_b32", "s_cmov_b64")
def move_if(a: N, old: N, scc: Mask) -> N:
    return select(scc, a, old)


@scalar("s_cmovk_i32")
def move_immediate_if(imm: I16, old: I32, scc: Mask) -> I32:
    return select(scc, imm.widen(), old)


@scalar("s_cselect_b32", "s_cselect_b64")
def choose(a: N, b: N, scc: Mask) -> N:
    return select(scc, a, b)


@scalar("s_add_i32", "s_add_co_i32")
def add_signed(a: I32, b: I32) -> tuple[I32, Mask]:
    return a + b, integer.sum_overflows(a, b)


@scalar("s_addk_i32", "s_addk_co_i32")
def add_immediate(imm: I16, old: I32) -> tuple[I32, Mask]:
    return add_signed(old, imm.widen())


@scalar("s_sub_i32", "s_sub_co_i32")
def subtract_signed(a: I32, b: I32) -> tuple[I32, Mask]:
    return a - b, integer.difference_overflows(a, b)


@scalar("s_mulk_i32")
def multiply_immediate(imm: I16, old: I32) -> I32:
    return old * imm.widen()


def _define_shift_add(count: int) -> None:
    @scalar(f"s_lshl{count}_add_u32")
    def shift_add(a: U32, b: U32) -> tuple[U32, Mask]:
        total = (a.widen() << count) + b.widen()
        return total.low(), total.high() != 0


for _count in (1, 2, 3, 4):
    _define_shift_add(_count)


@scalar_nonzero("s_abs_i32")
def absolute(a: I32) -> I32:
    return a.max(-a)


@scalar_nonzero("s_absdiff_i32")
def absolute_difference(a: I32, b: I32) -> I32:
    return absolute(a - b)


@scalar("s_min_i32", "s_min_u32")
def minimum(a: N, b: N) -> tuple[N, Mask]:
    return a.min(b), a < b


@scalar("s_max_i32", "s_max_u32")
def maximum(a: N, b: N) -> tuple[N, Mask]:
    return a.max(b), a >= b


@scalar_nonzero("s_andn2_b32", "s_andn2_b64", "s_and_not1_b32", "s_and_not1_b64")
def and_not(a: N, b: N) -> N:
    return a & ~b


@scalar_nonzero("s_orn2_b32", "s_orn2_b64", "s_or_not1_b32", "s_or_not1_b64")
def or_not(a: N, b: N) -> N:
    return a | ~b


@scalar_nonzero("s_nand_b32", "s_nand_b64")
def nand(a: N, b: N) -> N:
    return ~(a & b)


@scalar_nonzero("s_nor_b32", "s_nor_b64")
def nor(a: N, b: N) -> N:
    return ~(a | b)


@scalar_nonzero("s_bfe_u32", "s_bfe_i32", "s_bfe_u64", "s_bfe_i64")
def extract(a: N, place: U32) -> N:
    width = place.field(16, 7)
    return select(width < a.type.bits, bitwise.extract(a, place, width), a >> place)


@scalar("s_bitset0_b32", "s_bitset0_b64")
def clear_bit(number: U32, old: N) -> N:
    return old & ~(old.of(1) << number)


@scalar("s_bitset1_b32", "s_bitset1_b64")
def set_bit(number: U32, old: N) -> N:
    return old | old.of(1) << number


@scalar_nonzero("s_bcnt1_i32_b32", "s_bcnt1_i32_b64")
def count_ones(a: N) -> U32:
    return a.count_ones().to(U32)


@scalar_nonzero("s_bcnt0_i32_b32", "s_bcnt0_i32_b64")
def count_zeros(a: N) -> U32:
    return count_ones(~a)


@scalar("s_ff0_i32_b32", "s_ff0_i32_b64")
def lowest_zero(a: N) -> I32:
    return bitwise.lowest_one(~a)


@scalar("s_sext_i32_i8")
def extend_byte(a: I32) -> I32:
    return a.field(0, 8)


@scalar("s_sext_i32_i16")
def extend_half(a: I32) -> I32:
    return a.field(0, 16)


def _any_in_quad(a: N) -> N:
    """The lowest bit of each four tells whether any of them is set."""
    return (a | a >> 1 | a >> 2 | a >> 3) & a.type.ones // 0xF


@scalar_nonzero("s_wqm_b32", "s_wqm_b64")
def whole_quads(a: N) -> N:
    return _any_in_quad(a) * 0xF


@scalar_nonzero("s_quadmask_b32", "s_quadmask_b64")
def quad_mask(a: N) -> N:
    quads = _any_in_quad(a)
    result = a.of(0)
    for quad in range(a.type.bits // 4):
        result |= quads.field(4 * quad, 1) << quad
    return result


@scalar("s_bitreplicate_b64_b32")
def double_bits(a: U32) -> U64:
    spread = a.widen()
    for run in (16, 8, 4, 2, 1):
        spread = (spread | spread << run) & U64.max_value // ((1 << run) + 1)
    return spread * 3


def _define_pack(name: str, first: int, second: int) -> None:
    @scalar(name)
    def pack(a: U32, b: U32) -> U32:
        return join((a >> first).to(U16), (b >> second).to(U16))


_define_pack("s_pack_ll_b32_b16", 0, 0)
_define_pack("s_pack_lh_b32_b16", 0, 16)
_define_pack("s_pack_hl_b32_b16", 16, 0)
_define_pack("s_pack_hh_b32_b16", 16, 16)
