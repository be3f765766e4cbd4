"""Pointers, and arrays in LDS, in registers and in constant memory."""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np

from rukh.cache import digest
from rukh.errors import CompileError
from rukh.lang.builder import builder, quoted
from rukh.lang.narrow import numpy_dtype
from rukh.lang.values import (
    Integer,
    Scalar,
    Value,
    boolean,
    choose,
    describe,
    fitted,
    i32,
    i64,
    is_number,
    scalar_type,
    type_of,
    u8,
)
from rukh.llvm import emitter

T = TypeVar("T")
SPACES = {"generic": 0, "global": 1, "shared": 3, "constant": 4, "private": 5}
MAX_LOCAL_BYTES = 64 << 10
MAX_TABLE_BYTES = 1 << 20
_ALIGNMENT = 16


@dataclass(frozen=True)
class PointerType:
    dtype: Any
    space: str = "global"
    shape: tuple[int, ...] | None = None  # an array's

    @property
    def llvm(self) -> str:
        return f"ptr addrspace({SPACES[self.space]})"

    @property
    def offset_type(self) -> type[Integer]:
        return i32 if self.space in ("shared", "private") else i64

    def named(self, ref: str) -> "Pointer[Any]":
        return Pointer(self, ref)

    def computed(self, instruction: str) -> "Pointer[Any]":
        return Pointer(self, builder().fresh(self.llvm, instruction).name)

    def __call__(self, address: Any) -> "Pointer[Any]":
        """The pointer that has this integer address."""
        return self.computed(f"inttoptr {self.offset_type(address).operand} to {self.llvm}")

    def __str__(self) -> str:
        if self.shape is None:
            return f"{self.space} pointer to {self.dtype}"
        return f"{self.space} array of {self.dtype}{list(self.shape)}"


def pointer_to(dtype: Any, space: str = "global") -> PointerType:
    if space not in SPACES:
        raise CompileError(f"there is no address space {space!r}; there are {', '.join(SPACES)}")
    return PointerType(scalar_type(dtype), space)


class Pointer(Value, Generic[T]):
    """An address of elements of one type. With a shape, it is an array."""

    def __init__(self, kind: PointerType, ref: str) -> None:
        self.type = kind
        self.ref = ref

    @property
    def operand(self) -> emitter.Value:
        return emitter.Value(self.type.llvm, self.ref)

    @property
    def dtype(self) -> Any:
        return self.type.dtype

    @property
    def space(self) -> str:
        return self.type.space

    @property
    def shape(self) -> tuple[int, ...]:
        if self.type.shape is None:
            raise CompileError("a pointer has no length or shape; pass its size as an argument")
        return self.type.shape

    @property
    def address(self) -> Any:
        kind = self.type.offset_type
        return kind.computed(f"ptrtoint {self.operand} to {kind.llvm}")

    def view(self, dtype: Any, shape: Any = None) -> "Pointer[Any]":
        """The same memory, as elements of another type, or as an array of another shape."""
        kind = PointerType(scalar_type(dtype), self.space, None if shape is None else _shape(shape))
        if kind.shape and self.type.shape and _bytes(kind) > _bytes(self.type):
            raise CompileError(f"a {kind} does not fit in a {self.type}")
        return Pointer(kind, self.ref)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __add__(self, count: Any) -> "Pointer[T]":
        if not is_number(count) or type_of(count).is_float:
            raise CompileError(f"an index must be an integer, not {describe(count)}")
        offset = self.type.offset_type(count)
        # A global access that is out of bounds must fault where it was aimed.
        bounds = "" if self.space in ("global", "generic") else "inbounds "
        name = f"getelementptr {bounds}{stored_type(self.dtype).llvm}"
        return replace(self.type, shape=None).computed(f"{name}, {self.operand}, {offset.operand}")

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        if isinstance(other, Pointer):
            return self._distance(other) // self.dtype.itemsize
        is_typed = isinstance(other, Integer | np.integer)
        return self + -(self.type.offset_type(other) if is_typed else other)

    def _distance(self, other: object) -> Any:
        if not isinstance(other, Pointer) or other.space != self.space:
            raise CompileError(f"a {self.type} cannot be compared with {describe(other)}")
        return self.address - other.address

    def __eq__(self, other: object) -> Any:
        return self._distance(other) == 0

    def __ne__(self, other: object) -> Any:
        return self._distance(other) != 0

    def __lt__(self, other: object) -> Any:
        return self._distance(other) < 0

    def __le__(self, other: object) -> Any:
        return self._distance(other) <= 0

    __hash__ = Value.__hash__

    def at(self, *indices: Any) -> "Pointer[T]":
        """Where an element is, or with fewer indices than axes, a part of an array."""
        shape = self.type.shape
        if len(indices) > len(shape or (0,)) or not indices:
            raise CompileError(f"a {self.type} cannot take {len(indices)} indices")
        if shape is None:
            return self.__add__(indices[0])
        place: Pointer[T] = self
        for axis, index in enumerate(indices):
            if isinstance(index, int | np.integer):
                if not -shape[axis] <= index < shape[axis]:
                    raise CompileError(f"index {index} is outside a {self.type}")
                index = int(index) % shape[axis]
            elif isinstance(index, Integer) and index.signed and not builder().in_library:
                index = index if index.bits >= 32 else i32(index)
                index = choose(index < 0, index + shape[axis], index)
            stride = math.prod(shape[axis + 1 :])
            if stride > 1 and isinstance(index, Integer):
                index = self.type.offset_type(index)
            place += index * stride if stride > 1 else index
        return place.view(self.dtype, shape[len(indices) :] or None)

    def __getitem__(self, key: Any) -> Any:
        place = self.at(*key) if isinstance(key, tuple) else self.at(key)
        return place if place.type.shape else load(place)

    def __setitem__(self, key: Any, value: Any) -> None:
        place = self.at(*key) if isinstance(key, tuple) else self.at(key)
        if place.type.shape:
            raise CompileError(f"this is a {place.type}; assign to its elements one by one")
        store(place, value)


def stored_type(dtype: Any) -> Any:
    return u8 if dtype is boolean else dtype


def accessed(pointer: Any, writing: bool) -> emitter.Value:
    """The operand of an instruction that reads or writes memory."""
    if not isinstance(pointer, Pointer):
        raise CompileError(f"a pointer is needed here, such as `x + i`, not {describe(pointer)}")
    if writing and pointer.space == "constant":
        raise CompileError("a constant table cannot be written")
    if pointer.space == "generic" and not builder().target.has_flat:
        raise CompileError(f"{builder().target.name} has no generic address space")
    return pointer.operand


def to_stored(pointer: Pointer[Any], value: Any) -> Scalar:
    stored: Scalar = stored_type(pointer.dtype)(fitted(pointer.dtype, value))
    return stored


def packed(parts: Sequence[Scalar], kind: type[Scalar]) -> emitter.Value:
    """Numbers of one type, as a vector."""
    return builder().build_vector(emitter.vector(len(parts), kind.llvm), (x.operand for x in parts))


def unpacked(vector: emitter.Value, kind: type[Scalar]) -> tuple[Any, ...]:
    return tuple(kind.named(element.name) for element in builder().elements(vector))


def _hints(pointer: Pointer[Any], align: int | None, nontemporal: bool) -> str:
    streaming = f", !nontemporal {builder().metadata('!{i32 1}')}" if nontemporal else ""
    align = pointer.dtype.itemsize if align is None else operator.index(align)
    if align < 1 or align.bit_count() != 1:
        raise CompileError(f"an alignment is a power of two, not {align}")
    return f"align {align}{streaming}"


def load(
    pointer: Pointer[Any],
    count: int | None = None,
    *,
    align: int | None = None,
    volatile: bool = False,
    nontemporal: bool = False,
) -> Any:
    """One element, or a tuple of `count` that are read together."""
    source = accessed(pointer, writing=False)
    kind = stored_type(pointer.dtype)
    type = kind.llvm if count is None else emitter.vector(_shape(count)[0], kind.llvm)
    name, hints = "load volatile" if volatile else "load", _hints(pointer, align, nontemporal)
    loaded = builder().fresh(type, f"{name} {type}, {source}, {hints}")
    if count is None:
        return pointer.dtype(kind.named(loaded.name))
    return tuple(map(pointer.dtype, unpacked(loaded, kind)))


def store(
    pointer: Pointer[Any],
    value: Any,
    *,
    align: int | None = None,
    volatile: bool = False,
    nontemporal: bool = False,
) -> None:
    """One element, or a tuple of them that are written together."""
    destination = accessed(pointer, writing=True)
    if isinstance(value, tuple):
        stored = packed([to_stored(pointer, part) for part in value], stored_type(pointer.dtype))
    else:
        stored = to_stored(pointer, value).operand
    name, hints = "store volatile" if volatile else "store", _hints(pointer, align, nontemporal)
    builder().do(f"{name} {stored}, {destination}, {hints}")


def _shape(shape: Any) -> tuple[int, ...]:
    sizes = shape if isinstance(shape, tuple) else (shape,)
    if not sizes or not all(isinstance(n, int | np.integer) and n > 0 for n in sizes):
        raise CompileError(f"a shape is made of compile-time integers from 1 up, not {shape!r}")
    return tuple(map(int, sizes))


def _bytes(kind: PointerType) -> int:
    return int(math.prod(kind.shape or ()) * kind.dtype.itemsize)


def local(dtype: Any, shape: Any) -> Pointer[Any]:
    """An array of the work-item's own. It stays in registers if all its indices are constants."""
    kind = PointerType(scalar_type(dtype), "private", _shape(shape))
    if _bytes(kind) > MAX_LOCAL_BYTES:
        raise CompileError(f"a local array can have {MAX_LOCAL_BYTES} bytes, not {_bytes(kind)}")
    count = _bytes(kind) // kind.dtype.itemsize
    return kind.named(builder().allocate(f"[{count} x {stored_type(kind.dtype).llvm}]"))


def shared(dtype: Any, shape: Any) -> Pointer[Any]:
    """An array in LDS, one for each workgroup."""
    kind, code = PointerType(scalar_type(dtype), "shared", _shape(shape)), builder()
    code.lds_bytes += _bytes(kind) + -_bytes(kind) % _ALIGNMENT
    if code.lds_bytes > code.target.lds_bytes:
        raise CompileError(
            f"this brings the kernel's LDS to {code.lds_bytes} bytes, but a workgroup on "
            f"{code.target.name} can have {code.target.lds_bytes}"
        )
    name = code.name("@lds.")
    space = f"addrspace(3) global [{_bytes(kind)} x i8]"
    code.define(name, f"{name} = internal {space} poison, align {_ALIGNMENT}")
    return kind.named(name)


def dynamic_shared(dtype: Any) -> Pointer[Any]:
    """The start of the LDS that the launch asks for with `lds=`."""
    name = "@lds.dynamic"
    builder().define(name, f"{name} = external addrspace(3) global [0 x i8], align {_ALIGNMENT}")
    return pointer_to(dtype, "shared").named(name)


def table(values: Any, dtype: Any = None) -> Pointer[Any]:
    """A read-only array in the code object."""
    if isinstance(values, np.ma.MaskedArray):
        raise CompileError("a masked array cannot be a table; fill it first")
    array = (
        np.asarray(values)
        if dtype is None
        else np.array(values, numpy_dtype(scalar_type(dtype).numpy))
    )
    kind = PointerType(scalar_type(array.dtype), "constant", _shape(array.shape))
    if array.nbytes > MAX_TABLE_BYTES:
        raise CompileError(
            f"a constant table can have {MAX_TABLE_BYTES} bytes, not {array.nbytes}; "
            "pass a device array instead"
        )
    data = array.astype(kind.dtype.numpy).tobytes()
    name = f"@table.{digest(data).hex()}"
    space = f"unnamed_addr addrspace(4) constant [{len(data)} x i8]"
    builder().define(name, f"{name} = private {space} c{quoted(data)}, align {_ALIGNMENT}")
    return kind.named(name)
