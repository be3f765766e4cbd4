"""The hardware's own approximations, with nothing done for subnormals or large angles."""

from math import e, log, log2, log10, pi

from rukh import lang
from rukh.lang import f16, f32
from rukh.math.function import Real, function

_NARROW = f16, f32


def _instruction(name: str, x: Real) -> Real:
    return lang.intrinsic(f"llvm.amdgcn.{name}.f{x.bits}", x.dtype, x)


def _turns(x: Real) -> Real:
    """Before gfx9 the instructions take only 256 turns either way."""
    turns = x * (0.5 / pi)
    return turns - lang.rint(turns) if lang.target().has_trig_reduced_range else turns


@function()
def native_recip(x: Real) -> Real:
    return _instruction("rcp", x)


@function(types=(f16,))
def native_rcp(x: Real) -> Real:
    return _instruction("rcp", x)


@function()
def native_sqrt(x: Real) -> Real:
    return _instruction("sqrt", x)


@function()
def native_rsqrt(x: Real) -> Real:
    return _instruction("rsq", x)


@function(types=_NARROW)
def native_sin(x: Real) -> Real:
    return _instruction("sin", _turns(x))


@function(types=_NARROW)
def native_cos(x: Real) -> Real:
    return _instruction("cos", _turns(x))


@function(types=_NARROW)
def native_exp2(x: Real) -> Real:
    return _instruction("exp2", x)


@function(types=_NARROW)
def native_exp(x: Real) -> Real:
    return _instruction("exp2", x * log2(e))


@function(types=_NARROW)
def native_exp10(x: Real) -> Real:
    return _instruction("exp2", x * log2(10))


@function(types=_NARROW)
def native_log2(x: Real) -> Real:
    return _instruction("log", x)


@function(types=_NARROW)
def native_log(x: Real) -> Real:
    return _instruction("log", x) * log(2)


@function(types=_NARROW)
def native_log10(x: Real) -> Real:
    return _instruction("log", x) * log10(2)
