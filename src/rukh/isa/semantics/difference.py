"""Sums of absolute differences, and averages, of the parts of words."""

from rukh.ir.values import U16, U32, U64, join, select
from rukh.isa.catalog import general, vector
from rukh.isa.operands import Operands
from rukh.isa.semantics.integer import add


def _distance(a: U32, b: U32, width: int, masked: bool = False) -> U32:
    """With `masked`, a part where the reference `b` is zero does not count."""
    total = U32(0)
    for start in range(0, 32, width):
        x, y = a.field(start, width), b.field(start, width)
        difference = x.max(y) - x.min(y)
        total += select(y == 0, 0, difference) if masked else difference
    return total


@vector("v_sad_u8")
def byte_distance(a: U32, b: U32, total: U32, clamp: bool) -> U32:
    return add(_distance(a, b, 8), total, clamp)


@vector("v_sad_hi_u8")
def byte_distance_high(a: U32, b: U32, total: U32, clamp: bool) -> U32:
    return add(_distance(a, b, 8) << 16, total, clamp)


@vector("v_msad_u8")
def masked_byte_distance(a: U32, b: U32, total: U32, clamp: bool) -> U32:
    return add(_distance(a, b, 8, masked=True), total, clamp)


@vector("v_sad_u16")
def half_distance(a: U32, b: U32, total: U32, clamp: bool) -> U32:
    return add(_distance(a, b, 16), total, clamp)


@vector("v_sad_u32")
def word_distance(a: U32, b: U32, total: U32, clamp: bool) -> U32:
    return add(_distance(a, b, 32), total, clamp)


def _sliding_distances(a: U64, b: U32, masked: bool) -> list[U32]:
    return [_distance((a >> start).low(), b, 8, masked) for start in range(0, 32, 8)]


def _add_to_halves(distances: list[U32], totals: U64, clamp: bool) -> U64:
    sums = [
        add(distance.to(U16), (totals >> 16 * n).to(U16), clamp)
        for n, distance in enumerate(distances)
    ]
    return U64.pack(join(*sums[:2]), join(*sums[2:]))


@vector("v_qsad_pk_u16_u8")
def four_distances(a: U64, b: U32, totals: U64, clamp: bool) -> U64:
    return _add_to_halves(_sliding_distances(a, b, masked=False), totals, clamp)


@vector("v_mqsad_pk_u16_u8")
def four_masked_distances(a: U64, b: U32, totals: U64, clamp: bool) -> U64:
    return _add_to_halves(_sliding_distances(a, b, masked=True), totals, clamp)


@general("v_mqsad_u32_u8")
def four_masked_distances_to_words(i: Operands) -> None:
    distances = _sliding_distances(i.lanes("src0", U64), i.lanes("src1", U32), masked=True)
    pairs = zip(distances, i.lane_words("src2"), strict=True)
    i.set_lanes("dst", *(add(*pair, bool(i.fixed("clamp"))) for pair in pairs))


@vector("v_lerp_u8")
def average_bytes(a: U32, b: U32, rounding: U32) -> U32:
    """The lowest bit of each byte of `rounding` says whether to round up."""
    odd = a ^ b
    return (a & b) + (odd >> 1 & 0x7F7F7F7F) + (odd & rounding & 0x01010101)
