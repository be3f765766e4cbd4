"""The memory of buffers and code."""

import threading
from collections.abc import Callable, Iterable
from typing import Protocol

from rukh.codeobj.code_object import CodeObject
from rukh.hsa import Allocation, Executable, GpuAgent, HsaError, Pool, Runtime, Status
from rukh.hsa.memory import round_up
from rukh.kfd.abi import PAGE_BYTES
from rukh.opencl import cl
from rukh.opencl.errors import OpenClError

# Array libraries make a buffer for each result, and mapping one costs more than a small launch.
_SPARE_BYTES, _SPARE_COUNT = 64 << 20, 256
_ZEROS = memoryview(bytearray(256 << 10))


class Watcher(Protocol):
    """What the checks need to be told."""

    def allocated(self, address: int, size: int, written: bool) -> None: ...

    def loaded(self, executable: Executable) -> None: ...

    def to_free(self, dropped: Allocation | None) -> Iterable[Allocation]: ...


class Heap:
    def __init__(
        self, runtime: Runtime, watcher: Watcher | None, settle: Callable[[], None]
    ) -> None:
        """`settle` ends the commands that have finished, which may hold the last of some memory."""
        self._runtime, self._watcher, self._settle = runtime, watcher, settle
        self._lock = threading.Lock()
        self._spare: list[Allocation] = []  # the oldest first
        self._spare_bytes = 0

    def allocate(self, pool: Pool, size: int, written: bool = True) -> Allocation:
        """Memory that holds nothing of an earlier owner's. The checks take a read of what is not
        `written` for a bug."""
        pages = round_up(size, PAGE_BYTES)
        try:
            if spare := self._reuse(pool, pages):
                return spare
            allocation = self._obtain(pool, pages)
        except HsaError as error:
            raise OpenClError(cl.MEM_OBJECT_ALLOCATION_FAILURE, str(error)) from error
        if self._watcher:
            self._watcher.allocated(allocation.address, size, written)
        return allocation

    def _reuse(self, pool: Pool, size: int) -> Allocation | None:
        """A spare allocation, zeroed as the driver zeroes a new one."""
        with self._lock:
            fitting = (s for s in reversed(self._spare) if s.size == size and s.pool is pool)
            if (spare := next(fitting, None)) is None:
                return None
            self._take(spare)
        for done in range(0, size, len(_ZEROS)):
            self._runtime.client.write(spare.address + done, _ZEROS[: size - done])
        return spare

    def _obtain(self, pool: Pool, size: int) -> Allocation:
        try:
            return self._runtime.memory.allocate(pool, size)
        except HsaError as error:
            if error.status is not Status.OUT_OF_RESOURCES:
                raise
        self._settle()
        self._trim(0)
        self.free(None)
        return self._runtime.memory.allocate(pool, size)

    def load(self, agent: GpuAgent, code: CodeObject) -> Executable:
        executable = self._runtime.load(agent, code)
        if self._watcher:
            self._watcher.loaded(executable)
        return executable

    def recycle(self, allocation: Allocation) -> None:
        """Takes back a buffer's memory, and may keep it for the next of its size."""
        can_zero = allocation.pool.host_accessible and not allocation.pinned_at
        if self._watcher or not can_zero or allocation.size > _SPARE_BYTES // 4:
            self.free(allocation)
            return
        with self._lock:
            self._spare.append(allocation)
            self._spare_bytes += allocation.size
        self._trim(_SPARE_BYTES)

    def free(self, dropped: Allocation | None) -> None:
        """Checks hold memory back for a while. None lets go of all of that."""
        going = self._watcher.to_free(dropped) if self._watcher else [dropped]
        for allocation in filter(None, going):
            self._runtime.memory.free(allocation)

    def _take(self, allocation: Allocation) -> Allocation:
        self._spare.remove(allocation)
        self._spare_bytes -= allocation.size
        return allocation

    def _trim(self, most_bytes: int) -> None:
        going = []
        with self._lock:
            while self._spare_bytes > most_bytes or len(self._spare) > _SPARE_COUNT:
                going.append(self._take(self._spare[0]))
        for allocation in going:
            self.free(allocation)
