"""Operations on numbers that have no Python operator. All are exact or correctly rounded."""

import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from rukh.errors import CompileError
from rukh.lang.builder import builder
from rukh.lang.memory import Pointer, PointerType
from rukh.lang.merge import as_type, combine
from rukh.lang.origins import PACKAGE
from rukh.lang.values import (
    Integer,
    Value,
    boolean,
    common_type,
    describe,
    f16,
    f32,
    f64,
    i32,
    integer_type,
    overloaded,
    promoted,
    pyfloat,
    rounded,
    scalar_type,
    type_of,
)

_EVALUATOR = str(Path(__file__).with_name("direct.py"))


def truth(value: Any) -> bool | boolean:
    if isinstance(value, Pointer):
        return boolean(value.address != 0) if value.space == "global" else True
    return boolean(value) if isinstance(value, Value) else bool(value)


def select(condition: Any, yes: Any, no: Any) -> Any:
    """`yes if condition else no` with no branch, for numbers, pointers and tuples of them."""
    test = truth(condition)
    if isinstance(test, bool):
        return yes if test else no

    def pick(kind: Any, pair: Sequence[Any]) -> Any:
        a, b = (as_type(kind, value).ref for value in pair)
        return kind.computed(f"select i1 {test.ref}, {kind.llvm} {a}, {kind.llvm} {b}")

    try:
        return combine([yes, no], pick)
    except CompileError as error:
        raise CompileError(f"the selected value {error}") from None


def bitcast(value: Any, dtype: Any) -> Any:
    """The same bits, as another type of the same size."""
    number, kind = type_of(value)(value), scalar_type(dtype)
    if number.bits != kind.bits:
        raise CompileError(f"{number.dtype} and {kind} differ in size, so no bit cast joins them")
    return number.cast("bitcast", kind)


def _floats(*numbers: Any) -> list[Any]:
    values = promoted(*numbers)
    return values if values[0].is_float else [pyfloat(value) for value in values]


def _integers(*numbers: Any) -> list[Any]:
    values = promoted(*numbers)
    if not isinstance(values[0], Integer):
        raise CompileError(f"an integer is needed here, not {describe(values[0])}")
    return values


def _to_whole(name: str) -> Callable[[Any], Any]:
    def apply(x: Any) -> Any:
        (value,) = _floats(x)
        if value.bits < 64 or builder().target.has_f64_rounding:
            return overloaded(name, value)
        # LLVM's expansions for gfx6 lose the sign of zero, and floor misses -1 for tiny negatives.
        whole = overloaded("trunc" if name == "floor" else name, value)
        if name == "floor":
            whole = select(whole > value, whole - 1, whole)
        return copysign(whole, value)

    return apply


floor, ceil, trunc, rint = map(_to_whole, ("floor", "ceil", "trunc", "roundeven"))


def sqrt(x: Any) -> Any:
    return rounded(overloaded("sqrt", *_floats(x)))


def fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once."""
    values = _floats(a, b, c)
    if isinstance(values[0], f16) and not builder().target.has_16_bit_instructions:
        # f32 would round it twice.
        return rounded(f16(overloaded("fma", *map(f64, values))))
    return overloaded("fma", *values)


def copysign(size: Any, sign: Any) -> Any:
    return overloaded("copysign", *_floats(size, sign))


def saturated_i32(integer: Any) -> i32:
    """Saturates, so that a huge exponent stays huge."""
    value = type_of(integer)(integer)
    if value.bits >= 32 and value.max > i32.max:
        value = minimum(maximum(value, i32.min if value.signed else 0), i32.max)
    return i32(value)


def ldexp(x: Any, exponent: Any) -> Any:
    (value,), (power,) = _floats(x), _integers(exponent)
    if isinstance(value, f16):  # the 16-bit instruction's exponent is as narrow, and wraps
        return f16(ldexp(f32(value), power))
    return overloaded("ldexp", value, saturated_i32(power))


def _extreme(name: str, a: Any, b: Any) -> Any:
    kind = common_type(a, b)
    if not kind.signed and any(not isinstance(n, int) and type_of(n).signed for n in (a, b)):
        # The lesser always fits the signed type, and the greater the unsigned one.
        a, b = (n if isinstance(n, Value) else type_of(n)(n) for n in (a, b))
        return integer_type(kind.bits, name == "min")(select((a < b) == (name == "min"), a, b))
    a, b = promoted(a, b)
    return overloaded(f"{name}imumnum" if a.is_float else f"{'s' if a.signed else 'u'}{name}", a, b)


def minimum(a: Any, b: Any) -> Any:
    """Of a number and a NaN, the number."""
    return _extreme("min", a, b)


def maximum(a: Any, b: Any) -> Any:
    return _extreme("max", a, b)


def popcount(x: Any) -> i32:
    return i32(overloaded("ctpop", *_integers(x)))


def leading_zeros(x: Any) -> i32:
    return i32(overloaded("ctlz", _integers(x)[0], boolean(False)))


def trailing_zeros(x: Any) -> i32:
    return i32(overloaded("cttz", _integers(x)[0], boolean(False)))


def reverse_bits(x: Any) -> Any:
    return overloaded("bitreverse", *_integers(x))


def mul_hi(a: Any, b: Any) -> Any:
    """The upper half of the full product."""
    a, b = _integers(a, b)
    code, wide, extend = builder(), f"i{2 * a.bits}", "sext" if a.signed else "zext"
    product = code.mul(*(code.convert(extend, n.operand, wide) for n in (a, b)))
    return a.named(code.trunc(code.lshr(product, a.bits), a.llvm).name)


def intrinsic(name: str, result: Any, *arguments: Any) -> Any:
    """Calls any LLVM intrinsic. `result` is a type, a tuple of types for a struct, or None."""
    if not re.fullmatch(r"llvm(\.\w+)+", name, re.ASCII):
        raise CompileError(f"{name!r} is not the name of an LLVM intrinsic")
    code = builder()
    caller = sys._getframe(1).f_code.co_filename
    if not (code.place[0] if caller == _EVALUATOR else caller).startswith(PACKAGE):
        code.unchecked.add(name)
    operands = [(a if isinstance(a, Value) else type_of(a)(a)).operand for a in arguments]

    def call(type: str) -> str:
        code.define(name, f"declare {type} @{name}({', '.join(x.type for x in operands)})")
        return f"call {type} @{name}({', '.join(map(str, operands))})"

    if result is None:
        return code.do(call("void"))
    if not isinstance(result, tuple):
        kind = result if isinstance(result, PointerType) else scalar_type(result)
        return kind.computed(call(kind.llvm))
    kinds = [scalar_type(kind) for kind in result]
    struct = f"{{{', '.join(kind.llvm for kind in kinds)}}}"
    results = code.fresh(struct, call(struct))
    return tuple(kind.computed(f"extractvalue {results}, {i}") for i, kind in enumerate(kinds))
