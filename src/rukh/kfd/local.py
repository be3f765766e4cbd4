"""The half of a `Client` that is the same on any driver: this process's own memory."""

import errno
import os
from collections.abc import Callable
from ctypes import Array, Structure, addressof
from typing import Any

from rukh.kfd._native import ffi, lib
from rukh.kfd.abi import PAGE_BYTES
from rukh.kfd.client import READ_WRITE

_NO_ACCESS = 0
_WORD32 = (1 << 32) - 1
_WORD64 = (1 << 64) - 1


def failure(code: int) -> OSError:
    """The error of a system call that fails with this errno."""
    return OSError(code, os.strerror(code))


def require(condition: object, code: int = errno.EINVAL) -> None:
    """Fails as a system call would, with this errno, unless the condition holds."""
    if not condition:
        raise failure(code)


def _checked(result: int) -> int:
    if result == -1:
        raise failure(ffi.errno)
    return result


def reserve_aligned(
    reserve: Callable[[int, int], int],
    release: Callable[[int, int], None],
    size: int,
    alignment: int,
    hint: int,
) -> int:
    """`Client.reserve`, given an mmap that takes a size and a hint, and munmap."""
    size += -size % PAGE_BYTES
    slack = max(alignment - PAGE_BYTES, 0)
    if size + slack > _WORD64:
        raise failure(errno.ENOMEM)
    if hint and hint % alignment == 0:
        if (start := reserve(size, hint)) == hint:
            return start
        release(start, size)
    start = reserve(size + slack, 0)
    if before := -start % alignment:
        release(start, before)
    if slack > before:
        release(start + before + size, slack - before)
    return start + before


class LocalMemory:
    """The memory methods of `Client`, which documents them."""

    def reserve(self, size: int, alignment: int = PAGE_BYTES, hint: int = 0) -> int:
        def reserve(size: int, hint: int) -> int:
            return _checked(lib.kfd_map_anonymous(hint, size, _NO_ACCESS, False))

        return reserve_aligned(reserve, self.release, size, alignment, hint)

    def map(
        self,
        address: int,
        size: int,
        descriptor: int,
        offset: int,
        skip: int = 0,
        access: int = READ_WRITE,
    ) -> None:
        _checked(lib.kfd_map(address, size, descriptor, offset, skip, access))

    def clear(self, address: int, size: int) -> None:
        _checked(lib.kfd_map_anonymous(address, size, _NO_ACCESS, True))

    def close_dma_buf(self, descriptor: int) -> None:
        os.close(descriptor)

    def map_anonymous(self, address: int, size: int) -> None:
        _checked(lib.kfd_map_anonymous(address, size, READ_WRITE, True))

    def release(self, address: int, size: int) -> None:
        _checked(lib.kfd_unmap(address, size))

    def read(self, address: int, size: int) -> bytes:
        return bytes(ffi.buffer(ffi.cast("char *", address), size))

    def read_into(self, address: int, buffer: memoryview) -> None:
        lib.kfd_read(address, ffi.from_buffer(buffer, require_writable=True), buffer.nbytes)

    def write(self, address: int, data: bytes | bytearray | memoryview) -> None:
        source = ffi.from_buffer(data)
        lib.kfd_write(address, source, len(source))

    def copy(self, target: int, source: int, size: int) -> None:
        lib.kfd_write(target, ffi.cast("void *", source), size)

    def load32(self, address: int) -> int:
        value: int = lib.kfd_load32(address)
        return value

    def load64(self, address: int) -> int:
        value: int = lib.kfd_load64(address)
        return value

    def store32(self, address: int, value: int) -> None:
        lib.kfd_store32(address, value & _WORD32)

    def store64(self, address: int, value: int) -> None:
        lib.kfd_store64(address, value & _WORD64)

    def add64(self, address: int, value: int) -> int:
        earlier: int = lib.kfd_add64(address, value & _WORD64)
        return earlier

    def compare_exchange64(self, address: int, expected: int, value: int) -> int:
        earlier: int = lib.kfd_compare_exchange64(address, expected & _WORD64, value & _WORD64)
        return earlier

    def spin_while(self, address: int, value: int, nanoseconds: int) -> int:
        last: int = lib.kfd_spin_while(address, value & _WORD64, nanoseconds)
        return last

    @staticmethod
    def point_to(argument: Structure, arrays: dict[str, Array[Any]]) -> None:
        """Sets the named fields of an ioctl's argument to the addresses of the arrays."""
        for name, array in arrays.items():
            setattr(argument, name, addressof(array))
