"""Laying out a launch's arguments, checked against the kernel's metadata."""

import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rukh.api.array import MASKED, DeviceArray, native_order
from rukh.codeobj.metadata import Argument
from rukh.codeobj.names import shown_name
from rukh.errors import LaunchError
from rukh.hsa.launch import Launcher
from rukh.text import printable

if TYPE_CHECKING:
    from rukh.api.gpu import Gpu

# OpenCL C's scalar types, as `struct` and NumPy both spell them.
_SCALARS = {
    **{"char": "b", "uchar": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I"},
    **{"long": "q", "ulong": "Q", "half": "e", "float": "f", "double": "d"},
}


class _Mismatch(Exception):
    """Ends a sentence that begins by naming the argument."""


def _describe(value: object) -> str:
    if isinstance(value, np.generic):
        return f"a NumPy {value.dtype}"
    if isinstance(value, np.ndarray):
        return "a NumPy array"
    return "None" if value is None else f"a value of type {type(value).__name__}"


class ArgumentLayout:
    def __init__(self, gpu: "Gpu", launcher: Launcher) -> None:
        self._gpu = gpu
        self._launcher = launcher
        self._kernel = launcher.symbol.metadata.name
        self._explicit = launcher.explicit
        self._packers = [self._packer(argument) for argument in self._explicit]

    def _packer(self, argument: Argument) -> Callable[[Argument, Any], bytes] | None:
        """None for a pointer to LDS, whose value depends on the arguments before it."""
        if argument.kind == "global_buffer" and argument.size == 8:
            return self._pointer
        if argument.kind == "by_value":
            return _by_value
        if argument.kind == "dynamic_shared_pointer" and argument.size == 4:
            return None
        raise self._launcher.unsupported(argument)

    def pack(self, values: Sequence[object], lds_bytes: int) -> tuple[bytearray, int]:
        """The explicit arguments, and the LDS that is needed once their areas are added."""
        if not isinstance(values, tuple | list):
            raise LaunchError(f"args must be a tuple or a list, not {_describe(values)}")
        if len(values) != len(self._explicit):
            wanted = ", ".join(map(_declaration, self._explicit))
            raise LaunchError(
                f"kernel {shown_name(self._kernel)} takes {len(self._explicit)} arguments "
                f"({wanted}), but got {len(values)}"
            )
        data = self._launcher.template.copy()
        for argument, packer, value in zip(self._explicit, self._packers, values, strict=True):
            try:
                if packer:
                    packed = packer(argument, value)
                else:
                    lds_bytes += -lds_bytes % argument.pointee_align
                    packed = (lds_bytes & 0xFFFFFFFF).to_bytes(4, "little")
                    lds_bytes += _local_bytes(value)
            except _Mismatch as mismatch:
                raise LaunchError(
                    f"args[{self._explicit.index(argument)}] of kernel {shown_name(self._kernel)} "
                    f"({_declaration(argument)}) {mismatch}"
                ) from None
            data[argument.offset : argument.offset + argument.size] = packed
        return data, lds_bytes

    def _pointer(self, _: Argument, value: object) -> bytes:
        if isinstance(value, DeviceArray):
            if value.gpu is not self._gpu:
                owner = "a closed" if value.gpu.closed else "another"
                raise _Mismatch(f"is an array of {owner} GPU ({value.gpu.name})")
            return value.address.to_bytes(8, "little")
        if value is None:
            return bytes(8)
        if isinstance(value, np.uint64):
            return value.tobytes()
        if isinstance(value, np.ndarray):
            raise _Mismatch("is an array on the host; copy it with gpu.to_device first")
        raise _Mismatch(
            f"must be a device array, None or an np.uint64 address, not {_describe(value)}"
        )


def _declaration(argument: Argument) -> str:
    kind = f"{argument.size} bytes" if argument.kind == "by_value" else "pointer"
    return printable(f"{argument.type_name or kind} {argument.name}".rstrip())


def _local_bytes(value: object) -> int:
    if not isinstance(value, int | np.integer) or value < 0:
        raise _Mismatch("points to LDS: give the number of bytes to set aside for it")
    return int(value)


def _by_value(argument: Argument, value: object) -> bytes:
    code = _SCALARS.get(argument.type_name)
    if isinstance(value, np.generic | np.ndarray) and not value.dtype.hasobject:
        kind = value.dtype.kind
        if code and kind in "fiu" and (kind == "f") != (code in "efd"):
            raise _Mismatch(f"must be an np.{np.dtype(code)}, not {value.dtype}")
        if isinstance(value, np.ma.MaskedArray):
            raise _Mismatch(f"is {MASKED}")
        data = _native_bytes(value)
    elif isinstance(value, bytes | bytearray):
        data = bytes(value)
    elif isinstance(value, int | float):
        data = _python_number(argument, code, value)
    else:
        raise _Mismatch(f"is passed by value, so it cannot be {_describe(value)}")
    if len(data) != argument.size:
        raise _Mismatch(f"has {argument.size} bytes, but got {len(data)}, in {_describe(value)}")
    return data


def _native_bytes(value: np.generic | NDArray[Any]) -> bytes:
    native = native_order(value.dtype)
    if native == value.dtype:
        return value.tobytes()
    converted = np.zeros(value.shape, native)  # so that a structure's padding is zero
    converted[...] = value
    return converted.tobytes()


def _python_number(argument: Argument, code: str | None, value: float) -> bytes:
    if isinstance(value, bool) and argument.size == 1:
        return bytes([value])
    if code is None:
        example = f", such as np.int{8 * argument.size} or np.uint{8 * argument.size}"
        if isinstance(value, float):
            example = f", such as np.float{8 * argument.size}" if argument.size > 1 else ""
        raise _Mismatch(
            f"has no scalar type in the code object, so a Python {type(value).__name__} is "
            f"ambiguous; give a NumPy value{example if argument.size in (1, 2, 4, 8) else ''}"
        )
    try:
        return struct.pack("<" + code, value)
    except (struct.error, OverflowError):
        raise _Mismatch(f"cannot hold {value!r}") from None
