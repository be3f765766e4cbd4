"""What the checks need from one process, and what they find in it."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from rukh.checks.backtrace import Backtrace
from rukh.checks.code_files import CodeFiles
from rukh.checks.evidence import Evidence, Memory, Side
from rukh.checks.operations import Operation, Operations
from rukh.checks.shadow_map import Contents, ShadowMap
from rukh.checks.wording import has_address
from rukh.kfd import abi
from rukh.memory.space import Unmapped
from rukh.settings import Check
from rukh.vgpu import KernelSymbol, Process
from rukh.vgpu.resources.process_device import ProcessDevice
from rukh.vgpu.symbols import kernel_at

# Freed memory is held back for a while, so that a stale pointer does not find a new owner.
HELD_BYTES, HELD_ALLOCATIONS = 256 << 20, 1024

_IN_THE_HOST = abi.KFD_IOC_ALLOC_MEM_FLAGS_GTT | abi.KFD_IOC_ALLOC_MEM_FLAGS_USERPTR


class Allocated(NamedTuple):
    size: int
    reach: int  # with its padding
    backtrace: Backtrace | None
    is_going: bool = False  # the program has asked a stream to free it


class Code(NamedTuple):
    """What could be read of one side's instruction while it was still loaded."""

    kernel: KernelSymbol
    file: bytes  # that its code was loaded from; empty if that is unknown or has no source lines
    instruction: str


class Sighting(NamedTuple):
    evidence: Evidence
    here: Code | None  # None where that side is no instruction
    other: Code | None
    launch: Operation | None
    other_launch: Operation | None  # if it is not the same
    allocation: Backtrace | None


class CheckerState:
    def __init__(self, process: Process, files: CodeFiles, checks: Check) -> None:
        self._files = files
        self._lock = threading.RLock()
        self.operations = Operations(self._lock, Check.RACE in checks, self._collect, self._add)
        self.on_sighting: Callable[[], None] = lambda: None  # it must not wait
        self.is_suppressed: Callable[[Sighting], bool] = lambda sighting: False
        self._shadows: dict[ProcessDevice, ShadowMap] = {}
        self._sightings: dict[object, Sighting] = {}
        self._live: dict[int, Allocated] = {}  # by address
        self._held = OrderedDict[int, Allocated]()
        self._held_bytes = 0
        process.on_each_device(self._attach)

    def _attach(self, device: ProcessDevice) -> None:
        if isinstance(shadow := device.space.observer, ShadowMap):
            with self._lock:
                self._shadows[device] = shadow
            shadow.before_unmapping = partial(self._unmapping, device)
            device.space.confirms_alert = partial(self._is_for_debugger, device)
            device.follow(self.operations)

    def _is_for_debugger(self, device: ProcessDevice, finding_address: int) -> bool:
        """Whether a wave that is debugged is to stop for the finding that it has just made."""
        with self._lock:
            found = ShadowMap.finding_at(finding_address)
            sighting = self._sighting(*self._with_launches(device, found))
        return not self.is_suppressed(sighting)

    def _unmapping(self, device: ProcessDevice, address: int, size: int) -> None:
        self._collect(device)
        self.operations.unmapping(address, size)

    def allocated(self, address: int, allocation: Allocated, contents: Contents) -> None:
        """The program asked for `size` bytes, and nothing else is within `reach`."""
        far = {device for device in list(self._shadows) if _is_over_pcie(device, address)}
        with self._lock:
            if contents is not Contents.CONSTANT:
                self._live[address] = allocation
                if stale := self._held.pop(address, None):  # a device reset has freed it
                    self._held_bytes -= stale.size
            for device, shadow in self._shadows.items():
                is_far = contents is Contents.SHARED and device in far
                own = Contents.OVER_PCIE if is_far else contents
                shadow.declare(address, allocation.size, allocation.reach, own)

    def going(self, address: int | None) -> None:
        """An allocation is to be freed in time; or with None, all are."""
        with self._lock:
            for each in self._live.keys() & ({address} if address else self._live.keys()):
                self._live[each] = self._live[each]._replace(is_going=True)

    def leaks(self) -> list[Allocated]:
        with self._lock:
            return [each for each in self._live.values() if not each.is_going]

    def freed(self, address: int) -> bool:
        """False if it is not a live allocation. Else the caller keeps it until it is released."""
        with self._lock:
            if address not in self._live:
                return False
            self._held[address] = self._live.pop(address)
            self._held_bytes += self._held[address].size
            for shadow in self._shadows.values():
                shadow.retire(address)
            return True

    def room_at(self, address: int) -> int | None:
        """The bytes from there to the end of a live allocation."""
        with self._lock:
            return next((shadow.room_at(address) for shadow in self._shadows.values()), None)

    def is_held(self, address: int) -> bool:
        return address in self._held

    def released(self, everything: bool = False) -> Iterator[int]:
        """The freed allocations that are now really to be freed."""
        while True:
            with self._lock:
                too_much = self._held_bytes > HELD_BYTES or len(self._held) > HELD_ALLOCATIONS
                if not self._held or not (everything or too_much):
                    return
                address, allocation = self._held.popitem(last=False)
                self._held_bytes -= allocation.size
                for shadow in self._shadows.values():
                    shadow.forget(address, allocation.size)
            yield address

    def collect(self) -> None:
        """Ties what has been found so far to its code, which may then be unloaded."""
        with self._lock:
            for device in self._shadows:
                self._collect(device)

    def take(self) -> list[Sighting]:
        """What has been found since the last call."""
        with self._lock:
            self.collect()
            sightings, self._sightings = self._sightings, {}
        return list(sightings.values())

    def _collect(self, device: ProcessDevice) -> None:
        with self._lock:
            for found in self._shadows[device].take_findings():
                self._add(*self._with_launches(device, found))

    def _with_launches(
        self, device: ProcessDevice, found: Evidence
    ) -> tuple[Evidence, Operation, Operation | None]:
        launch, other = map(self.operations.numbered, (found.launch, found.other_launch))
        if launch is None:
            kernel = kernel_at(device.space, found.kernel_object)
            launch = Operation(0, device, None, "launch", kernel, found.kernel_object)
        if found.other and found.other_launch:  # a very old one has been forgotten
            side = other.absolute(found.other) if other else replace(found.other, pc=0)
            found = replace(found, other=side)
        return found, launch, other

    def _sighting(
        self, found: Evidence, launch: Operation, other_launch: Operation | None
    ) -> Sighting:
        """It lacks the allocation, which is slow to find."""
        other = self._code(found.other, other_launch or launch) if found.other else None
        return Sighting(found, self._code(found.here, launch), other, launch, other_launch, None)

    def _add(self, found: Evidence, launch: Operation, other_launch: Operation | None) -> None:
        """Folds repeats, or a program of many launches would pile them up."""
        sighting = self._sighting(found, launch, other_launch)
        sides = zip((found.here, found.other), (sighting.here, sighting.other), strict=True)
        places = frozenset(
            (code and (code.kernel.name, code.file, code.kernel.offset_of(side.pc)), side.verb)
            for side, code in sides
            if side
        )
        key = found.kind, places, launch.backtrace, other_launch and other_launch.backtrace
        if first := self._sightings.get(key):
            count = first.evidence.count + found.count
            self._sightings[key] = first._replace(evidence=replace(first.evidence, count=count))
            return
        self._sightings[key] = sighting._replace(allocation=self._allocation_of(found))
        self.on_sighting()

    def _code(self, side: Side, launch: Operation) -> Code | None:
        if not side.pc or not launch.kernel:
            return None
        device, instruction = launch.device, ""
        with suppress(Unmapped):
            kernel = device.space.prepare(
                device.gpu.profile.target, launch.kernel_object, launch.descriptor
            )
            instruction = kernel.instruction_at(side.pc)
        return Code(
            launch.kernel, self._files.file_at(device.space, launch.kernel.base), instruction
        )

    def _allocation_of(self, found: Evidence) -> Backtrace | None:
        if found.memory is not Memory.GLOBAL or not has_address(found):
            return None
        address = found.start or found.address
        allocations = *self._live.items(), *self._held.items()
        return next((it.backtrace for at, it in allocations if 0 <= address - at < it.reach), None)


def _is_over_pcie(device: ProcessDevice, address: int) -> bool:
    """Whether it is the host's fine-grained memory, whose atomics a card leaves to the bus."""
    profile, found = device.gpu.profile, device.find(address)
    if profile.integrated or profile.cpu_link != "pcie" or found is None:
        return False
    return bool(found.flags & _IN_THE_HOST and found.flags & abi.KFD_IOC_ALLOC_MEM_FLAGS_COHERENT)
