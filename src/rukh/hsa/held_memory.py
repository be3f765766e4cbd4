"""The memory that a program has asked HSA's API for, and so may free, under ROCr's rules."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntFlag

from rukh.hsa.agent import GpuAgent, Pool, PoolFlags
from rukh.hsa.memory import HUGE_PAGE_BYTES, Allocation, Memory, Origin
from rukh.hsa.status import HsaError, Status, require
from rukh.kfd.abi import PAGE_BYTES

_NOT_HELD = "the program holds no such memory"


class AllocationFlags(IntFlag):
    """Those of `hsa_amd_memory_pool_allocate`."""

    PCIE = 1  # fine-grained, even from a coarse-grained pool
    CONTIGUOUS = 2
    EXECUTABLE = 4
    UNCACHED = 8


@dataclass
class Holding:
    # Whether ROCr would cut it from a larger block, whose access it never takes away.
    is_fragment: bool = False
    user_data: int = 0
    # What to call when it is freed: a function of the program's, an address within it, and data.
    notifiers: list[tuple[int, int, int]] = field(default_factory=list)


class HeldMemory:
    """Any thread may use it."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._lock = threading.Lock()
        self.holdings: dict[Allocation, Holding] = {}
        self._unlocked: dict[int, list[Allocation]] = {}  # pins that linger, by host address

    def add(self, allocation: Allocation, is_fragment: bool = False) -> Allocation:
        self.holdings[allocation] = Holding(is_fragment)
        return allocation

    def allocate(self, pool: Pool, size: int, flags: AllocationFlags, mapped: bool) -> Allocation:
        if AllocationFlags.UNCACHED in flags:
            pool = replace(pool, flags=PoolFlags.FINE_GRAINED | PoolFlags.KERNARG)
        elif AllocationFlags.PCIE in flags and pool.flags == PoolFlags.COARSE_GRAINED:
            pool = replace(pool, flags=PoolFlags.FINE_GRAINED)
        allocation = self._memory.allocate(
            pool,
            size,
            executable=AllocationFlags.EXECUTABLE in flags,
            mapped=mapped,
            contiguous=AllocationFlags.CONTIGUOUS in flags,
        )
        is_huge = isinstance(pool.owner, GpuAgent) and not flags
        return self.add(allocation, size % (HUGE_PAGE_BYTES if is_huge else PAGE_BYTES) != 0)

    def find(self, allocation: Allocation | None, status: Status) -> Holding:
        if allocation and (holding := self.holdings.get(allocation)):
            return holding
        raise HsaError(_NOT_HELD, status)

    def free(
        self, allocation: Allocation | None, status: Status, call: Callable[..., object]
    ) -> None:
        """`call` runs each of its notifiers first. `status` is for memory that is not held."""
        if not (allocation and (holding := self.holdings.pop(allocation, None))):
            raise HsaError(_NOT_HELD, status)
        for notifier in tuple(holding.notifiers):
            call(*notifier)
        self._memory.free(allocation)

    def allow_access(self, allocation: Allocation, gpus: Sequence[GpuAgent]) -> None:
        """The list replaces the last, except that it only adds to that of a fragment."""
        if allocation.origin is Origin.ALLOCATED:  # what is imported has its access already
            owner, holding = allocation.pool.owner, self.holdings.get(allocation)
            own = [owner] if isinstance(owner, GpuAgent) else []
            kept = allocation.gpus if holding and holding.is_fragment else own
            self._memory.set_access(allocation, [*kept, *gpus])

    def unlock(self, host: int) -> None:
        """Ends a pin that starts there. The call does not say which, so all last until the last."""
        with self._lock:
            pins = self._memory.pins(host)
            held = [pin for pin in pins if pin.pinned_at == host and pin in self.holdings]
            if not held:  # its specification names no error
                return
            del self.holdings[held[0]]
            self._unlocked.setdefault(host, []).append(held[0])
            ended = self._unlocked.pop(host) if len(held) == 1 else []
        for pin in ended:
            self._memory.free(pin)

    def add_notifier(self, function: int, address: int, data: int) -> None:
        found = self._memory.find(address)
        allocated = found if found and found.origin is Origin.ALLOCATED else None
        with self._lock:
            self.find(allocated, Status.INVALID_ALLOCATION).notifiers += [(function, address, data)]

    def remove_notifier(self, function: int, address: int) -> None:
        holding = self.find(self._memory.find(address), Status.INVALID_ARGUMENT)
        with self._lock:
            others = [each for each in holding.notifiers if each[:2] != (function, address)]
            require(others != holding.notifiers, "the memory has no such notifier")
            holding.notifiers = others
