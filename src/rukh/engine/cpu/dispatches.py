"""Lists the CPU engine's dispatches, and suspends them."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rukh.engine.cpu._native import ffi, lib
from rukh.engine.cpu.suspended import Debugged, Suspended, Wave
from rukh.engine.pointers import address_of
from rukh.engine.running import Place, Running

if TYPE_CHECKING:
    from rukh.engine.cpu.kernel import CpuKernel
    from rukh.engine.protocols import AddressSpace

_MOST_DISPATCHES = 1024
_PATIENCE_NANOSECONDS = 5_000_000_000  # for a thread that is busy translating
PREEMPTION_NANOSECONDS = 9_000_000_000  # for which Linux waits for a queue's waves


class CpuDispatches:
    """Any thread may use it, and so may a signal's handler."""

    def __init__(self, engine: Any, kernels: Mapping[int, CpuKernel]) -> None:
        """`engine` is a `rukh_engine`, and its `kernels` are by pointer."""
        self._engine, self._kernels = engine, kernels

    def longest_seconds(self) -> float:
        return max((_age(listed) for listed, _ in self._list()), default=0.0)

    def spaces(self) -> list[AddressSpace]:
        return [kernel.space for _, kernel in self._list()]

    def take(self, at_least_seconds: float = 0, pid: int | None = None) -> list[Running]:
        found = []
        for listed, kernel in self._list():
            if pid in (None, kernel.space.pid) and _age(listed) >= at_least_seconds:
                with self._suspended(listed, kernel) as dispatch:
                    found += [_describe(listed, kernel, dispatch.waves())] if dispatch else []
        return found

    @contextmanager
    def suspend_oldest(self) -> Iterator[Suspended | None]:
        """Gives None if nothing is running. The dispatch resumes at the end of the block."""
        for listed, kernel in self._list()[:1]:
            with self._suspended(listed, kernel) as dispatch:
                yield dispatch
                return
        yield None

    def suspend(self, dispatch: int) -> Debugged | None:
        for listed, kernel in self._list():
            if address_of(listed.dispatch) != dispatch:
                continue
            state = lib.rukh_engine_suspend(self._engine, listed, PREEMPTION_NANOSECONDS)
            if state == lib.RUKH_STILL_MOVING:
                lib.rukh_engine_resume(self._engine, listed)
                raise TimeoutError("a wave has not come out of the trap handler")
            return Debugged(self._engine, listed, kernel) if state else None
        return None

    def refresh(self) -> None:
        lib.rukh_engine_refresh(self._engine)

    @contextmanager
    def _suspended(self, listed: Any, kernel: CpuKernel) -> Iterator[Suspended | None]:
        try:
            runs = lib.rukh_engine_suspend(self._engine, listed, _PATIENCE_NANOSECONDS)
            yield Suspended(self._engine, listed, kernel) if runs else None
        finally:
            lib.rukh_engine_resume(self._engine, listed)

    def _list(self) -> list[tuple[Any, CpuKernel]]:
        """Each `rukh_running` with its kernel, oldest first."""
        entries = ffi.new("rukh_running[]", _MOST_DISPATCHES)
        count = lib.rukh_engine_running(self._engine, entries, len(entries))
        return [
            (ffi.new("rukh_running *", entry), kernel)
            for entry in sorted(entries[0:count], key=lambda entry: entry.submitted)
            if (kernel := self._kernels.get(address_of(entry.kernel)))
        ]


def _describe(listed: Any, kernel: CpuKernel, waves: list[Wave]) -> Running:
    by_pc = defaultdict[int, list[Wave]](list)
    for wave in waves:
        by_pc[wave.pc].append(wave)
    places = tuple(
        Place(pc, kernel.instruction_at(pc), len(there), there[0].group, there[0].wave)
        for pc, there in sorted(by_pc.items(), key=lambda item: (-len(item[1]), item[0]))
    )
    return Running(kernel.space, kernel.address, listed.submitted, _age(listed), len(waves), places)


def _age(listed: Any) -> float:
    return float(time.monotonic_ns() - listed.submitted) / 1e9
