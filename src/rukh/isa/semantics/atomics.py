"""Atomic updates, each written once for LDS, global, flat and buffer memory."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

from rukh.isa import addressing
from rukh.isa.catalog import general
from rukh.isa.operands import Operands
from rukh.isa.semantics.memory import two_addresses, two_places
from rukh.isa.values import (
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
    join,
    select,
)
from rukh.targets import Isa

Update = Callable[..., Any]
UNSIGNED, SIGNED, FLOATS = (U32, U64), (I32, I64), (F32, F64)


def _mnemonics(kind: type[Value], suffix: str, memory: str, lds: str) -> Iterator[str]:
    """Before gfx11, a memory atomic's name has `_x2` for 64 bits, and mostly no type."""
    for verb in lds.split():
        yield from (f"ds_{verb}_{suffix}", f"ds_{verb}_rtn_{suffix}")
    for verb in memory.split():
        for family in ("global", "flat", "buffer"):
            if verb.endswith("."):
                yield f"{family}_atomic_{verb[:-1]}{'_x2' if kind.type.bits == 64 else ''}"
            else:
                yield f"{family}_atomic_{verb}_{suffix}"


def _flushes(i: Operands, kind: type[Value]) -> bool:
    if i.name.startswith("ds_"):
        return kind is F32 and i.mode.flushes_results(kind.type)
    return kind is F32 and "_add_" in i.name and i.target.isa in (Isa.CDNA1, Isa.CDNA2)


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
            roles = [role for role in ("data", "data0", "data1") if i.has(role)]
            data = [word for role in roles for word in i.lane_words(role)]
            where = addressing.places(i, kind.type.bits // 8)
            old = addressing.atomic(i, where, kind, flushing if _flushes(i, kind) else update, data)
            if i.has("dst"):
                i.set_lanes("dst", old)
            elif i.name.startswith("buffer_") and (i.fixed("glc") or i.fixed("th") & 1):
                i.set_lanes("data", old)

    for kind in kinds:
        define(kind)


def increment(old: Int, limit: Int) -> Int:
    return select(old >= limit, 0, old + 1)


def decrement(old: Int, limit: Int) -> Int:
    return select((old == 0) | (old > limit), limit, old - 1)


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
_define(lambda old, value: value, UNSIGNED, "swap. swap", "wrxchg storexchg", BITS)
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
