"""Answers the calls that the preloaded library makes under --check, and gathers the findings."""

import errno
import os
import threading
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from rukh.checks import Finding, Reporter
from rukh.checks.backtrace import Modules, NativeBacktrace
from rukh.checks.checker import Checker
from rukh.checks.code_files import CodeFiles
from rukh.checks.reporter import Folded, by_kernel
from rukh.checks.shadow_map import Contents
from rukh.checks.state import Allocated, CheckerState
from rukh.kfd.local import failure, require
from rukh.rpc._native import lib
from rukh.rpc.server import Call
from rukh.run.pools import Pools
from rukh.settings import Check
from rukh.text import say
from rukh.vgpu import Process

_LOOK_SECONDS = 2  # between looks at what a running kernel has done
_NEEDS_EXACT_BOUNDS = Check.MEMORY | Check.INIT | Check.LEAK


class _Attached(NamedTuple):
    state: CheckerState
    modules: Modules


class CheckService:
    def __init__(self, checks: Check, reporter: Reporter) -> None:
        self._checks, self._reporter = checks, reporter
        self._pools = Pools(os.environ) if checks & _NEEDS_EXACT_BOUNDS else None
        self.environment = self._pools.switches if self._pools else {}  # for the program
        self._say_once = cache(say)
        # By pid. HIP's calls are about the last: the program's own, or its runtime's.
        self._attached: dict[int, list[_Attached]] = {}
        self._states: list[CheckerState] = []  # they outlive their processes
        self._for_hip: list[CheckerState] = []
        self._folded: Folded = {}
        self._has_news, self._is_over = threading.Event(), False
        self._printer = threading.Thread(target=self._print, name="rukh-findings", daemon=True)
        self._start_printing = cache(self._printer.start)
        self._printers_error: Exception | None = None
        self._lock = threading.Lock()
        self.handlers: dict[int, Callable[[Call], None]] = {
            lib.RUKH_CALL_ALLOCATED: partial(self._allocated, Contents.UNWRITTEN),
            lib.RUKH_CALL_SHARED: partial(self._allocated, Contents.SHARED),
            lib.RUKH_CALL_SUBMITS: self._submits,
            lib.RUKH_CALL_COPIES: self._copies,
            lib.RUKH_CALL_SUBMITTED: lambda call: self._state(call).operations.submitted(),
            lib.RUKH_CALL_GOING: self._going,
            lib.RUKH_CALL_ROOM: self._room,
            lib.RUKH_CALL_FREED: self._freed,
            lib.RUKH_CALL_RELEASE: self._release,
            lib.RUKH_CALL_UNLOADING: lambda call: self._state(call).collect(),
        }

    def attach(self, pid: int, process: Process, files: CodeFiles, maps: Path) -> None:
        state = CheckerState(process, files, self._checks)
        state.on_sighting, state.is_suppressed = self._has_news.set, self._reporter.is_suppressed
        with self._lock:
            self._attached.setdefault(pid, []).append(_Attached(state, Modules(maps)))
            self._states.append(state)
            self._for_hip.append(state)
            self._start_printing()

    def checker(self, pid: int) -> Checker:
        """Takes the newest state of a process away from HIP's calls, for a runtime here."""
        with self._lock:
            state = self._attached[pid].pop().state
            self._for_hip.remove(state)
        return Checker(state, self._reporter, is_for_python=False)

    def finish(self, has_exited: bool) -> list[Finding]:
        """Prints what has not been, and gives every finding. A program that was killed has had no
        chance to free its memory."""
        self._is_over = True
        self._has_news.set()
        if self._printer.is_alive():
            self._printer.join()
        if self._printers_error:  # findings may have been lost, so there can be no verdict
            raise self._printers_error
        self._print_new()
        judged = self._for_hip if has_exited and Check.LEAK in self._checks else []
        leaks = self._reporter.leaks(each for state in judged for each in state.leaks())
        for leak in leaks:
            say(f"{leak}\n")
        return by_kernel(self._folded.values()) + leaks

    def _print(self) -> None:
        try:
            while not self._is_over:
                self._has_news.wait(_LOOK_SECONDS)
                self._has_news.clear()
                self._print_new()
        except Exception as error:
            self._printers_error = error

    def _print_new(self) -> None:
        sightings = [sighting for state in list(self._states) for sighting in state.take()]
        for finding in self._reporter.findings(sightings, self._folded):
            say(f"{finding.describe(is_final=False)}\n")

    def _state(self, call: Call) -> CheckerState:
        require(self._attached.get(call.pid), errno.EBADF)
        return self._attached[call.pid][-1].state

    def _backtrace(self, call: Call) -> NativeBacktrace:
        return self._attached[call.pid][-1].modules.backtrace(call.data.cast("Q").tolist())

    def _allocated(self, contents: Contents, call: Call) -> None:
        (address, size, reach), state = call.arguments, self._state(call)
        backtrace = self._backtrace(call)
        state.allocated(address, Allocated(size, reach, backtrace), contents)
        for notice in (
            self._pools.notices([file.path for file, _ in backtrace.calls]) if self._pools else ()
        ):
            self._say_once(notice)

    def _submits(self, call: Call) -> None:
        queue_address, index, _ = call.arguments
        self._state(call).operations.submitting(queue_address, index, self._backtrace(call))

    def _copies(self, call: Call) -> None:
        self._state(call).operations.copying(call.arguments[0], self._backtrace(call))

    def _going(self, call: Call) -> None:
        state, address = self._state(call), call.arguments[0]
        require(not address or state.room_at(address) is not None, errno.ENOENT)
        state.going(address or None)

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
