"""Memory on the card, and what the card holds on to while kernels run."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from rukh.engine.cuda.driver import Card, CudaError


class Buffer:
    """It is freed some time after the last reference to it has gone."""

    def __init__(self, memory: "Memory", size: int) -> None:
        memory.tidy()
        self.size, self.pointer = size, memory.card.allocate(size)
        # The collector may run on any thread, under any lock; so this only leaves a note.
        weakref.finalize(self, memory.dropped.append, self.pointer).atexit = False


class _Lease:
    """A part of VRAM lasts as long as this does."""


class Memory:
    """Each part of VRAM has its buffer on the card, and host pages that are left untouched unless
    a kernel has to run on the CPU. Then all of it moves there, until one runs on the card again.
    """

    def __init__(self, card: Card) -> None:
        self.card = card
        self._vram: dict[int, Buffer] = {}  # by the host pages' address
        self.dropped: deque[int] = deque()
        self.when_idle: deque[Callable[[], None]] = deque()  # calls that would wait for kernels
        self._registered: dict[tuple[int, int], tuple[int, int]] = {}  # users and pointer, by range
        self._is_on_card = True
        self._users = self._kernels = 0
        self._changed = threading.Condition()

    def allocate(self, host_address: int, size: int) -> object:
        buffer, lease = Buffer(self, size), _Lease()
        with self._changed:
            self._vram[host_address] = buffer
        weakref.finalize(lease, self._release, host_address).atexit = False
        return lease

    def _release(self, host_address: int) -> None:
        """A running kernel may keep the buffer, but the pages are about to go."""
        with self._changed:
            del self._vram[host_address]

    def find_vram(self, host_address: int) -> tuple[Buffer, int] | None:
        """The buffer that stands for a host's address, and the card's pointer to that place."""
        with self._changed:
            for start, buffer in self._vram.items():
                if 0 <= host_address - start < buffer.size:
                    return buffer, buffer.pointer + host_address - start
        return None

    def tidy(self) -> None:
        with self._changed, suppress(CudaError):  # after an error of the card's, all calls fail
            while self.dropped:
                self.card.free(self.dropped.popleft())
            while self.when_idle and not self._kernels:
                self.when_idle.popleft()()

    def register(self, host_address: int, size: int) -> int:
        """The card's pointer to host pages. Null if it cannot have one, for now."""
        with self._changed:
            users, pointer = self._registered.get((host_address, size), (0, 0))
            if not users:
                self.tidy()
                try:
                    pointer = self.card.register(host_address, size)
                except CudaError:
                    return 0
            self._registered[host_address, size] = users + 1, pointer
            return pointer

    def unregister(self, host_address: int, size: int) -> None:
        with self._changed:
            users, pointer = self._registered.pop((host_address, size))
            if users > 1:
                self._registered[host_address, size] = users - 1, pointer
            else:
                self.when_idle.append(partial(self.card.unregister, host_address))
            self.tidy()

    @contextmanager
    def held(self, on_card: bool | None = None) -> Iterator[bool]:
        """Keeps VRAM on one side, and says whether that is the card. A kernel names its side, and
        for a copy either will do."""
        with self._changed:
            if on_card not in (None, self._is_on_card):
                self._changed.wait_for(lambda: self._is_on_card == on_card or not self._users)
                if self._is_on_card != on_card:
                    self._move(bool(on_card))
            self._users += 1
            self._kernels += bool(on_card)
        try:
            yield self._is_on_card
        finally:
            with self._changed:
                self._users -= 1
                self._kernels -= bool(on_card)
                self._changed.notify_all()

    def _move(self, to_card: bool) -> None:
        for host_address, buffer in list(self._vram.items()):
            if to_card:
                self.card.from_host(buffer.pointer, host_address, buffer.size)
            else:
                self.card.to_host(host_address, buffer.pointer, buffer.size)
        self._is_on_card = to_card
