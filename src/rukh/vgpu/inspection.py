"""What the checks need from one process, and what they find in it."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from rukh.engine import AddressSpace, Unmapped
from rukh.engine.checks.findings import Evidence
from rukh.engine.checks.watch import Contents, Watch
from rukh.targets import Target
from rukh.vgpu.symbols import KernelSymbol, find_kernel

# Freed memory is held back for a while, so that a stale pointer does not find a new owner.
HELD_BYTES, HELD_ALLOCATIONS = 256 << 20, 1024
IMAGE_HEAD_BYTES = 1024


class Sighting(NamedTuple):
    """Evidence, with what could be read from the kernel's code while it was still loaded."""

    evidence: Evidence
    kernel: KernelSymbol
    image_head: bytes  # the start of its code object
    instructions: dict[int, str]  # by address


class Inspection:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._spaces: dict[Watch, tuple[AddressSpace, Target]] = {}
        self._sightings: list[Sighting] = []
        self._live: dict[int, int] = {}  # sizes, by address
        self._held: OrderedDict[int, int] = OrderedDict()
        self._held_bytes = 0

    def attach(self, space: AddressSpace, target: Target) -> None:
        if space.watch:
            self._spaces[space.watch] = space, target
            space.watch.before_unmapping = partial(self._collect, space.watch)

    def allocated(self, address: int, size: int, reach: int, contents: Contents) -> None:
        """The program asked for `size` bytes, and nothing else is within `reach`."""
        with self._lock:
            if contents is not Contents.CONSTANT:
                self._live[address] = size
                self._held_bytes -= self._held.pop(address, 0)  # a device reset has freed it
            for watch in self._spaces:
                watch.declare(address, size, reach, contents)

    def freed(self, address: int) -> bool:
        """False if it is not a live allocation. Else the caller keeps it until it is released."""
        with self._lock:
            if address not in self._live:
                return False
            self._held[address] = self._live.pop(address)
            self._held_bytes += self._held[address]
            for watch in self._spaces:
                watch.retire(address)
            return True

    def room_at(self, address: int) -> int | None:
        """The bytes from there to the end of a live allocation."""
        with self._lock:
            return next((watch.room_at(address) for watch in self._spaces), None)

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
                for watch in self._spaces:
                    watch.forget(address, size)
            yield address

    def take(self) -> list[Sighting]:
        """What has been found since the last call."""
        with self._lock:
            for watch in self._spaces:
                self._collect(watch)
            sightings, self._sightings = self._sightings, []
        return sightings

    def _collect(self, watch: Watch) -> None:
        space, target = self._spaces[watch]
        with self._lock:
            self._sightings += (_sighting(found, space, target) for found in watch.take_findings())


def _sighting(found: Evidence, space: AddressSpace, target: Target) -> Sighting:
    symbol = find_kernel(space, found.kernel_object)
    head = space.read_some(symbol.base, IMAGE_HEAD_BYTES) if symbol else b""
    instructions = {}
    with suppress(Unmapped):
        kernel = space.prepare(target, found.kernel_object)
        sides = filter(None, (found.here, found.other))
        instructions = {side.pc: kernel.instruction_at(side.pc) for side in sides}
    unnamed = KernelSymbol(f"at {found.kernel_object:#x}", 0)
    return Sighting(found, symbol or unnamed, head, instructions)
