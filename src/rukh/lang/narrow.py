"""bfloat16 and the 8-bit floats, which are stored and converted; their arithmetic is f32's.

The conversions are integer code, so they give the same bits on every target.
"""

from importlib import import_module
from typing import Any, ClassVar, Self

import numpy as np

from rukh.lang.values import BY_NUMPY_NAME, Scalar, choose, f32, u32

_SIGN, _INFINITY, _NAN = 0x8000_0000, 0x7F80_0000, 0x7FC0_0000


def _rounded_shift(bits: u32, count: int) -> u32:
    """To nearest, with ties to even."""
    return (bits + (1 << count - 1) - 1 + (bits >> count & 1)) >> count


class Narrow(Scalar):
    is_float = True
    mantissa_bits: ClassVar[int]

    @classmethod
    def constant(cls, number: float) -> Self:
        return cls.convert(f32(number))


def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    """`np.dtype`, with the narrow formats' names. Importing ml_dtypes can take a second."""
    if isinstance(dtype, str) and issubclass(BY_NUMPY_NAME.get(dtype, Scalar), Narrow):
        import_module("ml_dtypes")
    result: np.dtype[Any] = np.dtype(dtype)
    return result


class bf16(Narrow, numpy="bfloat16", bits=16):
    mantissa_bits = 7

    @classmethod
    def convert(cls, value: Scalar) -> Self:
        single = f32(value)
        bits = single.cast("bitcast", u32)
        nan = (bits & _SIGN | _NAN) >> 16
        return choose(single != single, nan, _rounded_shift(bits, 16)).cast("trunc", cls)

    def widened(self) -> f32:
        return (self.cast("zext", u32) << 16).cast("bitcast", f32)


class _Float8(Narrow):
    bias: ClassVar[int]
    largest: ClassVar[int]  # the encoding of the greatest finite value
    infinity: ClassVar[int | None] = None
    nan: ClassVar[int]  # 0x80 in the formats that have no negative zero

    @classmethod
    def convert(cls, value: Scalar) -> Self:
        single = f32(value)
        sign, size = single.cast("bitcast", u32) >> 24 & 0x80, abs(single)
        normal = _rounded_shift(size.cast("bitcast", u32), 23 - cls.mantissa_bits)
        normal -= 127 - cls.bias << cls.mantissa_bits
        # The sum's last place is worth the least subnormal, so adding does the rounding.
        subnormal = (size + 2.0 ** (24 - cls.bias - cls.mantissa_bits)).cast("bitcast", u32) & 0xFF
        code = choose(size < 2.0 ** (1 - cls.bias), subnormal, normal)
        code = choose(code > cls.largest, u32(cls.infinity or cls.nan), code)
        code = choose(single != single, u32(cls.nan), code)
        if cls.nan == 0x80:
            sign = choose(code == 0, code, sign)
        return (code | sign).cast("trunc", cls)

    def widened(self) -> f32:
        code = self.cast("zext", u32)
        size, places = code & 0x7F, self.mantissa_bits
        normal = (size << 23 - places) + (127 - self.bias << 23)
        subnormal = (f32(size) * 2.0 ** (1 - self.bias - places)).cast("bitcast", u32)
        bits = choose(size < 1 << places, subnormal, normal)
        bits = choose(code == 0x80 if self.nan == 0x80 else size > self.largest, u32(_NAN), bits)
        if self.infinity:
            bits = choose(size == self.infinity, u32(_INFINITY), bits)
        return (bits | code << 24 & _SIGN).cast("bitcast", f32)


class f8e4m3fn(_Float8, numpy="float8_e4m3fn", bits=8):
    mantissa_bits, bias, largest, nan = 3, 7, 0x7E, 0x7F


class f8e5m2(_Float8, numpy="float8_e5m2", bits=8):
    mantissa_bits, bias, largest, infinity, nan = 2, 15, 0x7B, 0x7C, 0x7E


class f8e4m3fnuz(_Float8, numpy="float8_e4m3fnuz", bits=8):
    mantissa_bits, bias, largest, nan = 3, 8, 0x7F, 0x80


class f8e5m2fnuz(_Float8, numpy="float8_e5m2fnuz", bits=8):
    mantissa_bits, bias, largest, nan = 2, 16, 0x7F, 0x80
