"""An address space whose every access is a call to Python."""

import gc
import mmap
import threading
from typing import Any

from rukh.engine.cpu._native import ffi, lib
from rukh.engine.pointers import address_of, owned
from rukh.engine.protocols import MemoryServer
from rukh.memory.space import Permission, Unmapped

_FIRST, _SIZE = mmap.PAGESIZE, 2**64 - 2 * mmap.PAGESIZE


class _CollectorPause:
    """Keeps the garbage collector from starting. Some finalizers wait for the engine's threads, so
    they must not run on one, nor under a lock that a server needs."""

    def __init__(self) -> None:
        self._lock, self._users, self._was_enabled = threading.Lock(), 0, False

    def begin(self) -> None:
        with self._lock:
            if not self._users:
                self._was_enabled = gc.isenabled()
            self._users += 1
            gc.disable()

    def end(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users and self._was_enabled:
                gc.enable()


_PAUSE = _CollectorPause()


class ServedSpace:
    """For a dispatch's `detour`. Any error but `Unmapped` is kept, and is a fault to the wave."""

    def __init__(self, engine: Any, server: MemoryServer) -> None:
        """`engine` is a `rukh_engine`."""
        self._server = server
        self.error: BaseException | None = None
        methods = {"copy": self._copy, "atomic": self._atomic}
        self._functions = {
            name: ffi.callback(field.type, methods[name], onerror=self._keep)
            for name, field in ffi.typeof("rukh_server").fields
        }
        self._remote = owned(lib.rukh_remote_served(self._functions), lib.rukh_remote_free)
        self._native = owned(lib.rukh_space_new(engine), lib.rukh_space_free)
        self.pointer = address_of(self._native)
        same, permission = ffi.cast("void *", _FIRST), Permission.READ | Permission.WRITE
        if lib.rukh_space_map_host(self._native, _FIRST, _SIZE, same, self._remote, permission):
            raise MemoryError
        _PAUSE.begin()

    def close(self) -> None:
        """To be called once the dispatch has ended."""
        ffi.release(self._native)
        _PAUSE.end()

    def _keep(self, _kind: object, error: BaseException, _traceback: object) -> None:
        self.error = error

    def _copy(self, address: int, buffer: Any, size: int, writes: bool) -> int:
        if not writes:
            data = self._server.read_some(address, size)
            ffi.memmove(buffer, data, len(data))
            return len(data)
        try:
            self._server.write(address, ffi.buffer(buffer, size)[:])
        except Unmapped as error:
            return error.address - address
        return size

    def _atomic(self, address: int, size: int, adds: bool, operand: int, old: Any) -> bool:
        try:
            old[0] = self._server.atomic(address, size, operand, None if adds else old[0])
        except Unmapped:
            return False
        return True
