"""Shared virtual memory (SVM): ranges of a process's own memory, which GPUs reach at its addresses.

Pages never move. So a range's locations are only remembered, and what decides whether a GPU may
touch it is its access attribute, its flags, and XNACK, which opens all other addresses too.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from rukh.engine import AddressSpace
from rukh.kfd import abi
from rukh.memory.ranges import RangeMap
from rukh.memory.space import Permission
from rukh.vgpu.machine.gpu import GPUVM_BASE, GPUVM_LIMIT
from rukh.vgpu.reports import Extent
from rukh.vgpu.resources.host_memory import HostMemory

NOWHERE = abi.KFD_IOCTL_SVM_LOCATION_UNDEFINED
_LARGEST_GRANULARITY = 0x3F


@dataclass(frozen=True)
class Attributes:
    """Those of a range, with Linux's defaults. GPUs are named by `gpu_id`."""

    access: frozenset[int] = frozenset()
    access_in_place: frozenset[int] = frozenset()
    preferred: int = NOWHERE
    prefetched: int = NOWHERE
    flags: int = abi.KFD_IOCTL_SVM_FLAG_HOST_ACCESS | abi.KFD_IOCTL_SVM_FLAG_COHERENT
    granularity: int = 9  # the logarithm of a number of pages

    def with_one(self, kind: int, value: int) -> "Attributes":
        """After one `kfd_ioctl_svm_attribute`, which must be valid."""
        match kind:
            case abi.KFD_IOCTL_SVM_ATTR_PREFERRED_LOC:
                return replace(self, preferred=value)
            case abi.KFD_IOCTL_SVM_ATTR_PREFETCH_LOC:
                return replace(self, prefetched=value)
            case abi.KFD_IOCTL_SVM_ATTR_SET_FLAGS:
                return replace(self, flags=self.flags | value)
            case abi.KFD_IOCTL_SVM_ATTR_CLR_FLAGS:
                return replace(self, flags=self.flags & ~value)
            case abi.KFD_IOCTL_SVM_ATTR_GRANULARITY:
                return replace(self, granularity=min(value, _LARGEST_GRANULARITY))
        access, in_place = self.access - {value}, self.access_in_place - {value}
        if kind == abi.KFD_IOCTL_SVM_ATTR_ACCESS:
            access |= {value}
        elif kind == abi.KFD_IOCTL_SVM_ATTR_ACCESS_IN_PLACE:
            in_place |= {value}
        return replace(self, access=access, access_in_place=in_place)

    def permission(self, gpu_id: int) -> Permission:
        if gpu_id not in self.access | self.access_in_place:
            return Permission(0)
        permission = Permission.READ
        if not self.flags & abi.KFD_IOCTL_SVM_FLAG_GPU_RO:
            permission |= Permission.WRITE
        if self.flags & abi.KFD_IOCTL_SVM_FLAG_GPU_EXEC:
            permission |= Permission.EXECUTE
        return permission


class Svm:
    """One process's ranges, which it keeps mapped in that process's address space on each GPU."""

    def __init__(self, host: HostMemory, gpu_ids: Iterable[int]) -> None:
        self.host = host
        self.gpu_ids = frozenset(gpu_ids)  # those that support it
        self.xnack = False
        self._ranges = RangeMap[Attributes]()
        self._spaces: dict[int, AddressSpace] = {}
        with host.lock:
            host.notifiers.append(self)

    @property
    def defaults(self) -> Attributes:
        return Attributes(access=self.gpu_ids if self.xnack else frozenset())

    def attach(self, gpu_id: int, space: AddressSpace) -> None:
        if gpu_id in self.gpu_ids:
            with self.host.lock:
                self._spaces[gpu_id] = space
                self._map(GPUVM_BASE, GPUVM_LIMIT)

    def set_xnack(self, is_on: bool) -> None:
        with self.host.lock:
            self.xnack = is_on
            self._map(GPUVM_BASE, GPUVM_LIMIT)

    def set_attributes(
        self, address: int, size: int, changes: Sequence[tuple[int, int]]
    ) -> list[tuple[int, int, Attributes, Attributes]]:
        """Gives the start and size of each range, and its attributes before and after."""
        self.host.watch(address, size)
        changed = []
        with self.host.lock:
            for start, length, found in self._ranges.pieces(address, size):
                before = after = found or self.defaults
                for kind, value in changes:
                    after = after.with_one(kind, value)
                if after != found:  # or the range stays in one piece
                    self._ranges.cut_out(start, length)
                    self._ranges.add(start, length, after)
                changed.append((start, length, before, after))
            self._map(address, size)
        return changed

    def attributes(self, address: int, size: int) -> list[Attributes]:
        """Those of each range with any of these bytes. Like Linux, it passes over the gaps."""
        with self.host.lock:
            return self._ranges.overlapping(address, size) or [self.defaults]

    def extents(self, gpu_id: int) -> list[Extent]:
        """The ranges that a GPU may read."""
        with self.host.lock:
            pieces = self._ranges.pieces(0, GPUVM_LIMIT)
        return [
            Extent(at, size) for at, size, found in pieces if found and found.permission(gpu_id)
        ]

    def close(self) -> None:
        """The process's queues must have stopped."""
        with self.host.lock:
            if self in self.host.notifiers:
                self.host.notifiers.remove(self)
            self.xnack = False
            self.unmapped(GPUVM_BASE, GPUVM_LIMIT)
            self._spaces.clear()

    def moved(self, address: int, size: int) -> None:
        self._map(address, size)

    def unmapped(self, address: int, size: int) -> None:
        self._ranges.cut_out(address, size)
        self._map(address, size)

    def _map(self, address: int, size: int) -> None:
        """Brings every GPU's view of a span up to date."""
        first, end = max(address, GPUVM_BASE), min(address + size, GPUVM_LIMIT + 1)
        for start, length, found in self._ranges.pieces(first, end - first):
            for gpu_id, space in self._spaces.items():
                self._map_on(space, start, length, (found or self.defaults).permission(gpu_id))

    def _map_on(self, space: AddressSpace, address: int, size: int, permission: Permission) -> None:
        if not permission:
            space.map_host(address, size, 0, permission)
            return
        for start, length, distance in self.host.shared.pieces(address, size):
            if distance is None:
                space.map_host(start, length, start, permission, self.host.remote)
            else:
                space.map_host(start, length, start + distance, permission)
