"""The private memory of another process."""

import os
from pathlib import Path
from typing import Any

from rukh.engine.cpu._native import ffi, lib


class RemoteMemory:
    """The memory of another process, reached through a thread that lasts as long as it does.

    `atomics` is a socket on which that thread answers each `rukh_atomic`. It must stay open while
    any of the memory is mapped.
    """

    def __init__(self, thread_id: int, atomics: int) -> None:
        self.proc_folder = Path(f"/proc/{thread_id}")  # with the process's maps, fd and cwd
        created = lib.rukh_remote_new(thread_id, atomics)
        if created == ffi.NULL:
            raise MemoryError
        self.native: Any = ffi.gc(created, lib.rukh_remote_free)

    def read(self, address: int, size: int) -> bytes:
        data = bytearray(size)
        self._copy(address, ffi.from_buffer(data), size, writes=False)
        return bytes(data)

    def write(self, address: int, data: bytes) -> None:
        self._copy(address, ffi.from_buffer(data), len(data), writes=True)

    def transfer(self, address: int, here: int, size: int, writes: bool) -> None:
        """To or from an address of this process."""
        self._copy(address, ffi.cast("void *", here), size, writes)

    def _copy(self, address: int, pointer: Any, size: int, writes: bool) -> None:
        if lib.rukh_remote_copy(self.native, address, pointer, size, writes) < size:
            raise OSError(ffi.errno, os.strerror(ffi.errno))
