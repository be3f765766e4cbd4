"""The driver's events, on which threads sleep until a GPU interrupts."""

import threading
from collections.abc import Iterable, Mapping
from ctypes import Array
from dataclasses import dataclass

from rukh.hsa.agent import Pool
from rukh.hsa.memory import Memory
from rukh.hsa.status import Status, driver_call
from rukh.kfd import Client, abi


@dataclass(eq=False)
class Event:
    """One of the driver's events."""

    id: int
    mailbox: int  # where a GPU writes before it interrupts
    age: int  # the latest that any wait was told; zero unless it is a signal event


class Events:
    """All reset themselves, and last until the driver is closed: signals borrow and return them."""

    def __init__(self, client: Client, memory: Memory, pool: Pool) -> None:
        self._client = client
        self._page = memory.allocate(pool, abi.EVENT_PAGE_BYTES)
        self._lock = threading.Lock()
        self._spare: list[Event] = []
        self._exhausted = False
        with driver_call("create an event", Status.OUT_OF_RESOURCES):
            # The first call hands the driver the page of mailboxes.
            self.queue_event = self._create(abi.KFD_IOC_EVENT_SIGNAL, self._page.handle)
            self.fault_event = self._create(abi.KFD_IOC_EVENT_MEMORY)
            self.reset_event = self._create(abi.KFD_IOC_EVENT_HW_EXCEPTION)

    def _create(self, kind: int, page_handle: int = 0) -> Event:
        request = abi.kfd_ioctl_create_event_args(
            event_page_offset=page_handle, event_type=kind, auto_reset=1
        )
        self._client.ioctl(abi.AMDKFD_IOC_CREATE_EVENT, request)
        mailbox = self._page.address + 8 * request.event_slot_index
        age = abi.FIRST_EVENT_AGE if kind == abi.KFD_IOC_EVENT_SIGNAL else 0
        return Event(request.event_id, mailbox, age)

    def borrow(self) -> Event | None:
        """None once the driver, which has only a few thousand, will give no more."""
        with self._lock:
            if self._spare:
                return self._spare.pop()
            if not self._exhausted:
                try:
                    return self._create(abi.KFD_IOC_EVENT_SIGNAL)
                except OSError:
                    self._exhausted = True
            return None

    def give_back(self, event: Event) -> None:
        with self._lock:
            self._spare.append(event)

    def set(self, event: Event) -> None:
        self._client.ioctl(abi.AMDKFD_IOC_SET_EVENT, abi.kfd_ioctl_set_event_args(event.id))

    def wait(self, ages: Mapping[Event, int], milliseconds: int) -> Array[abi.kfd_event_data]:
        """Sleeps until any of the events is set, and gives each one's record.

        `ages` comes from `ages_of`, before the caller last looked at what the events stand for.
        A set since then ends the wait at once, even if another waiter has reset the event. A driver
        before 1.14 ignores ages.
        """
        records = (abi.kfd_event_data * len(ages))()
        for record, (event, age) in zip(records, ages.items(), strict=True):
            record.event_id, record.signal_event_data.last_event_age = event.id, age
        request = abi.kfd_ioctl_wait_events_args(num_events=len(ages), timeout=milliseconds)
        with driver_call("wait for an event"):
            self._client.ioctl(abi.AMDKFD_IOC_WAIT_EVENTS, request, events_ptr=records)
        for record, event in zip(records, ages, strict=True):
            if event.age:
                event.age = max(event.age, record.signal_event_data.last_event_age)
        return records


def ages_of(events: Iterable[Event]) -> dict[Event, int]:
    """The events with their ages as they are known now, for `Events.wait`."""
    return {event: event.age for event in events}
