"""The pages behind VRAM, GTT and doorbells: one sparse memfd for the whole machine.

Clients map the parts that they are given, and the devices have a mapping of their own. A page costs
nothing until it is touched. Offsets are never reused, so fresh memory is zero and a mapping that a
client keeps too long cannot reach another allocation.
"""

import errno
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from rukh.kfd.local import LocalMemory, failure
from rukh.vgpu._native import ffi, lib

# Small blocks share a window, since Linux allows a process only some 65,000 mappings.
_WINDOW_BYTES = 64 << 20
_READ_BYTES = 4 << 20

_host = LocalMemory()


class Budget:
    """How much of one kind of memory is left."""

    def __init__(self, size: int) -> None:
        self.available = size


@dataclass(eq=False)
class _Window:
    """A range of the memfd, mapped for the devices."""

    offset: int
    size: int
    address: int
    used: int = 0
    blocks: int = 0


@dataclass(eq=False)
class Block:
    offset: int  # in the memfd
    size: int
    host_address: int
    budget: Budget | None
    window: _Window
    references: int = 1
    backing: object = None  # what the engine keeps for it


class Arena:
    def __init__(self) -> None:
        self.descriptor = os.memfd_create("rukh-memory")
        self._lock = threading.Lock()
        self._end = 0
        self._filling: _Window | None = None

    def allocate(self, size: int, budget: Budget | None = None) -> Block:
        """Zeroed pages. `size` is a whole number of them."""
        with self._lock:
            if budget and size > budget.available:
                raise failure(errno.ENOMEM)
            window = self._window_for(size)
            block = Block(
                window.offset + window.used, size, window.address + window.used, budget, window
            )
            window.used += size
            window.blocks += 1
            if budget:
                budget.available -= size
            return block

    def retain(self, block: Block) -> bool:
        """Takes another reference, unless the block has gone."""
        with self._lock:
            block.references += block.references > 0
            return block.references > 0

    def free(self, block: Block) -> None:
        """Gives up one reference."""
        with self._lock:
            block.references -= 1
            if block.references:
                return
        block.backing = None
        if lib.vgpu_discard(self.descriptor, block.offset, block.size):
            raise failure(ffi.errno)
        with self._lock:
            if block.budget:
                block.budget.available += block.size
            block.window.blocks -= 1
            self._drop_if_unused(block.window)

    def contents(self, block: Block) -> Iterator[tuple[int, bytes]]:
        """The pages that have been touched, by their offsets in the block."""
        at, end = block.offset, block.offset + block.size
        while at < end:
            hole = at
            with suppress(OSError):  # there is no more data
                at = os.lseek(self.descriptor, at, os.SEEK_DATA)
                hole = min(os.lseek(self.descriptor, at, os.SEEK_HOLE), end)
            if hole <= at:
                return
            for start in range(at, hole, _READ_BYTES):
                size = min(hole - start, _READ_BYTES)
                yield start - block.offset, os.pread(self.descriptor, size, start)
            at = hole

    def close(self) -> None:
        """To be called once every block is free."""
        self._fill(None)
        os.close(self.descriptor)

    def _window_for(self, size: int) -> _Window:
        if size > _WINDOW_BYTES // 2:
            return self._new_window(size)
        window = self._filling
        if window is None or window.used + size > window.size:
            window = self._new_window(_WINDOW_BYTES)
            self._fill(window)
        return window

    def _new_window(self, size: int) -> _Window:
        os.ftruncate(self.descriptor, self._end + size)
        window = _Window(self._end, size, _host.reserve(size))
        try:
            _host.map(window.address, size, self.descriptor, window.offset)
        except OSError:
            _host.release(window.address, size)
            raise
        self._end += size
        return window

    def _fill(self, window: _Window | None) -> None:
        earlier, self._filling = self._filling, window
        if earlier:
            self._drop_if_unused(earlier)

    def _drop_if_unused(self, window: _Window) -> None:
        if not window.blocks and window is not self._filling:
            _host.release(window.address, window.size)
