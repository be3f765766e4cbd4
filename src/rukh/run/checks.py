"""Answers the calls that the preloaded library makes under --check, and gathers the findings."""

import errno
from collections.abc import Callable
from functools import partial

from rukh.checks import Finding, Reporter
from rukh.checks.checker import Checker
from rukh.checks.shadow_map import Contents
from rukh.checks.state import CheckerState
from rukh.kfd.local import failure
from rukh.rpc._native import lib
from rukh.rpc.server import Call


class CheckService:
    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        # By pid. HIP's calls are about the last: the program's own, or its runtime's.
        self._attached: dict[int, list[CheckerState]] = {}
        self._states: list[CheckerState] = []  # they outlive their processes
        self.handlers: dict[int, Callable[[Call], None]] = {
            lib.RUKH_CALL_ALLOCATED: partial(self._allocated, Contents.UNWRITTEN),
            lib.RUKH_CALL_SHARED: partial(self._allocated, Contents.SHARED),
            lib.RUKH_CALL_ROOM: self._room,
            lib.RUKH_CALL_FREED: self._freed,
            lib.RUKH_CALL_RELEASE: self._release,
            lib.RUKH_CALL_UNLOADING: lambda call: self._state(call).collect(),
        }

    def attach(self, pid: int, state: CheckerState) -> None:
        self._attached.setdefault(pid, []).append(state)
        self._states.append(state)

    def checker(self, pid: int) -> Checker:
        """Takes the newest state of a process away from HIP's calls, for a runtime here."""
        return Checker(self._attached[pid].pop(), self._reporter)

    def findings(self) -> list[Finding]:
        return self._reporter.findings(s for each in self._states for s in each.take())

    def _state(self, call: Call) -> CheckerState:
        if call.pid not in self._attached:
            raise failure(errno.EBADF)
        return self._attached[call.pid][-1]

    def _allocated(self, contents: Contents, call: Call) -> None:
        address, size, reach = call.arguments
        self._state(call).allocated(address, size, reach, contents)

    def _room(self, call: Call) -> None:
        room = self._state(call).room_at(call.arguments[0])
        if room is None:
            raise failure(errno.ENOENT)
        call.value = room

    def _freed(self, call: Call) -> None:
        state, address = self._state(call), call.arguments[0]
        if not state.freed(address):
            raise failure(errno.EALREADY if state.is_held(address) else errno.ENOENT)

    def _release(self, call: Call) -> None:
        call.value = next(self._state(call).released(everything=bool(call.arguments[1])), 0)
