"""Signals: 64-bit values that the host and the GPUs update and wait on."""

import math
import operator
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from rukh.hsa.agent import GpuAgent, Pool
from rukh.hsa.events import Event, Events, ages_of
from rukh.hsa.memory import Allocation, Memory
from rukh.hsa.status import HsaError, Status
from rukh.kfd import Client, aql
from rukh.kfd.abi import PAGE_BYTES

SLOT_BYTES = 128
FIRST_BLOCK_SLOTS = 16384
FALLBACK_BLOCK_SLOTS = 32

# A slot holds these after its `amd_signal_t`. A copy engine stamps only multiples of 32.
COPY_START, COPY_END = 64, 96
SLEEPERS = 72  # how many threads sleep on its event: the C library wakes them only if any do
_SHARED_MARK = b"HSA IPC signal 1"  # follows the slot of one that has a page to itself

_VALUE = aql.amd_signal_t.value.offset
_SPIN_NANOSECONDS = 200_000
# A waiter wakes this often to see whether to give up, and for a set that a driver without event
# ages has let it miss.
_LONGEST_SLEEP_SECONDS = 0.02
_POLL_SECONDS = 0.001


class Condition(IntEnum):
    EQ = aql.HSA_SIGNAL_CONDITION_EQ
    NE = aql.HSA_SIGNAL_CONDITION_NE
    LT = aql.HSA_SIGNAL_CONDITION_LT
    GTE = aql.HSA_SIGNAL_CONDITION_GTE

    def holds(self, value: int, other: int) -> bool:
        return _TESTS[self](value, other)


_TESTS: dict[Condition, Callable[[int, int], bool]] = {
    Condition.EQ: operator.eq,
    Condition.NE: operator.ne,
    Condition.LT: operator.lt,
    Condition.GTE: operator.ge,
}


class Stamps(NamedTuple):
    """Where in a slot a copy leaves its times, and the GPU whose clock they are by, if any."""

    start: int
    end: int
    gpu: GpuAgent | None


@dataclass(eq=False)
class Signal:
    _client: Client
    handle: int  # the address of its `amd_signal_t`
    _events: Events | None
    event: Event | None
    stamps: Stamps | None = None  # of its last copy, if that was profiled
    page: Allocation | None = None  # its own, if other processes can have it
    # ROCr would give it no event: it has a value pointer, and can have no handler.
    is_busy: bool = False
    destroyed: bool = False
    listener: Callable[[], None] | None = None

    def __post_init__(self) -> None:
        self.value_address = self.handle + _VALUE
        self.polled = self.event is None  # whether it may change with no event to say so

    def load(self) -> int:
        word = self._client.load64(self.value_address)
        return word - (word >> 63 << 64)

    def store(self, value: int) -> None:
        self._client.store64(self.value_address, value)
        self.wake()

    def add(self, value: int) -> None:
        self._client.add64(self.value_address, value)
        self.wake()

    def listen(self, listener: Callable[[], None]) -> None:
        """Has the C library call back, in the caller's time, after each change that it makes."""
        self.listener = listener
        self._client.add64(self.handle + SLEEPERS, 1)

    def wake(self) -> None:
        """Makes its waiters look again."""
        if self._events and self.event:
            self._events.set(self.event)

    def wait(
        self,
        condition: Condition,
        value: int,
        timeout: float = math.inf,
        give_up: Callable[[], bool] = lambda: False,
    ) -> bool:
        """Whether the condition came true before `timeout` seconds passed or `give_up` held."""
        test, start = _TESTS[condition], time.monotonic()
        while not test(seen := self.load(), value):
            waited = time.monotonic() - start
            if waited >= timeout or give_up():
                return False
            if waited * 1e9 < _SPIN_NANOSECONDS:
                self._client.spin_while(self.value_address, seen, _SPIN_NANOSECONDS)
            else:
                _sleep(self._client, self._events, [(self, condition, value)], timeout - waited)
        return True


Wait = tuple[Signal, Condition, int]


def _sleep(client: Client, events: Events | None, waits: Sequence[Wait], seconds: float) -> None:
    signals = {signal for signal, _, _ in waits}
    raised = ages_of(signal.event for signal in signals if signal.event)
    polled = any(signal.polled for signal in signals)
    longest = _POLL_SECONDS if polled else _LONGEST_SLEEP_SECONDS
    for signal in signals:
        client.add64(signal.handle + SLEEPERS, 1)
    try:
        if any(condition.holds(signal.load(), value) for signal, condition, value in waits):
            return
        if events and raised:
            events.wait(raised, math.ceil(min(seconds, longest) * 1000))
        else:
            time.sleep(min(seconds, longest))
    finally:
        for signal in signals:
            client.add64(signal.handle + SLEEPERS, -1)


class Signals:
    """Hands out slots from blocks of host memory, each twice the size of the last."""

    def __init__(self, client: Client, memory: Memory, pool: Pool, events: Events | None) -> None:
        self._client = client
        self._memory = memory
        self._pool = pool
        self._events = events
        self._lock = threading.Lock()
        self.blocks: list[Allocation] = []
        self._fresh = iter(range(0))
        self._returned: list[int] = []
        self._live: dict[int, Signal] = {}
        self._references: Counter[Signal] = Counter()

    def create(self, value: int, *, for_queue: bool = False) -> Signal:
        """A queue's own signal raises the event that all queues share."""
        with self._lock:
            handle = self._returned.pop() if self._returned else self._fresh_slot()
            event = None
            if self._events:
                event = self._events.queue_event if for_queue else self._events.borrow()
            signal = Signal(self._client, handle, self._events, event)
            self._live[handle] = signal
            self._references[signal] = 1
        contents = aql.amd_signal_t(kind=aql.AMD_SIGNAL_KIND_USER, value=value)
        if event:
            contents.event_mailbox_ptr, contents.event_id = event.mailbox, event.id
        self._client.write(handle, bytes(contents))
        return signal

    def create_shared(self, value: int) -> Signal:
        """A signal for other processes too. It has no event, since they could not raise it."""
        page = self._memory.allocate(self._pool, PAGE_BYTES)
        contents = aql.amd_signal_t(kind=aql.AMD_SIGNAL_KIND_USER, value=value)
        self._client.write(page.address, bytes(contents).ljust(SLOT_BYTES, b"\0") + _SHARED_MARK)
        return self._on_page(page)

    def export(self, signal: Signal) -> bytes:
        """What another process gives to `attach`."""
        if signal.page is None:
            raise HsaError("the signal was not made to be shared", Status.INVALID_ARGUMENT)
        return self._memory.export(signal.page)

    def attach(self, exported: bytes, gpus: Sequence[GpuAgent]) -> Signal:
        page = self._memory.adopt(exported, gpus)
        mark = page.host_address and self._client.read(page.address + SLOT_BYTES, len(_SHARED_MARK))
        if mark != _SHARED_MARK:
            self._memory.free(page)
            raise HsaError("the handle is not a signal's", Status.INVALID_ARGUMENT)
        return self._on_page(page)

    def _on_page(self, page: Allocation) -> Signal:
        signal = Signal(self._client, page.address, None, None, page=page, is_busy=True)
        with self._lock:
            self._live[signal.handle], self._references[signal] = signal, 1
        return signal

    def find(self, handle: int) -> Signal:
        if signal := self._live.get(handle):
            return signal
        raise HsaError(f"there is no signal at {handle:#x}", Status.INVALID_SIGNAL)

    def sleep(self, waits: Sequence[Wait], seconds: float = math.inf) -> None:
        """Returns once any of the conditions holds, and may return sooner."""
        _sleep(self._client, self._events, waits, seconds)

    def _fresh_slot(self) -> int:
        if (handle := next(self._fresh, None)) is not None:
            return handle
        size = 2 * self.blocks[-1].size if self.blocks else FIRST_BLOCK_SLOTS * SLOT_BYTES
        try:
            block = self._memory.allocate(self._pool, size)
        except HsaError:
            block = self._memory.allocate(self._pool, FALLBACK_BLOCK_SLOTS * SLOT_BYTES)
        self.blocks.append(block)
        self._fresh = iter(range(block.address, block.address + block.size, SLOT_BYTES))
        return next(self._fresh)

    def destroy(self, signal: Signal) -> None:
        with self._lock:
            if self._live.get(signal.handle) is not signal:
                raise HsaError("the signal is already destroyed", Status.INVALID_SIGNAL)
            del self._live[signal.handle]
            signal.destroyed = True
        self.release(signal)

    def retain(self, signal: Signal) -> None:
        """Keeps its slot until `release`, even if it is destroyed."""
        with self._lock:
            self._references[signal] += 1

    def release(self, signal: Signal) -> None:
        with self._lock:
            self._references[signal] -= 1
            if self._references[signal]:
                return
            del self._references[signal]
            if signal.page:
                return self._memory.free(signal.page)
            if signal.listener:
                self._client.add64(signal.handle + SLEEPERS, -1)
            self._returned.append(signal.handle)
        if self._events and signal.event and signal.event != self._events.queue_event:
            self._events.give_back(signal.event)
