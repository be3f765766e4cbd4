"""The integer functions. clamp, min and max are with the floats'."""

from typing import Any

from rukh import lang
from rukh.lang import integer_type, select
from rukh.lang.values import overloaded
from rukh.opencl.compiler.builtins.registry import lanewise


def _saturating(name: str, x: Any, y: Any) -> Any:
    return overloaded(f"{'s' if x.signed else 'u'}{name}.sat", x, y)


def _low_24(x: Any) -> Any:
    return x << 8 >> 8


lanewise("abs")(abs)
lanewise("abs_diff")(lambda x, y: lang.maximum(x, y) - lang.minimum(x, y))
lanewise("add_sat")(lambda x, y: _saturating("add", x, y))
lanewise("sub_sat")(lambda x, y: _saturating("sub", x, y))
lanewise("hadd")(lambda x, y: (x & y) + ((x ^ y) >> 1))
lanewise("rhadd")(lambda x, y: (x | y) - ((x ^ y) >> 1))
lanewise("clz")(lang.leading_zeros)
lanewise("ctz")(lang.trailing_zeros)
lanewise("popcount")(lang.popcount)
lanewise("rotate")(lambda x, count: overloaded("fshl", x, x, count))
lanewise("mul_hi")(lang.mul_hi)
lanewise("mad_hi")(lambda x, y, z: lang.mul_hi(x, y) + z)
lanewise("mul24")(lambda x, y: _low_24(x) * _low_24(y))
lanewise("mad24")(lambda x, y, z: _low_24(x) * _low_24(y) + z)


@lanewise()
def mad_sat(x: Any, y: Any, z: Any) -> Any:
    """Sums in two words, and sees whether the upper one only extends the lower."""
    kind, unsigned = x.dtype, integer_type(x.bits)

    def extension(word: Any) -> Any:
        return word >> word.bits - 1 if word.signed else kind(0)

    low = x * y + z
    high = lang.mul_hi(x, y) + extension(z) + kind(unsigned(low) < unsigned(z))
    return select(high == extension(low), low, select(high < 0, kind(kind.min), kind(kind.max)))


@lanewise()
def upsample(high: Any, low: Any) -> Any:
    wide = integer_type(2 * high.bits)
    return wide(high) << high.bits | wide(low)
