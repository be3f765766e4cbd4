"""What the checks need from one process, and what they find in it."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from rukh.checks.code_files import CodeFiles
from rukh.checks.evidence import Evidence
from rukh.checks.shadow_map import Contents, ShadowMap
from rukh.engine import AddressSpace
from rukh.memory.space import Unmapped
from rukh.targets import Target
from rukh.vgpu import Process
from rukh.vgpu.symbols import KernelSymbol, kernel_at

# Freed memory is held back for a while, so that a stale pointer does not find a new owner.
HELD_BYTES, HELD_ALLOCATIONS = 256 << 20, 1024


class Sighting(NamedTuple):
    """Evidence, with what could be read from the kernel's code while it was still loaded."""

    evidence: Evidence
    kernel: KernelSymbol
    file: bytes  # that its code was loaded from; empty if that is unknown or has no source lines
    instructions: dict[int, str]  # by address


class CheckerState:
    def __init__(self, process: Process, files: CodeFiles) -> None:
        self._files = files
        self._lock = threading.RLock()
        self._spaces: dict[ShadowMap, tuple[AddressSpace, Target]] = {}
        self._sightings: dict[object, Sighting] = {}
        self._live: dict[int, int] = {}  # sizes, by address
        self._held: OrderedDict[int, int] = OrderedDict()
        self._held_bytes = 0
        process.on_each_space(self._attach)

    def _attach(self, space: AddressSpace, target: Target) -> None:
        if isinstance(shadow := space.observer, ShadowMap):
            self._spaces[shadow] = space, target
            shadow.unmapping = partial(self._collect, shadow)

    def allocated(self, address: int, size: int, reach: int, contents: Contents) -> None:
        """The program asked for `size` bytes, and nothing else is within `reach`."""
        with self._lock:
            if contents is not Contents.CONSTANT:
                self._live[address] = size
                self._held_bytes -= self._held.pop(address, 0)  # a device reset has freed it
            for shadow in self._spaces:
                shadow.declare(address, size, reach, contents)

    def freed(self, address: int) -> bool:
        """False if it is not a live allocation. Else the caller keeps it until it is released."""
        with self._lock:
            if address not in self._live:
                return False
            self._held[address] = self._live.pop(address)
            self._held_bytes += self._held[address]
            for shadow in self._spaces:
                shadow.retire(address)
            return True

    def room_at(self, address: int) -> int | None:
        """The bytes from there to the end of a live allocation."""
        with self._lock:
            return next((shadow.room_at(address) for shadow in self._spaces), None)

    def is_held(self, address: int) -> bool:
        return address in self._held

    def released(self, everything: bool = False) -> Iterator[int]:
        """The freed allocations that are now really to be freed."""
        while True:
            with self._lock:
                too_much = self._held_bytes > HELD_BYTES or len(self._held) > HELD_ALLOCATIONS
                if not self._held or not (everything or too_much):
                    return
                address, size = self._held.popitem(last=False)
                self._held_bytes -= size
                for shadow in self._spaces:
                    shadow.forget(address, size)
            yield address

    def collect(self) -> None:
        """Ties what has been found so far to its code, which may then be unloaded."""
        with self._lock:
            for shadow in self._spaces:
                self._collect(shadow)

    def take(self) -> list[Sighting]:
        """What has been found since the last call."""
        with self._lock:
            self.collect()
            sightings, self._sightings = self._sightings, {}
        return list(sightings.values())

    def _collect(self, shadow: ShadowMap) -> None:
        space, target = self._spaces[shadow]
        with self._lock:
            symbol_at = cache(partial(kernel_at, space))
            for found in shadow.take_findings():
                self._add(self._sighting(found, symbol_at(found.kernel_object), space, target))

    def _add(self, sighting: Sighting) -> None:
        """Folds repeats, or a program that frees memory after each launch would pile them up."""
        found, kernel = sighting.evidence, sighting.kernel
        sides = filter(None, (found.here, found.other))
        places = frozenset((kernel.offset_of(side.pc), side.verb) for side in sides)
        key = found.kind, kernel.name, sighting.file, places
        if first := self._sightings.get(key):
            count = first.evidence.count + found.count
            sighting = first._replace(evidence=replace(first.evidence, count=count))
        self._sightings[key] = sighting

    def _sighting(
        self, found: Evidence, symbol: KernelSymbol, space: AddressSpace, target: Target
    ) -> Sighting:
        instructions = {}
        with suppress(Unmapped):
            kernel = space.prepare(target, found.kernel_object)
            sides = filter(None, (found.here, found.other))
            instructions = {side.pc: kernel.instruction_at(side.pc) for side in sides}
        return Sighting(found, symbol, self._files.file_at(space, symbol.base), instructions)
