"""Which of a process's launches and copies come before which: a vector clock for each queue.

A packet follows those before it in its queue if its barrier bit is set, those whose signals its
queue has waited for, and those that the host knew to be over when it was submitted.

The host is taken to know as soon as a signal says so, unless the preloaded library watches that
signal (`kfd/native/sightings.h`). Then it knows once it has looked. Its threads count as one.
"""

import itertools
import struct
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from rukh.checks._native import lib
from rukh.engine import AddressSpace
from rukh.kfd import aql
from rukh.vgpu import FollowedQueue

Clock = dict[int, int]  # for each timeline, the number of its last operation that is over

_SIGNAL = struct.Struct("<16xQ32xII")  # its mailbox, whether it is watched, and whether it was seen
_VALUE, _SEEN = aql.amd_signal_t.value.offset, _SIGNAL.size - 4
_MOST_UNSEEN = 256  # signals; the host is taken to know of older ones
_MOST_PUBLISHED = 4096


def join(clock: Clock, other: Clock) -> None:
    for timeline, number in other.items():
        if clock.get(timeline, 0) < number:
            clock[timeline] = number


def has(clock: Clock, number: int) -> bool:
    return number <= clock.get(number % lib.RUKH_TIMELINES, 0)


@dataclass
class _Queue:
    timeline: int
    before: Clock = field(default_factory=dict)  # what its next operation comes after
    latest: int = 0  # the number of its last
    host: Clock = field(default_factory=dict)  # as it was when the current packet was submitted
    # What the host knew while it submitted the packets up to each position.
    backlog: deque[tuple[int, Clock]] = field(default_factory=deque)

    def with_its_own(self) -> Clock:
        return self.before | {self.timeline: max(self.latest, self.before.get(self.timeline, 0))}


class _Unseen(NamedTuple):
    space: AddressSpace
    clock: Clock


class Ordering:
    """It is for one thread at a time. A signal goes by the address of its value."""

    def __init__(self) -> None:
        self._begun: Clock = {}  # the last operation of each timeline to have begun
        self._queues: dict[FollowedQueue, _Queue] = {}
        self._timelines, self._serials = itertools.count(), itertools.count(1)
        self._host: Clock = {}
        self._published: dict[int, Clock] = {}  # what each signal stands for
        self._unseen: dict[int, _Unseen] = {}  # those of them that the host has yet to look at
        self._mailboxes: set[int] = set()  # of watched signals; the copy engine writes those too

    def add(self, queue: FollowedQueue) -> None:
        self._queues[queue] = _Queue(next(self._timelines) % lib.RUKH_TIMELINES)

    def remove(self, queue: FollowedQueue) -> None:
        if queue in self._queues:  # it may have failed to start
            self.tells_host(queue)
            del self._queues[queue]

    def begins(self, queue: FollowedQueue, position: int, is_in_order: bool) -> None:
        own = self._queues[queue]
        while own.backlog and own.backlog[0][0] <= position:
            own.backlog.popleft()
        own.host = own.backlog[0][1] if own.backlog else self._known_to_host()
        if is_in_order:
            own.before = own.with_its_own()
        join(own.before, own.host)

    def number(self, queue: FollowedQueue) -> tuple[int, Clock, Clock]:
        """For an operation that begins: its number, what it comes after, and what the host knew."""
        own = self._queues[queue]
        own.latest = self._begun[own.timeline] = (
            next(self._serials) * lib.RUKH_TIMELINES + own.timeline
        )
        return own.latest, dict(own.before), own.host

    def awaited(self, queue: FollowedQueue, address: int) -> None:
        """The host may be who changed the word."""
        before = self._queues[queue].before
        join(before, self._published.get(address & ~7, {}))
        join(before, self._known_to_host())

    def follows_all(self, queue: FollowedQueue) -> None:
        """It has been ordered by something that cannot be followed."""
        join(self._queues[queue].before, self._begun)

    def tells_host(self, queue: FollowedQueue) -> None:
        """All that the queue has done may be known to the host from now on."""
        self.note_backlogs()
        self.has_told_host(queue)

    def has_told_host(self, queue: FollowedQueue) -> None:
        """The same since some earlier time, so packets that are waiting may come after it too."""
        join(self._host, self._queues[queue].with_its_own())

    def signals(self, queue: FollowedQueue, address: int) -> None:
        """It is about to change a signal's value, or some other word that may be awaited."""
        address, space = address & ~7, queue.device.space
        if address in self._mailboxes:
            return
        mailbox, is_watched, _ = _read_signal(space, address)
        if not is_watched:
            self.tells_host(queue)
            return
        self._mailboxes.add(mailbox)
        self.note_backlogs()
        if earlier := self._unseen.pop(address, None):  # it is used again only once that was known
            join(self._host, earlier.clock)
        space.write(address - _VALUE + _SEEN, bytes(4))
        self._published.pop(address, None)
        clock = self._published[address] = self._queues[queue].with_its_own()
        self._unseen[address] = _Unseen(space, clock)
        if len(self._unseen) > _MOST_UNSEEN:
            join(self._host, self._unseen.pop(next(iter(self._unseen))).clock)
        if len(self._published) > _MOST_PUBLISHED:
            del self._published[next(iter(self._published))]

    def note_backlogs(self) -> None:
        """Packets that are waiting now owe nothing to what the host is about to learn."""
        ends = [(own, queue.submitted()) for queue, own in self._queues.items()]
        host = self._known_to_host()
        for own, end in ends:
            if own.backlog and own.backlog[-1][1] == host:
                own.backlog.pop()
            if not own.backlog or own.backlog[-1][0] < end:
                own.backlog.append((end, host))

    def _known_to_host(self) -> Clock:
        for address, (space, clock) in reversed(list(self._unseen.items())):
            if not all(has(self._host, number) for number in clock.values()):
                _, is_watched, was_seen = _read_signal(space, address)
                if is_watched and not was_seen:
                    continue
                join(self._host, clock)
            del self._unseen[address]
        return dict(self._host)


def _read_signal(space: AddressSpace, address: int) -> tuple[int, bool, bool]:
    data = space.read_some(address - _VALUE, _SIGNAL.size).ljust(_SIGNAL.size, b"\0")
    mailbox, mark, was_seen = _SIGNAL.unpack(data)
    return mailbox, mark == lib.KFD_SIGNAL_IS_WATCHED, bool(was_seen)
