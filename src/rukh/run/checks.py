"""Answers the calls that the preloaded library makes under --check, and gathers the findings."""

import errno
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from rukh.checks import Finding, Reporter
from rukh.checks.shadow_map import Contents
from rukh.checks.state import CheckerState
from rukh.engine.cpu.remote import RemoteMemory
from rukh.kfd.local import failure
from rukh.rpc._native import lib
from rukh.rpc.server import Call

if TYPE_CHECKING:
    from rukh.checks.checker import Checker


class CheckService:
    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        # By pid. HIP's calls are about the last: the program's own, or its runtime's.
        self._clients: dict[int, list[tuple[CheckerState, RemoteMemory]]] = {}
        self._states: list[CheckerState] = []  # they outlive their processes
        self.handlers: dict[int, Callable[[Call], None]] = {
            lib.RUKH_CALL_ALLOCATED: partial(self._allocated, Contents.UNWRITTEN),
            lib.RUKH_CALL_SHARED: partial(self._allocated, Contents.SHARED),
            lib.RUKH_CALL_ROOM: self._room,
            lib.RUKH_CALL_FREED: self._freed,
            lib.RUKH_CALL_RELEASE: self._release,
            lib.RUKH_CALL_UNLOADING: lambda call: self._client(call)[0].collect(),
        }

    def attach(self, pid: int, state: CheckerState, memory: RemoteMemory) -> None:
        self._clients.setdefault(pid, []).append((state, memory))
        self._states.append(state)

    def checker(self, pid: int) -> "Checker":
        """Takes the newest state of a process away from HIP's calls, for a runtime here."""
        from rukh.checks.checker import Checker  # which loads the runtime

        return Checker(self._clients[pid].pop()[0], self._reporter)

    def findings(self) -> list[Finding]:
        return self._reporter.findings(s for each in self._states for s in each.take())

    def _client(self, call: Call) -> tuple[CheckerState, RemoteMemory]:
        if call.pid not in self._clients:
            raise failure(errno.EBADF)
        return self._clients[call.pid][-1]

    def _allocated(self, contents: Contents, call: Call) -> None:
        address, size, reach = call.arguments
        self._client(call)[0].allocated(address, size, reach, contents)

    def _room(self, call: Call) -> None:
        room = self._client(call)[0].room_at(call.arguments[0])
        if room is None:
            raise failure(errno.ENOENT)
        call.value = room

    def _freed(self, call: Call) -> None:
        state, address = self._client(call)[0], call.arguments[0]
        if not state.freed(address):
            raise failure(errno.EALREADY if state.is_held(address) else errno.ENOENT)

    def _release(self, call: Call) -> None:
        call.value = next(self._client(call)[0].released(everything=bool(call.arguments[1])), 0)

    def code_loaded(self, call: Call) -> None:
        address, size, base = call.arguments
        state, memory = self._client(call)
        state.files.loaded(base, size, lambda at, count: memory.read(address + at, count))
