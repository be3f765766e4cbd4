"""Where each family of memory instructions points, and how one access reaches several places."""

from collections.abc import Callable
from dataclasses import replace

from rukh.isa.ir import Op, Type, intern
from rukh.isa.operands import Operands
from rukh.isa.trace import Access, Action, Place, Space
from rukh.isa.values import I32, I64, U32, U64, Mask, V, from_words, select, words

GLOBAL, LDS, SCRATCH = Space.GLOBAL, Space.LDS, Space.SCRATCH


def _signed_offset(i: Operands) -> U64:
    return i.field("offset").bitcast(I32).to(I64).bitcast(U64)


def lds_place(i: Operands, offset: U32) -> Place:
    i.reject("gds")
    return Place(LDS, (i.lanes("addr", U32) + offset).node, i.trace.active.node)


def _lds(i: Operands, size: int) -> list[Place]:
    return [lds_place(i, i.field("offset"))]


def _global(i: Operands, size: int) -> list[Place]:
    active = i.trace.active.node
    if i.has("saddr"):
        base = i.uniform("saddr", U64) + _signed_offset(i)
        return [Place(GLOBAL, i.lanes("addr", U32).node, active, base.node)]
    return [Place(GLOBAL, i.lanes("addr", U64).node, active, _signed_offset(i).node)]


def _scratch(i: Operands, size: int) -> list[Place]:
    offset = i.field("offset")
    if i.has("saddr"):
        offset = i.uniform("saddr", U32) + offset
    if i.has("addr"):
        offset = i.lanes("addr", U32) + offset
    return [Place(SCRATCH, offset.node, i.trace.active.node)]


def _flat(i: Operands, size: int) -> list[Place]:
    """As on hardware, the register alone decides the space, before the offset is added."""
    address, active = i.lanes("addr", U64), i.trace.active
    in_lds = address.high() == i.target.lds_aperture >> 32
    in_scratch = address.high() == i.target.scratch_aperture >> 32
    offset = (address.low() + i.field("offset")).node
    elsewhere = active & ~(in_lds | in_scratch)
    return [
        Place(GLOBAL, address.node, elsewhere.node, _signed_offset(i).node),
        Place(LDS, offset, (active & in_lds).node),
        Place(SCRATCH, offset, (active & in_scratch).node),
    ]


def _bytes_in_range(offset: U32, limit: U32, size: int) -> U32:
    """Each word of an access is checked by itself."""
    return (limit - offset.min(limit)).min(size) & -min(size, 4)


def _scalar_offset(i: Operands) -> U32:
    return i.uniform("soffset", U32) if i.has("soffset") else U32(0)


def _buffer(i: Operands, size: int) -> list[Place]:
    i.reject("tfe", "addr64")
    target, active = i.target, i.trace.active
    base_low, layout, records, options = i.uniform_words("srsrc")
    base = U64.pack(base_low, layout & 0xFFFF) + _scalar_offset(i).widen()
    stride = layout.field(16, 14)
    given = i.lane_words("addr") if i.has("addr") else []
    index = given[0] if i.fixed("idxen") else U32(0)
    offset = given[-1] + i.field("offset") if i.fixed("offen") else i.field("offset")

    by_bytes = _bytes_in_range(offset, records, size)
    by_index = select(index < records, U32(size), 0)
    if target.major >= 10:
        rule = options.field(28, 2)
        by_both = by_index.min(_bytes_in_range(offset, stride, size))
        unchecked = select(records == 0, 0, U32(size))
        by_record = select(rule == 0, by_both, select(rule == 1, by_index, unchecked))
        length = select(rule == 3, by_bytes, by_record)
    else:
        length = select(stride == 0, by_bytes, by_index) if i.fixed("idxen") else by_bytes

    # The only swizzled buffer that compute code uses is the wave's scratch, in which each lane's
    # words are interleaved with the others'. Its base advances by whole rows of them.
    swizzled = layout >> (30 if target.major >= 11 else 31) != 0
    adds_lane = options.bit(23)
    row = 4 * i.trace.wave_size
    into_scratch = base - U64(intern(Op.SCRATCH_BASE, Type.I64))
    is_scratch = swizzled & adds_lane & (into_scratch.low() & (row - 1) == 0)
    i.refuse_if((swizzled | adds_lane) & ~is_scratch)
    frame = (into_scratch.bitcast(I64) >> (i.trace.wave_size.bit_length() - 1)).low()
    linear = active & ~is_scratch
    return [
        Place(GLOBAL, (index * stride + offset).node, linear.node, base.node, length.node),
        Place(SCRATCH, (offset + frame).node, (active & is_scratch).node),
    ]


def _scalar(i: Operands, size: int) -> list[Place]:
    address = i.uniform("sbase", U64) + _signed_offset(i) + _scalar_offset(i).widen()
    aligned = address & -min(size, 4)
    return [Place(GLOBAL, U32(0).node, Mask(1).node, aligned.node, per_lane=False)]


def _scalar_buffer(i: Operands, size: int) -> list[Place]:
    base_low, layout, records, _ = i.uniform_words("sbase")
    offset = (i.field("offset") + _scalar_offset(i)) & -min(size, 4)
    length = _bytes_in_range(offset, records * layout.field(16, 14).max(1), size)
    address = (U64.pack(base_low, layout & 0xFFFF) & -4) + offset.widen()
    return [Place(GLOBAL, U32(0).node, Mask(1).node, address.node, length.node, per_lane=False)]


_FAMILIES: dict[str, Callable[[Operands, int], list[Place]]] = {
    "ds_": _lds,
    "global_": _global,
    "scratch_": _scratch,
    "flat_": _flat,
    "buffer_": _buffer,
    "s_buffer_": _scalar_buffer,
    "s_": _scalar,
}


def places(i: Operands, size: int) -> list[Place]:
    """Each active lane is in the mask of just one of them."""
    i.reject("lds")
    locate = next(locate for prefix, locate in _FAMILIES.items() if i.name.startswith(prefix))
    return locate(i, size)


def _perform(i: Operands, where: list[Place], access: Access) -> list[U32]:
    count = 0 if access.action is Action.STORE else -(-access.size // 4)
    result: list[U32] = []
    for place in where:
        loaded = i.trace.perform(replace(access, place=place), count)
        here = Mask(place.mask)
        result = [select(here, *pair) for pair in zip(loaded, result, strict=False)] or loaded
    return result


def load(i: Operands, where: list[Place], size: int) -> list[U32]:
    coherent = any(map(i.fixed, ("glc", "scc", "scope")))
    return _perform(i, where, Access(Action.LOAD, where[0], size, coherent=coherent))


def store(i: Operands, where: list[Place], size: int, data: list[U32]) -> None:
    _perform(i, where, Access(Action.STORE, where[0], size, tuple(word.node for word in data)))


def atomic(
    i: Operands, where: list[Place], kind: type[V], update: Callable[..., V], data: list[U32]
) -> V:
    """Replaces each lane's value in memory by `update(old, *operands)`, and returns the old one."""
    size = kind.type.bits // 8
    count = size // 4
    given = [U32(intern(Op.ARGUMENT, Type.I32, (), n)) for n in range(count + len(data))]
    new = update(*(from_words(kind, given[n : n + count]) for n in range(0, len(given), count)))
    bits = from_words(U64 if count == 2 else U32, words(new))
    access = Access(Action.ATOMIC, where[0], size, tuple(word.node for word in data), bits.node)
    return from_words(kind, _perform(i, where, access))
