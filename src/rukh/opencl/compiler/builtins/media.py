"""The functions of `cl_amd_media_ops` and `cl_amd_media_ops2`.

As on AMD's platform, most are one of the card's instructions. So `amd_pack` saturates, where its
specification keeps the low byte.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from rukh import lang
from rukh.lang import f32, u32, u64
from rukh.lang.values import overloaded
from rukh.opencl.compiler.builtins.registry import builtin, lanewise


def _instruction(name: str, *operands: Any) -> Any:
    return lang.intrinsic(f"llvm.amdgcn.{name}", u32, *operands)


_sad, _masked_sad = partial(_instruction, "sad.u8"), partial(_instruction, "msad.u8")


def _unpack(byte: int, word: Any) -> Any:
    return f32(word >> 8 * byte & 0xFF)


def _of_four_windows(sad: Callable[..., Any], source: Any, reference: Any, sums: Any) -> Any:
    """Each window of `source` is a byte further on, and has its own 16 bits of `sums`."""
    result = u64(0)
    for n in range(4):
        total = sad(u32(source >> 8 * n), reference, u32(sums >> 16 * n))
        result |= u64(total & 0xFFFF) << 16 * n
    return result


def _least(a: Any, b: Any) -> Any:
    return overloaded("minnum", a, b) if a.dtype is f32 else lang.minimum(a, b)


def _greatest(a: Any, b: Any) -> Any:
    return overloaded("maxnum", a, b) if a.dtype is f32 else lang.maximum(a, b)


lanewise("amd_bitalign")(lambda high, low, bits: overloaded("fshr", high, low, bits))
lanewise("amd_bytealign")(partial(_instruction, "alignbyte"))
lanewise("amd_lerp")(partial(_instruction, "lerp"))
lanewise("amd_sad")(_sad)
lanewise("amd_sadhi")(partial(_instruction, "sad.hi.u8"))
lanewise("amd_sadw")(partial(_instruction, "sad.u16"))
lanewise("amd_sadd")(lambda a, b, total: _greatest(a, b) - _least(a, b) + total)
lanewise("amd_msad")(_masked_sad)
lanewise("amd_qsad")(partial(_of_four_windows, _sad))
lanewise("amd_mqsad")(partial(_of_four_windows, _masked_sad))
lanewise("amd_bfm")(lambda width, offset: (u32(1) << (width & 31)) - 1 << (offset & 31))
lanewise("amd_min3")(lambda *values: reduce(_least, values))
lanewise("amd_max3")(lambda *values: reduce(_greatest, values))
for _byte in range(4):
    lanewise(f"amd_unpack{_byte}")(partial(_unpack, _byte))


@lanewise()
def amd_bfe(word: Any, offset: Any, width: Any) -> Any:
    name = f"llvm.amdgcn.{'s' if word.signed else 'u'}bfe.i32"
    return lang.intrinsic(name, word.dtype, word, offset, width)


@lanewise()
def amd_median3(a: Any, b: Any, c: Any) -> Any:
    if a.dtype is f32:
        return lang.intrinsic("llvm.amdgcn.fmed3.f32", f32, a, b, c)
    return _least(_greatest(a, b), _greatest(_least(a, b), c))


@builtin()
def amd_pack(values: tuple[Any, ...]) -> Any:
    word = u32(0)
    for byte, value in enumerate(values):
        word = _instruction("cvt.pk.u8.f32", value, u32(byte), word)
    return word


@builtin()
def amd_sad4(left: tuple[Any, ...], right: tuple[Any, ...], total: Any) -> Any:
    for a, b in zip(left, right, strict=True):
        total = _sad(a, b, total)
    return total
