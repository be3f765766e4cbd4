"""The runtime's core dump, for drivers that leave it to the runtime."""

import threading
from collections.abc import Callable
from ctypes import Array, Structure, c_uint32, sizeof
from typing import Any, TypeVar

from rukh.hsa.agent import GpuAgent
from rukh.hsa.traps import Traps
from rukh.kfd import Client, abi, debug
from rukh.kfd.core import writer
from rukh.kfd.core.layout import State

_MOST_ENTRIES = 1024  # a process has no more queues than that, and fewer GPUs

_Entry = TypeVar("_Entry", bound=Structure)


class CoreDump:
    def __init__(self, client: Client, traps: Traps) -> None:
        self._client, self._traps = client, traps
        self._lock = threading.Lock()
        self.announce: Callable[[str], None] = writer.announce
        self.is_wanted = traps.has_snapshots and not traps.driver_dumps

    def write(self, culprit: GpuAgent) -> None:
        """At most once. Like ROCr, it leaves out gfx11."""
        with self._lock:
            if self.is_wanted and culprit.target.has_core_dumps:
                self.is_wanted = False
                writer.dump(self._client.pid, self._state, self._client.mappings, self.announce)

    def _state(self) -> State:
        runtime = (abi.kfd_runtime_info * 1)()
        self._debug(abi.KFD_IOC_DBG_TRAP_ENABLE, sizeof(runtime), self._client.kfd, buffer=runtime)
        try:
            agents = self._snapshot(
                abi.KFD_IOC_DBG_TRAP_GET_DEVICE_SNAPSHOT, abi.kfd_dbg_device_info_entry
            )
            queues = self._snapshot(
                abi.KFD_IOC_DBG_TRAP_GET_QUEUE_SNAPSHOT, abi.kfd_queue_snapshot_entry
            )
            if self._traps.are_delivered and queues:  # which has a card save its waves
                ids = (c_uint32 * len(queues))(*(queue.queue_id for queue in queues))
                self._debug(abi.KFD_IOC_DBG_TRAP_SUSPEND_QUEUES, len(ids), buffer=ids)
        finally:
            self._debug(abi.KFD_IOC_DBG_TRAP_DISABLE)
        return State(self._traps.driver_version, runtime[0], agents, queues)

    def _debug(self, op: int, count: int = 0, last: int = 0, **arrays: Array[Any]) -> int:
        # The driver will not suspend a queue until a snapshot has cleared its being new.
        mask = 0 if op == abi.KFD_IOC_DBG_TRAP_ENABLE else debug.Exceptions.NEW
        request = debug.DebugRequest(self._client.pid, op, mask, 0, count, last)
        self._client.ioctl(abi.AMDKFD_IOC_DBG_TRAP, request, **arrays)
        return int(request.count)

    def _snapshot(self, op: int, kind: type[_Entry]) -> list[_Entry]:
        entries = (kind * _MOST_ENTRIES)()
        count = self._debug(op, len(entries), sizeof(kind), buffer=entries)
        return list(entries[:count])
