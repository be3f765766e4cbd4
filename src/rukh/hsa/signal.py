"""Signals: 64-bit values that the host and the GPUs update and wait on."""

import math
import operator
import threading
import time
from collections.abc import Callable
from enum import IntEnum

from rukh.hsa.agent import Pool
from rukh.hsa.events import Event, Events
from rukh.hsa.memory import Allocation, Memory
from rukh.hsa.status import HsaError, Status
from rukh.kfd import Client, aql

SLOT_BYTES = 128
FIRST_BLOCK_SLOTS = 16384
FALLBACK_BLOCK_SLOTS = 32

_VALUE = aql.amd_signal_t.value.offset
_SPIN_NANOSECONDS = 200_000
# Of several waiters on one event, one can miss it while another resets it; so none sleeps for long.
_LONGEST_SLEEP_SECONDS = 0.05
_POLL_SECONDS = 0.001


class Condition(IntEnum):
    EQ = aql.HSA_SIGNAL_CONDITION_EQ
    NE = aql.HSA_SIGNAL_CONDITION_NE
    LT = aql.HSA_SIGNAL_CONDITION_LT
    GTE = aql.HSA_SIGNAL_CONDITION_GTE


_TESTS: dict[Condition, Callable[[int, int], bool]] = {
    Condition.EQ: operator.eq,
    Condition.NE: operator.ne,
    Condition.LT: operator.lt,
    Condition.GTE: operator.ge,
}


def _signed(word: int) -> int:
    return word - (word >> 63 << 64)


class Signal:
    def __init__(
        self, client: Client, handle: int, events: Events | None, event: Event | None
    ) -> None:
        self.handle = handle  # the address of its `amd_signal_t`
        self.event = event
        self._client = client
        self._events = events
        self._value = handle + _VALUE

    def load(self) -> int:
        return _signed(self._client.load64(self._value))

    def store(self, value: int) -> None:
        self._client.store64(self._value, value)
        self.wake()

    def add(self, value: int) -> None:
        self._client.add64(self._value, value)
        self.wake()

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
            sleep = min(timeout - waited, _LONGEST_SLEEP_SECONDS)
            if waited * 1e9 < _SPIN_NANOSECONDS:
                self._client.spin_while(self._value, seen, _SPIN_NANOSECONDS)
            elif self._events and self.event:
                self._events.wait([self.event], math.ceil(sleep * 1000))
            else:
                time.sleep(min(sleep, _POLL_SECONDS))
        return True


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
        self._live: set[Signal] = set()

    def create(self, value: int, *, for_queue: bool = False) -> Signal:
        """A queue's own signal raises the event that all queues share."""
        with self._lock:
            handle = self._returned.pop() if self._returned else self._fresh_slot()
            event = None
            if self._events:
                event = self._events.queue_event if for_queue else self._events.borrow()
            signal = Signal(self._client, handle, self._events, event)
            self._live.add(signal)
        contents = aql.amd_signal_t(kind=aql.AMD_SIGNAL_KIND_USER, value=value)
        if event:
            contents.event_mailbox_ptr, contents.event_id = event.mailbox, event.id
        self._client.write(handle, bytes(contents))
        return signal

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
            if signal not in self._live:
                raise HsaError("the signal is already destroyed", Status.INVALID_SIGNAL)
            self._live.remove(signal)
            self._returned.append(signal.handle)
        if self._events and signal.event and signal.event != self._events.queue_event:
            self._events.give_back(signal.event)
