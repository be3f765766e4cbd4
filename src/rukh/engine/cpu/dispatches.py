"""Lists the CPU engine's dispatches, and suspends one to read, write and step its waves."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from rukh.engine.cpu._native import ffi, lib
from rukh.engine.fault import Registers
from rukh.engine.pointers import address_of
from rukh.engine.running import Place, Running

if TYPE_CHECKING:
    from rukh.engine.cpu.kernel import CpuKernel
    from rukh.engine.protocols import AddressSpace

_MOST_DISPATCHES = 1024
_PATIENCE_NANOSECONDS = 5_000_000_000  # for a thread that is busy translating


class Wave(NamedTuple):
    """A `rukh_wave_place`."""

    pc: int
    mode: int
    group: tuple[int, int, int]
    wave: int
    is_at_barrier: bool


class Suspended:
    """A dispatch whose waves have stopped between two instructions.

    Every register that a wave may yet read is exact. Compiled code does not store the others.
    """

    def __init__(self, engine: Any, listed: Any, kernel: CpuKernel) -> None:
        self.kernel, self._dispatch = kernel, (engine, listed)

    def waves(self) -> list[Wave]:
        """Those that have started and not ended."""
        places = ffi.new("rukh_wave_place[]", lib.rukh_engine_waves(*self._dispatch, ffi.NULL, 0))
        count = min(lib.rukh_engine_waves(*self._dispatch, places, len(places)), len(places))
        found = places[0:count]
        waves = (Wave(p.pc, p.mode, tuple(p.group), p.wave, p.is_at_barrier) for p in found)
        return sorted(waves, key=lambda wave: (wave.group[::-1], wave.wave))

    def read(self, wave: Wave) -> Registers:
        return self.kernel.registers(self._copy(wave, ffi.new("rukh_saved_wave *"), False))

    def write(self, wave: Wave, registers: Registers) -> None:
        """Sets all but MODE."""
        saved = self._copy(wave, ffi.new("rukh_saved_wave *"), False)
        for bank in "scalars", "vectors", "accumulators":
            data = getattr(registers, bank)
            ffi.buffer(getattr(saved, bank))[: len(data)] = data
        self._copy(wave, saved, True)

    def step(self, wave: Wave) -> None:
        """Has the wave run its next instruction, in threaded code, while the rest stay put."""
        entry = self.kernel.single_step(wave.pc, wave.mode)
        if not lib.rukh_engine_step(*self._dispatch, ffi.new("rukh_wave_place *", wave), entry):
            raise LookupError("the wave has ended, or waits at a barrier")

    def _copy(self, wave: Wave, saved: Any, into_wave: bool) -> Any:
        place = ffi.new("rukh_wave_place *", wave)
        if not lib.rukh_engine_copy_wave(*self._dispatch, place, saved, into_wave):
            raise LookupError("the wave has ended")
        return saved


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
