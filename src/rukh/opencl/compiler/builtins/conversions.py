"""convert_*, and the loads and stores of vectors, which for halves also convert."""

from functools import partial
from itertools import product
from typing import Any

from rukh import lang, math
from rukh.lang import Pointer, f16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64
from rukh.opencl.compiler.builtins.registry import WIDTHS, builtin, each_lane, lanewise, room

_TYPES = {
    **{"char": i8, "short": i16, "int": i32, "long": i64},
    **{"uchar": u8, "ushort": u16, "uint": u32, "ulong": u64},
    **{"half": f16, "float": f32, "double": f64},
}
_TO_WHOLE = {"": None, "_rtz": None, "_rte": lang.rint, "_rtn": lang.floor, "_rtp": lang.ceil}
_SUFFIXES = {1: "", **{width: str(width) for width in WIDTHS}}


def _to_float(kind: Any, mode: str, x: Any) -> Any:
    if kind is f16 and not x.is_float:
        x = f32(x)  # which rounds only what is far beyond the greatest half
    exact = x.bits <= kind.bits if x.is_float else x.bits < kind.bits
    if exact or (mode in ("", "_rte") and (x.dtype, kind) != (f64, f16)):
        return kind(x)
    return getattr(math, f"cvt{mode[1:] or 'rte'}_{kind}")(x)


def _to_integer(kind: Any, saturates: bool, mode: str, x: Any) -> Any:
    if not x.is_float:
        low, high = max(kind.min, x.min), min(kind.max, x.max)
        return kind(lang.minimum(lang.maximum(x, low), high) if saturates else x)
    x = f32(x) if x.bits < 32 else x
    x = to_whole(x) if (to_whole := _TO_WHOLE[mode]) else x
    if not saturates:
        return kind(x)
    return kind.saturated(x)


def _load(width: int, stride: int, offset: u64, pointer: Pointer[Any]) -> Any:
    return lang.load(pointer + offset * stride, None if width == 1 else width)


def _store(stride: int, mode: str, data: Any, offset: u64, pointer: Pointer[Any]) -> None:
    if pointer.dtype is f16:
        data = each_lane(partial(_to_float, f16, mode), data)
    lang.store(pointer + offset * stride, data)


for (_name, _kind), _mode in product(_TYPES.items(), _TO_WHOLE):
    for _sat in ("",) if _kind.is_float else ("", "_sat"):
        lanewise(*(f"convert_{_name}{suffix}{_sat}{_mode}" for suffix in _SUFFIXES.values()))(
            partial(_to_float, _kind, _mode)
            if _kind.is_float
            else partial(_to_integer, _kind, bool(_sat), _mode)
        )

for _width, _suffix in _SUFFIXES.items():
    builtin(f"vload{_suffix}")(partial(_load, _width, _width))
    builtin(f"vstore{_suffix}")(partial(_store, _width, ""))
    for _form, _stride in ("_half", _width), ("a_half", room(_width)):
        builtin(f"vload{_form}{_suffix}")(partial(_load, _width, _stride))
        for _mode in _TO_WHOLE:
            builtin(f"vstore{_form}{_suffix}{_mode}")(partial(_store, _stride, _mode))
