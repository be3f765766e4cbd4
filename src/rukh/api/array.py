"""Arrays in a GPU's memory."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from rukh.api.device import Lease
from rukh.errors import RukhError

if TYPE_CHECKING:
    from rukh.api.gpu import Gpu
    from rukh.math.function import Function


MASKED = "a masked array, and a GPU has no masks; pass its `.filled(VALUE)` or its `.data`"


class BadIndex(RukhError, IndexError):
    """An index that is out of range, or that picks elements which are not contiguous."""


def bytes_of(array: NDArray[Any]) -> memoryview:
    """Through `uint8`, because not every dtype has a buffer format."""
    return array.reshape(-1).view(np.uint8).data


def native_order(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype with every part in native order. `isnative` overlooks a field's subarray."""
    swapped = dtype.newbyteorder("=")
    return dtype if swapped == dtype else swapped


def unmasked(array: ArrayLike) -> NDArray[Any]:
    """`np.asarray`, which would silently drop a mask and keep the values under it."""
    host = np.asarray(array)
    if _has_mask(array):
        raise RukhError(f"that is {MASKED}")
    return host


def _has_mask(array: object) -> bool:
    if not isinstance(array, list | tuple):
        return isinstance(array, np.ma.MaskedArray)
    kinds = set(map(type, array))  # far quicker than a call for each number
    nests = any(issubclass(kind, list | tuple | np.ma.MaskedArray) for kind in kinds)
    return nests and any(map(_has_mask, array))


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """Contiguous and in C order. Made by a `Gpu`, or by slicing another."""

    gpu: "Gpu"
    _lease: Lease | None
    address: int  # the pointer that a kernel gets
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array of no dimensions has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        raise TypeError("a device array has no truth value; test its `.numpy()`")

    def __eq__(self, other: object) -> bool:
        """Left to Python, `total == 28` would be false whatever the array held."""
        if isinstance(other, int | float | complex | list | tuple | DeviceArray):
            raise TypeError("a device array is not compared; compare its `.numpy()`")
        return NotImplemented

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<DeviceArray {self.shape} {self.dtype} on {self.gpu.name}>"

    def numpy(self) -> NDArray[Any]:
        """A copy on the host, made once all earlier launches have finished."""
        result = np.empty(self.shape, self.dtype)
        self.gpu._device.read(self.address, bytes_of(result))
        return result

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a device array cannot reach the host without a copy")
        return np.asarray(self.numpy(), dtype)

    def _elementwise(self, function: "Function", args: tuple[Any, ...]) -> Any:
        """How `rukh.math`, which launches nothing itself, reaches the GPU of an argument."""
        from rukh.api.elementwise import apply

        return apply(function, args)

    def __getitem__(
        self, key: SupportsIndex | slice | tuple[SupportsIndex | slice, ...]
    ) -> "DeviceArray":
        """A view of the same memory."""
        indices = key if isinstance(key, tuple) else (key,)
        if not all(
            isinstance(index, int | np.integer | slice) and not isinstance(index, bool)
            for index in indices
        ):
            raise BadIndex("a device array is indexed only by integers and slices")
        if len(indices) > self.ndim:
            raise BadIndex(f"{len(indices)} indices are too many for shape {self.shape}")

        shape, strides, offset = [], [], 0
        for axis, length in enumerate(self.shape):
            index = indices[axis] if axis < len(indices) else slice(None)
            stride = math.prod(self.shape[axis + 1 :])
            try:
                picked = range(length)[index]
            except (IndexError, TypeError, ValueError):
                raise BadIndex(f"{index} does not fit axis {axis}, of length {length}") from None
            if isinstance(picked, range):
                shape.append(len(picked))
                strides.append(picked.step * stride)
            offset += stride * (max(picked.start, 0) if isinstance(picked, range) else picked)
        if all(shape) and any(
            length > 1 and strides[axis] != math.prod(shape[axis + 1 :])
            for axis, length in enumerate(shape)
        ):
            raise BadIndex("that slice is not contiguous; take it from `.numpy()` instead")
        address = self.address + offset * self.dtype.itemsize
        return DeviceArray(self.gpu, self._lease, address, tuple(shape), self.dtype)
