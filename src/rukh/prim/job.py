"""One call of a device algorithm: its checked arguments, its GPU and its launches."""

import operator
from collections.abc import Sequence
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from rukh.errors import RukhError
from rukh.lang import KernelFunction, merge
from rukh.lang.narrow import numpy_dtype
from rukh.lang.values import BY_NUMPY_NAME
from rukh.prim.config import Config, Hardware
from rukh.prim.items import leaves, map_leaves

MAX_LENGTH = (1 << 30) - 1  # radix sort keeps a count and two flags in one word


class Launcher(Protocol):
    def launch(self, groups: int, group_size: int, args: Sequence[object]) -> None: ...


class Device(Protocol):
    """What the algorithms need of a `rukh.Gpu`."""

    @property
    def name(self) -> str: ...
    @property
    def target(self) -> str: ...
    def load(self, source: KernelFunction) -> Launcher: ...
    def empty(self, shape: int | Sequence[int], dtype: DTypeLike) -> Any: ...
    def zeros(self, shape: int | Sequence[int], dtype: DTypeLike) -> Any: ...
    def to_device(self, array: ArrayLike) -> Any: ...


@runtime_checkable
class Array(Protocol):
    """What they need of a `rukh.DeviceArray`."""

    @property
    def gpu(self) -> Device: ...
    @property
    def address(self) -> int: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def size(self) -> int: ...
    def numpy(self) -> NDArray[Any]: ...
    def __getitem__(self, key: slice) -> "Array": ...


Columns = Array | tuple["Columns", ...]


def length(columns: Columns) -> int:
    return int(leaves(columns)[0].size)


def item_bytes(columns: Any) -> int:
    """Of arrays, or of NumPy scalars."""
    return sum(leaf.dtype.itemsize for leaf in leaves(columns))


def part(columns: Any, start: int, stop: int | None) -> Any:
    return map_leaves(lambda array: array[start:stop], columns)


def dtypes(columns: Any) -> Any:
    return map_leaves(lambda array: array.dtype.name, columns)


def optional(**arrays: Any) -> dict[str, Any]:
    return {name: columns for name, columns in arrays.items() if columns is not None}


class Job:
    """Arrays are given by the names that errors call them."""

    def __init__(
        self, algorithm: str, config: Config | None, any_shape: bool = False, **arrays: Any
    ) -> None:
        self.algorithm = algorithm
        if not isinstance(config, Config | None):
            raise self.error(f"config must be a rukh.prim.Config, not {type(config).__name__}")
        self._config = config
        first = next(iter(arrays))
        self._arrays = arrays
        for name, columns in self._arrays.items():
            self._check(name, columns, any_shape)
        self.gpu: Device = leaves(arrays[first])[0].gpu
        for name, columns in self._arrays.items():
            for array in leaves(columns):
                if array.gpu is not self.gpu:
                    raise self.error(
                        f"{name} is on another GPU ({array.gpu.name}) than {first} "
                        f"({self.gpu.name})"
                    )
        self._hardware = Hardware.identify(self.gpu.name, self.gpu.target)
        if "values" in arrays:
            self.require_same("length", "keys", "values")

    def error(self, message: str) -> RukhError:
        return RukhError(f"{self.algorithm}: {message}")

    def _check(self, name: str, columns: Any, any_shape: bool) -> None:
        for array in leaves(columns) or [columns]:
            if not isinstance(array, Array):
                raise self.error(
                    f"{name} must be a device array, not {type(array).__name__}; "
                    "copy it with gpu.to_device"
                )
            self._check_dtype(name, array.dtype)
            if len(array.shape) != 1 and not any_shape:
                raise self.error(f"{name} must have one dimension, but its shape is {array.shape}")
            if array.size > MAX_LENGTH:
                raise self.error(f"{name} has {array.size:,} items; the limit is {MAX_LENGTH:,}")
        shapes = list(dict.fromkeys(array.shape for array in leaves(columns)))
        if len(shapes) > 1:
            raise self.error(f"the arrays of {name} differ in shape: {shapes[0]} and {shapes[1]}")

    def _check_dtype(self, name: str, dtype: np.dtype[Any]) -> None:
        if dtype.name not in BY_NUMPY_NAME:
            raise self.error(
                f"{name} has the unsupported dtype {dtype}; use one of {', '.join(BY_NUMPY_NAME)}"
            )

    def require_same(self, what: Literal["length", "dtype"], first: str, second: str) -> None:
        measure = length if what == "length" else dtypes
        a, b = measure(self._arrays[first]), measure(self._arrays[second])
        if a != b:
            raise self.error(f"{first} and {second} differ in {what}: {a} and {b}")

    def require_single(self, name: str) -> None:
        if isinstance(self._arrays[name], tuple):
            raise self.error(f"{name} must be one array, not a tuple")

    def integer(self, name: str, value: Any, low: int, high: int) -> int:
        if not isinstance(value, int | np.integer) or not low <= value <= high:
            raise self.error(f"{name} must be an integer from {low} to {high}, not {value!r}")
        return operator.index(value)

    def function(self, name: str, value: Any) -> Any:
        if not callable(value) or isinstance(value, np.ufunc):
            raise self.error(f"{name} must be a Python function, not {value!r}")
        return value

    def zero(self, columns: Any, dtype: Any = None) -> Any:
        """An item of the columns' types, or of `dtype`, which is one for all or a tuple."""

        def of_type(_: Any, kind: Any) -> Any:
            try:
                element = numpy_dtype(kind)
            except (TypeError, ValueError):
                raise self.error(f"{kind!r} is not a NumPy dtype") from None
            self._check_dtype("the result", element)
            return element.type(0)

        return self._spread("dtype", of_type, columns, dtypes(columns) if dtype is None else dtype)

    def item(self, name: str, value: Any, like: Any) -> Any:
        """A caller's number or tuple, in the types of `like`. Only floats may be rounded."""

        def convert(model: Any, number: Any) -> Any:
            if isinstance(number, int | float | np.number | np.bool_ | model.dtype.type):
                try:
                    with np.errstate(all="ignore"):
                        converted = model.dtype.type(number)
                    if BY_NUMPY_NAME[model.dtype.name].is_float or converted == number:
                        return converted
                except (OverflowError, TypeError, ValueError):
                    pass
            raise self.error(f"{name} is {number!r}, which {model.dtype} cannot hold")

        return self._spread(name, convert, like, value)

    def _spread(self, name: str, convert: Any, pattern: Any, given: Any) -> Any:
        if not isinstance(given, tuple) or not isinstance(pattern, tuple):
            return map_leaves(lambda leaf: convert(leaf, given), pattern)
        if len(given) != len(pattern):
            raise self.error(f"{name} has {len(given)} parts, but an item has {len(pattern)}")
        parts = [self._spread(name, convert, *pair) for pair in zip(pattern, given, strict=True)]
        return merge.like(pattern, parts)

    def empty(self, like: Any, shape: int | Sequence[int]) -> Any:
        return map_leaves(lambda leaf: self.gpu.empty(shape, leaf.dtype), like)

    def config(self, kernel: str, item_bytes: int = 4) -> Config:
        return self._hardware.config(kernel, item_bytes, self._config)

    def launch(self, kernel: KernelFunction, config: Config, groups: int, *args: Any) -> None:
        """The kernel's last parameter is the number of items for each thread."""
        if groups:
            built = kernel.options(group_size=config.block_size, wave_size=config.wave_size)
            self.gpu.load(built).launch(groups, config.block_size, (*args, config.items_per_thread))
