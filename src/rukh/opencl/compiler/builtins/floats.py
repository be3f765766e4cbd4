"""The math, common and geometric functions."""

from collections.abc import Callable
from functools import partial, reduce
from math import inf, pi
from typing import Any

from rukh import lang, math
from rukh.lang import Pointer, f16, f32, select
from rukh.lang.builder import builder
from rukh.lang.values import overloaded
from rukh.opencl.compiler.builtins.mangling import Type, mangled
from rukh.opencl.compiler.builtins.registry import builtin, each_lane, lanes, lanewise

_SHORT = """
    ceil copysign fabs fdim floor fma fmax fmin frexp ilogb ldexp logb mad maxmag minmag modf nan
    nextafter rint round rsqrt sqrt trunc
    native_cos native_exp native_exp2 native_exp10 native_log native_log2 native_log10 native_recip
    native_rsqrt native_sin native_sqrt
"""
# A vector of these calls one copy of the scalar function, or it would take seconds to compile.
_LONG = """
    acos acosh acospi asin asinh asinpi atan atan2 atan2pi atanh atanpi cbrt cos cosh cospi erf erfc
    exp exp2 exp10 expm1 fmod hypot lgamma lgamma_r log log2 log10 log1p pow pown powr remainder
    remquo rootn sin sincos sinh sinpi tan tanh tanpi tgamma
"""
_WITH_HALF_FORM = "cos exp exp2 exp10 log log2 log10 powr rsqrt sin sqrt tan"


def _scalar(function: Callable[..., Any], *args: Any) -> Any:
    """A second result goes through a pointer."""
    if not isinstance(args[-1], Pointer):
        return function(*args)
    first, args[-1][0] = function(*args[:-1])
    return first


def _call(name: str, *args: Any) -> Any:
    types = [Type(x.dtype, space=x.space if isinstance(x, Pointer) else None) for x in args]
    symbol, result = mangled(name, types), args[0].dtype
    parameters, operands = zip(*[(x.operand.type, str(x.operand)) for x in args], strict=True)
    builder().define(symbol, f"declare hidden {result.llvm} @{symbol}({', '.join(parameters)})")
    return result.computed(f"call {result.llvm} @{symbol}({', '.join(operands)}) noinline")


def _apply(function: Callable[..., Any], long_name: str | None, *args: Any) -> Any:
    width = len(lanes(args[0]))
    if width > 1 and isinstance(args[-1], Pointer):
        args = *args[:-1], tuple(args[-1] + i for i in range(width))
    if width > 1 and long_name:
        return each_lane(partial(_call, long_name), *args)
    return each_lane(partial(_scalar, function), *args)


def _define(name: str, *aliases: str) -> None:
    long_name = name if name in _LONG.split() else None
    builtin(name, *aliases)(partial(_apply, getattr(math, name), long_name))


for _name in (_SHORT + _LONG).split():
    _define(_name, *[f"half_{_name}"] * (_name in _WITH_HALF_FORM.split()))


def _fract(x: Any) -> tuple[Any, Any]:
    """Unlike OCML's, it keeps the sign of a zero or an infinity."""
    fraction, whole = math.fract(x)
    return select((x == 0) | math.isinf(x), lang.copysign(0, x), fraction), whole


builtin("fract")(partial(_apply, _fract, None))
lanewise("half_divide")(lambda x, y: x / y)
lanewise("half_recip")(lambda x: 1 / x)
lanewise("native_divide")(lambda x, y: x * math.native_recip(y))
lanewise("native_powr")(lambda x, y: math.native_exp2(y * math.native_log2(x)))
lanewise("native_tan")(lambda x: math.native_sin(x) * math.native_recip(math.native_cos(x)))


def _working(value: Any) -> Any:
    """Halves are computed in float."""
    return each_lane(lambda x: f32(x) if isinstance(x, f16) else x, value)


def _in_float(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: function(*map(_working, args))


_multiply_add = partial(overloaded, "fmuladd")


@lanewise()
def clamp(x: Any, low: Any, high: Any) -> Any:
    """Also for integers, as are min and max."""
    return lang.minimum(lang.maximum(x, low), high)


lanewise("min")(lang.minimum)
lanewise("max")(lang.maximum)
lanewise("degrees")(_in_float(lambda x: x * (180 / pi)))
lanewise("radians")(_in_float(lambda x: x * (pi / 180)))
lanewise("mix")(_in_float(lambda x, y, a: _multiply_add(y - x, a, x)))
lanewise("step")(lambda edge, x: select(x < edge, x.dtype(0), 1))
lanewise("sign")(lambda x: select(x != x, 0, lang.copysign(x.dtype(x != 0), x)))


@lanewise("smoothstep")
@_in_float
def _smoothstep(low: Any, high: Any, x: Any) -> Any:
    t = clamp((x - low) / (high - low), 0, 1)
    return t * t * (3 - 2 * t)


@builtin("dot")
@_in_float
def _dot(p: Any, q: Any) -> Any:
    (a, b), *rest = zip(lanes(p), lanes(q), strict=True)
    total = a * b
    for a, b in rest:
        total = _multiply_add(a, b, total)
    return total


@builtin("cross")
@_in_float
def _cross(p: Any, q: Any) -> Any:
    parts = (p[i] * q[j] - p[j] * q[i] for i, j in ((1, 2), (2, 0), (0, 1)))
    return (*parts, p[0].dtype(0))[: len(p)]


@builtin("length")
@_in_float
def _length(p: Any) -> Any:
    return (math.fabs, math.hypot, math.len3, math.len4)[len(lanes(p)) - 1](*lanes(p))


@builtin("normalize")
@_in_float
def _normalize(p: Any) -> Any:
    """Scaled so that nothing overflows. Beside an infinity, a finite part counts as zero."""
    largest = reduce(lang.maximum, map(abs, lanes(p)))
    exponent = math.frexp(largest)[1]

    def scale(x: Any) -> Any:
        limit = select(math.isinf(x), lang.copysign(1, x), x * 0)
        return select(largest == inf, limit, lang.ldexp(x, -exponent))

    return _to_unit(each_lane(scale, p), math.rsqrt)


def _to_unit(p: Any, rsqrt: Callable[[Any], Any]) -> Any:
    square = _dot(p, p)
    factor = select(square == 0, 1, rsqrt(square))
    return each_lane(lambda x: x * factor, p)


def _fast_length(p: Any) -> Any:
    return math.native_sqrt(_dot(p, p))


def _difference(p: Any, q: Any) -> Any:
    return each_lane(lambda a, b: a - b, _working(p), _working(q))


builtin("distance")(lambda p, q: _length(_difference(p, q)))
builtin("fast_length")(_fast_length)
builtin("fast_distance")(lambda p, q: _fast_length(_difference(p, q)))
builtin("fast_normalize")(_in_float(lambda p: _to_unit(p, math.native_rsqrt)))
