"""Atomic updates, each written once for LDS, global, flat, buffer and scalar memory."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

from rukh.ir.block import Place, Space
from rukh.ir.values import (
    F16,
    F32,
    F64,
    I32,
    I64,
    U32,
    U64,
    Float,
    Int,
    Value,
    from_words,
    in_lane,
    join,
    select,
    words,
)
from rukh.isa import addressing
from rukh.isa.catalog import general
from rukh.isa.operands import Operands
from rukh.isa.semantics.memory import data_words, two_addresses, two_places

Update = Callable[..., Any]
UNSIGNED, SIGNED, FLOATS = (U32, U64), (I32, I64), (F32, F64)


def _mnemonics(kind: type[Value], suffix: str, memory: str, lds: str) -> Iterator[str]:
    """Before gfx11, a memory atomic's name has `_x2` for 64 bits, and mostly no type."""
    for verb in lds.split():
        if verb.endswith("_src2"):
            yield f"ds_{verb}_{suffix}"
        else:
            yield from (f"ds_{verb}{form}_{suffix}" for form in ("", "_rtn", "_src2"))
    for verb in memory.split():
        for family in ("global", "flat", "buffer", "s", "s_buffer"):
            if verb.endswith("."):
                yield f"{family}_atomic_{verb[:-1]}{'_x2' if kind.type.bits == 64 else ''}"
            else:
                yield f"{family}_atomic_{verb}_{suffix}"


def _flushes(i: Operands, kind: type[Value]) -> bool:
    if i.name.startswith("ds_"):
        return kind is F32 and i.mode.flushes_results(kind.type)
    return kind is F32 and "_add_" in i.name and i.target.flushes_atomic_add


def _both_in_lds(i: Operands, size: int) -> tuple[list[Place], list[U32]]:
    """The operand is a signed number of words away. The offset's top bit says that this distance
    is in the address register's top 15 bits, and not in the offset."""
    register, offset = i.lanes("addr", U32), i.field("offset")
    distance = select(offset.bit(15), register >> 17, offset).bitcast(I32).field(0, 15)
    address = select(offset.bit(15), register & 0x1FFFF, register) & -size
    source = (address + (distance * 4).bitcast(U32)) & -size
    data = addressing.load(i, [addressing.lds_place(i, source, size)], size)
    return [addressing.lds_place(i, address, size)], data


def _define(
    update: Update,
    kinds: tuple[type[Value], ...],
    memory: str = "",
    lds: str = "",
    suffix: str = "",
) -> None:
    """`memory` and `lds` list the verbs of mnemonics; one that ends in a dot takes no suffix."""

    def flushing(*values: Float) -> Any:
        return update(*(value.flushed() for value in values)).flushed()

    def define(kind: type[Value]) -> None:
        spelled = (suffix or "{type}").format(type=kind.__name__.lower(), bits=kind.type.bits)

        @general(*_mnemonics(kind, spelled, memory, lds), uses_mode=kind is F32)
        def atomic(i: Operands) -> None:
            i.reject("lds")
            size = kind.type.bits // 8
            if "_src2_" in i.name:
                where, data = _both_in_lds(i, size)
            else:
                where, data = addressing.places(i, size), data_words(i)
            old = addressing.atomic(i, where, kind, flushing if _flushes(i, kind) else update, data)
            returns = i.fixed("glc") or i.fixed("th") & 1
            if i.name.startswith("s_") and returns:
                i.set_uniform("data", *(in_lane(word, U32(0)) for word in words(old)))
            elif i.has("dst") or returns:
                addressing.deliver(i, words(old))

    for kind in kinds:
        define(kind)


def increment(old: Int, limit: Int) -> Int:
    return select(old >= limit, 0, old + 1)


def decrement(old: Int, limit: Int) -> Int:
    return select((old == 0) | (old > limit), limit, old - 1)


def subtract_if_enough(old: Int, value: Int) -> Int:
    return select(old >= value, old - value, old)


def swap_if_equal(old: Any, new: Any, expected: Any) -> Any:
    return select(old == expected, new, old)


def float_min(old: Float, value: Float) -> Float:
    return select(old.is_nan() | (value < old) | ((value == old) & value.sign()), value, old)


def float_max(old: Float, value: Float) -> Float:
    return select(old.is_nan() | (value > old) | ((value == old) & old.sign()), value, old)


def add_halves(old: U32, value: U32) -> U32:
    return join(*(from_words(F16, [old >> n]) + from_words(F16, [value >> n]) for n in (0, 16)))


def add_bfloat_halves(old: U32, value: U32) -> U32:
    def add(a: U32, b: U32) -> U32:
        total = a.bitcast(F32) + b.bitcast(F32)
        bits = total.bitcast(U32)
        return select(total.is_nan(), bits, bits + bits.field(16, 1) + 0x7FFF) >> 16

    return add(old << 16, value << 16) | (add(old & 0xFFFF0000, value & 0xFFFF0000) << 16)


BITS = "b{bits}"
_define(operator.add, UNSIGNED, "add. add", "add")
_define(operator.sub, UNSIGNED, "sub. sub", "sub")
_define(lambda old, value: value - old, UNSIGNED, lds="rsub")
_define(lambda old, value: old - old.min(value), (U32,), "csub. csub sub_clamp", "sub_clamp")
_define(subtract_if_enough, (U32,), "cond_sub", "cond_sub")
_define(increment, UNSIGNED, "inc. inc", "inc")
_define(decrement, UNSIGNED, "dec. dec", "dec")
_define(Int.min, UNSIGNED, "umin. min", "min")
_define(Int.max, UNSIGNED, "umax. max", "max")
_define(Int.min, SIGNED, "smin. min", "min")
_define(Int.max, SIGNED, "smax. max", "max")
_define(operator.and_, UNSIGNED, "and. and", "and", BITS)
_define(operator.or_, UNSIGNED, "or. or", "or", BITS)
_define(operator.xor, UNSIGNED, "xor. xor", "xor", BITS)
_define(lambda old, clear, set_: (old & ~clear) | set_, UNSIGNED, lds="mskor", suffix=BITS)
_define(lambda old, value: value, UNSIGNED, "swap. swap", "wrxchg storexchg write_src2", BITS)
_define(lambda old, down, up: select(old >= down, old - down, old + up), (U32,), "", "wrap", BITS)
_define(swap_if_equal, UNSIGNED, "cmpswap. cmpswap", "cmpstore", BITS)
_define(swap_if_equal, FLOATS, "fcmpswap. cmpswap", "cmpstore")
_define(lambda old, expected, new: swap_if_equal(old, new, expected), UNSIGNED, "", "cmpst", BITS)
_define(lambda old, expected, new: swap_if_equal(old, new, expected), FLOATS, lds="cmpst")
_define(operator.add, FLOATS, "add", "add")
_define(float_min, FLOATS, "fmin. min min_num", "min min_num")
_define(float_max, FLOATS, "fmax. max max_num", "max max_num")
_define(add_halves, (U32,), "pk_add", "pk_add", "f16")
_define(add_bfloat_halves, (U32,), "pk_add", "pk_add", "bf16")


@general(*two_addresses("wrxchg", "storexchg", "_rtn"))
def exchange_two(i: Operands) -> None:
    size, places = two_places(i)
    kind: type[Int] = U64 if size == 8 else U32
    olds = [
        addressing.atomic(i, [place], kind, lambda old, value: value, i.lane_words(f"data{n}"))
        for n, place in enumerate(places)
    ]
    i.set_lanes("dst", *olds)


@general("ds_condxchg32_rtn_b64")
def exchange_marked_words(i: Operands) -> None:
    def update(old: U64, value: U64) -> U64:
        pairs = zip(words(old), words(value), strict=True)
        return U64.pack(*(select(new.bit(31), new & 0x7FFFFFFF, kept) for kept, new in pairs))

    place = addressing.lds_place(i, (i.lanes("addr", U32) + i.field("offset")) & 0xFFF8, 8)
    i.set_lanes("dst", addressing.atomic(i, [place], U64, update, data_words(i)))


@general("ds_append", "ds_consume")
def count_lanes(i: Operands) -> None:
    i.reject("gds")
    if not i.target.m0_offsets_append:  # says the manual, though LLVM passes the address there
        i.refuse_if(i.m0 != 0)
    address = (i.m0.field(0, 16) + i.field("offset")) & -4
    place = addressing.once(i, Place(Space.LDS, address.node, i.ir.active.node))
    update = operator.add if i.name == "ds_append" else operator.sub
    old = addressing.atomic(i, [place], U32, update, [i.exec.count_ones().to(U32)])
    i.set_lanes("dst", in_lane(old, U32(0)))
