"""The pages behind VRAM, GTT and doorbells: one sparse memfd for the whole machine.

Clients map the parts that they are given, and the devices have a mapping of their own. A page costs
nothing until it is touched. Offsets are reused only under a limit on a file's size (`ulimit -f`),
which would otherwise count all the memory that was ever allocated. With no limit they cannot run
out, and a mapping that a client keeps too long then cannot reach another allocation.
"""

import errno
import os
import resource
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from rukh.kfd.local import LocalMemory, failure, require
from rukh.limits import LimitReached, limit_behind
from rukh.memory.memfd import create_memfd
from rukh.vgpu._native import ffi, lib
from rukh.vgpu.resources.free_ranges import FreeRanges

# Small blocks share a window, since Linux allows a process only some 65,000 mappings.
_WINDOW_BYTES = 64 << 20
_READ_BYTES = 4 << 20
_LARGEST_FILE = (1 << 63) - 1

_host = LocalMemory()


class Budget:
    """How much of one kind of memory is in use. An APU's VRAM is `within` the system's memory."""

    def __init__(self, size: int, within: "Budget | None" = None) -> None:
        self.size, self.used, self._within = size, 0, within
        self.used_by = Counter[int]()  # by pid; 0 has what the budgets within this one use

    @property
    def available(self) -> int:
        left = self.size - self.used
        return min(left, self._within.available) if self._within else left

    def charge(self, size: int, pid: int = 0) -> None:
        """A negative size is given back. The caller has the arena's lock."""
        self.used += size
        self.used_by[pid] += size
        if not self.used_by[pid]:
            del self.used_by[pid]
        if self._within:
            self._within.charge(size)


@dataclass(eq=False)
class _Window:
    """A range of the memfd, mapped for the devices."""

    offset: int
    size: int
    address: int
    free: FreeRanges
    blocks: int = 0


class Metadata(NamedTuple):
    """What a buffer's users tell each other about it. The driver only keeps it."""

    flags: int = 0
    tiling: int = 0
    data: bytes = b""


@dataclass(eq=False)
class Block:
    offset: int  # in the memfd
    size: int
    host_address: int
    budget: Budget | None
    window: _Window
    pid: int = 0
    references: int = 1
    backing: object = None  # what the engine keeps for it
    metadata: Metadata = field(default_factory=Metadata)


class Arena:
    def __init__(self) -> None:
        self.descriptor = create_memfd("rukh-memory")
        # Hears of each allocation that a `ulimit` refuses. A client sees ENOMEM.
        self.on_limit: Callable[[LimitReached], None] = lambda _: None
        self._lock = threading.Lock()
        self._end = 0
        self._free = FreeRanges(0, _LARGEST_FILE)
        self._shared: list[_Window] = []  # those of small blocks
        self._filling: _Window | None = None

    def allocate(self, size: int, budget: Budget | None = None, pid: int = 0) -> Block:
        """Zeroed pages. `size` is a whole number of them, and `pid` is who is charged for it."""
        with self._lock:
            require(not budget or size <= budget.available, errno.ENOMEM)
            may_reuse = resource.getrlimit(resource.RLIMIT_FSIZE)[0] != resource.RLIM_INFINITY
            window, offset = self._place(size, may_reuse)
            if may_reuse:  # a stale mapping may have written there since it was freed
                self._discard(offset, size)
            window.blocks += 1
            if budget:
                budget.charge(size, pid)
            address = window.address + offset - window.offset
            return Block(offset, size, address, budget, window, pid)

    def retain(self, block: Block) -> bool:
        """Takes another reference, unless the block has gone."""
        with self._lock:
            if block.references:
                block.references += 1
            return block.references > 0

    def free(self, block: Block) -> None:
        """Gives up one reference."""
        with self._lock:
            block.references -= 1
            if block.references:
                return
        block.backing = None
        self._discard(block.offset, block.size)
        with self._lock:
            if block.budget:
                block.budget.charge(-block.size, block.pid)
            block.window.free.give_back(block.offset, block.size)
            block.window.blocks -= 1
            self._drop_if_unused(block.window)

    def contents(self, offset: int, length: int) -> Iterator[tuple[int, bytes]]:
        """The pages of a range that have been touched, by their offsets in that range."""
        at, end = offset, offset + length
        while at < end:
            hole = at
            with suppress(OSError):  # there is no more data
                at = os.lseek(self.descriptor, at, os.SEEK_DATA)
                hole = min(os.lseek(self.descriptor, at, os.SEEK_HOLE), end)
            if hole <= at:
                return
            for start in range(at, hole, _READ_BYTES):
                size = min(hole - start, _READ_BYTES)
                yield start - offset, os.pread(self.descriptor, size, start)
            at = hole

    def close(self) -> None:
        """To be called once every block is free."""
        self._fill(None)
        os.close(self.descriptor)

    def _discard(self, offset: int, size: int) -> None:
        if lib.vgpu_discard(self.descriptor, offset, size):
            raise failure(ffi.errno)

    def _place(self, size: int, may_reuse: bool) -> tuple[_Window, int]:
        """Takes an offset for a block, in a window that has room or else in a new one."""
        if size > _WINDOW_BYTES // 2:
            window = self._new_window(size, may_reuse)
        else:
            for window in self._shared if may_reuse else self._shared[-1:]:
                if (offset := window.free.take(size, may_reuse)) is not None:
                    return window, offset
            window = self._new_window(_WINDOW_BYTES, may_reuse)
            self._shared.append(window)
            self._fill(window)
        window.free.take(size, may_reuse)
        return window, window.offset

    def _new_window(self, size: int, may_reuse: bool) -> _Window:
        offset = self._free.take(size, may_reuse)
        if offset is None:
            raise failure(errno.ENOMEM)
        try:
            if offset + size > self._end:
                os.ftruncate(self.descriptor, offset + size)
                self._end = offset + size
            return _Window(offset, size, self._map(offset, size), FreeRanges(offset, size))
        except OSError as error:
            self._free.give_back(offset, size)
            if cause := limit_behind(error):
                reached = LimitReached(f"the GPUs' memory is a mapped file, and {cause}")
                self.on_limit(reached)
                raise reached from error
            raise

    def _map(self, offset: int, size: int) -> int:
        address = _host.reserve(size)
        try:
            _host.map(address, size, self.descriptor, offset)
        except OSError:
            _host.release(address, size)
            raise
        return address

    def _fill(self, window: _Window | None) -> None:
        earlier, self._filling = self._filling, window
        if earlier:
            self._drop_if_unused(earlier)

    def _drop_if_unused(self, window: _Window) -> None:
        if not window.blocks and window is not self._filling:
            _host.release(window.address, window.size)
            self._free.give_back(window.offset, window.size)
            if window in self._shared:
                self._shared.remove(window)
