"""The private memory of another process."""

import os
from pathlib import Path
from typing import Any

from rukh.engine.cpu._native import ffi, lib
from rukh.engine.pointers import owned


class RemoteMemory:
    """The memory of another process, reached through a thread that lasts as long as it does.

    `atomics` is a socket on which that thread answers each `rukh_atomic`. It must stay open while
    any of the memory is mapped. This process's own memory needs none.
    """

    def __init__(self, thread_id: int, atomics: int = -1) -> None:
        self.proc_folder = Path(f"/proc/{thread_id}")  # with the process's maps, fd and cwd
        self.native = owned(lib.rukh_remote_new(thread_id, atomics), lib.rukh_remote_free)

    def read(self, address: int, size: int) -> bytes:
        data = bytearray(size)
        self.transfer(address, ffi.from_buffer(data), size, writes=False)
        return bytes(data)

    def write(self, address: int, data: bytes) -> None:
        self.transfer(address, ffi.from_buffer(data), len(data), writes=True)

    def transfer(self, address: int, here: Any, size: int, writes: bool) -> None:
        """To or from an address of this process, or a pointer of cffi's."""
        done = lib.rukh_remote_copy(self.native, address, ffi.cast("void *", here), size, writes)
        if done < size:
            raise OSError(ffi.errno, os.strerror(ffi.errno))
