"""Memory on the card, and the moves of VRAM between the card and the host."""

import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from rukh.engine.cuda.contexts import Contexts
from rukh.engine.cuda.driver import CudaError
from rukh.engine.cuda.executor import Executor
from rukh.limits import host_memory_bytes
from rukh.memory.ranges import RangeMap

_BYTES_MOVED_A_SECOND, _SECONDS_FOR_A_BUFFER = 4e9, 30e-6


@dataclass(slots=True)
class _Life:
    """A launch can reach a buffer only if it was made within these nanoseconds."""

    pointer: int
    began: int
    ended: int = 0


def _drop(life: _Life, dropped: deque[_Life]) -> None:
    """The collector may run on any thread, under any lock; so this only leaves a note."""
    life.ended = time.monotonic_ns()
    dropped.append(life)


def _without(whole: range, holes: list[range]) -> Iterator[range]:
    start = whole.start
    for hole in sorted(holes, key=lambda each: each.start):
        yield range(start, min(hole.start, whole.stop))
        start = max(start, hole.stop)
    yield range(start, whole.stop)


class Buffer:
    """It is freed some time after the last reference, and the last kernel that knows of it."""

    def __init__(self, memory: "Memory", size: int) -> None:
        memory.tidy()
        self.size, self.pointer = size, memory.card.allocate(size)
        self._life = _Life(self.pointer, time.monotonic_ns())
        weakref.finalize(self, _drop, self._life, memory.dropped).atexit = False

    def show_to_older_kernels(self) -> None:
        self._life.began = 0


class _Lease:
    """A part of VRAM lasts as long as this does."""


class Memory:
    """Each part of VRAM has its buffer on the card, and host pages that are left untouched unless
    a kernel has to run on the CPU. Then all of it moves there, until one runs on the card again.
    """

    def __init__(self, contexts: Contexts, executor: Executor) -> None:
        self.card, self._contexts, self._executor = contexts.card, contexts, executor
        self._vram = RangeMap[tuple[int, Buffer]]()  # with the host pages' address, and by that
        self._vram_bytes = 0
        self.dropped: deque[_Life] = deque()
        self._registered: dict[tuple[int, int], tuple[int, int]] = {}  # users and pointer, by range
        self.is_on_card = True
        self._kept: list[range] = []  # of the host's pages, which hold more than the card's do
        self._users = 0  # copies and kernels, other than those that C launches
        self._is_move_due = False  # once the users have gone
        self._turn = threading.Lock()  # held by a kernel while it waits for VRAM to move
        self._changed = threading.Condition()

    def allocate(self, host_address: int, size: int) -> object:
        buffer, lease = Buffer(self, size), _Lease()
        with self._changed:
            self._vram.add(host_address, size, (host_address, buffer))
            self._vram_bytes += size
        weakref.finalize(lease, self._release, host_address).atexit = False
        return lease

    def _release(self, host_address: int) -> None:
        """A running kernel may keep the buffer, but the pages are about to go."""
        with self._changed:
            self._vram_bytes -= self._vram.remove(host_address)[1].size

    def find_vram(self, host_address: int) -> tuple[Buffer, int] | None:
        """The buffer that stands for a host's address, and the card's pointer to that place."""
        with self._changed:
            found = self._vram.find(host_address)
        return found and (found[1], found[1].pointer + host_address - found[0])

    def tidy(self) -> None:
        with self._changed, suppress(CudaError):  # after an error of the card's, all calls fail
            for life in [self.dropped.popleft() for _ in range(len(self.dropped))]:
                if self._executor.has_launch(life.began, life.ended):
                    self.dropped.append(life)
                else:
                    self.card.free(life.pointer)
        self._contexts.tidy()

    def register(self, host_address: int, size: int) -> int:
        """The card's pointer to host pages. Null if it cannot have one, for now."""
        with self._changed:
            users, pointer = self._registered.get((host_address, size), (0, 0))
            if not users:
                self._contexts.tidy()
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
                self._contexts.when_idle.append(partial(self.card.unregister, host_address))
            self.tidy()

    @property
    def moving_seconds(self) -> float:
        """About how long it takes to move VRAM to the other side and back."""
        one_way = self._vram_bytes / _BYTES_MOVED_A_SECOND + len(self._vram) * _SECONDS_FOR_A_BUFFER
        return 2 * one_way

    def fits_on_host(self) -> bool:
        """Whether VRAM is on the host, or would take at most a quarter of the host's memory."""
        return not self.is_on_card or 4 * self._vram_bytes <= host_memory_bytes()

    @property
    def has_one_user(self) -> bool:
        return self._users == 1

    @contextmanager
    def held(self) -> Iterator[bool]:
        """Keeps VRAM where it is, for a copy. Gives whether that is the card."""
        with self._changed:
            self._users += 1
        try:
            yield self.is_on_card
        finally:
            with self._changed:
                self._users -= 1
                self._changed.notify_all()

    def give_way(self) -> None:
        """Waits for a move from the card that is due. Copies that overlap would put it off."""
        with self._changed:
            self._changed.wait_for(lambda: not (self._is_move_due and self.is_on_card))

    @contextmanager
    def held_for_kernel(self, on_card: bool, patience: float) -> Iterator[bool]:
        """Keeps VRAM on one side. False if the other side's kernels did not end in time."""
        with ExitStack() as holding:
            with self._turn:
                may_move = on_card or not self.is_on_card or self._executor.gate.close(patience)
                with self._changed:
                    try:
                        moves = self._is_move_due = may_move and self.is_on_card != on_card
                        if moves and self._changed.wait_for(lambda: not self._users, patience):
                            self._move(on_card)
                    finally:
                        self._is_move_due = False
                        self._changed.notify_all()
                        if self.is_on_card:
                            self._executor.gate.open()
                    if is_there := self.is_on_card == on_card:
                        holding.enter_context(self.held())
            yield is_there

    @contextmanager
    def kept_on_host(self, addresses: list[range]) -> Iterator[None]:
        """Meanwhile a move from the card leaves those of the host's bytes as they are."""
        with self._changed:
            self._kept += addresses
        try:
            yield
        finally:
            with self._changed:
                for each in addresses:
                    self._kept.remove(each)

    def _move(self, to_card: bool) -> None:
        for host_address, buffer in list(self._vram):
            if to_card:
                self.card.from_host(buffer.pointer, host_address, buffer.size)
            else:
                for part in _without(range(host_address, host_address + buffer.size), self._kept):
                    pointer = buffer.pointer + part.start - host_address
                    self.card.to_host(part.start, pointer, len(part))
        self.is_on_card = to_card
