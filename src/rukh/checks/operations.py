"""Follows a process's queues: numbers its launches and copies, and finds the copies' races.

Kernels leave their accesses in a history (`native/history.h`), which their own check reads. A copy
or a fill is only its ranges, and is held against the history and against other ranges.
"""

import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, NamedTuple

from rukh.checks._native import ffi, lib
from rukh.checks.backtrace import Backtrace
from rukh.checks.evidence import Evidence, Kind, Memory, Side, Verb
from rukh.checks.observer import is_fill_or_copy
from rukh.checks.ordering import Clock, Ordering, has
from rukh.checks.shadow_map import ShadowMap
from rukh.engine.pointers import address_of, owned
from rukh.vgpu import FollowedQueue, KernelSymbol, Rows
from rukh.vgpu.resources.process_device import ProcessDevice

_MOST_KEPT = 1 << 16  # operations, to name the other side of a race
_MOST_TRANSFERS = 256  # that have ended, and that the host has not waited for
_MOST_CONFLICTS = 16  # instructions, for one range
_MOST_BACKTRACES = 1 << 16  # that wait for their packets
_MOST_FLAG_BYTES = 8
_NUMBERS = 1 << 32  # C's wrap round


class _Range(NamedTuple):
    rows: Rows
    verb: Verb


@dataclass(eq=False)
class Operation:
    number: int
    device: ProcessDevice
    backtrace: Backtrace | None
    what: str = "launch"  # or "copy", or "fill"
    kernel: KernelSymbol | None = None  # the copy engine has none
    kernel_object: int = 0
    descriptor: bytes = b""  # if it is not in memory there
    groups: Sequence[int] = ()  # along each axis
    ranges: list[_Range] = field(default_factory=list)

    def absolute(self, side: Side) -> Side:
        """One of its accesses, from how the history has it."""
        (number, _, _), (x, y, _) = side.group, self.groups
        group = number % x, number // x % y, number // x // y
        return replace(side, pc=(self.kernel_object + side.pc) % (1 << 64), group=group)


class _Running(NamedTuple):
    operation: Operation
    before: Clock
    label: Any  # its `rukh_launch`


def _native_clock(clock: Clock, latest: int) -> list[int]:
    ancient = latest - _NUMBERS // 4
    numbers = [max(ancient, 0) % _NUMBERS] * lib.RUKH_TIMELINES
    for timeline, number in clock.items():
        numbers[timeline] = max(number, ancient) % _NUMBERS
    return numbers


class Operations:
    """A `rukh.vgpu.Follower`. Any thread may use it."""

    def __init__(
        self,
        lock: threading.RLock,
        finds_races: bool,
        collect: Callable[[ProcessDevice], None],
        found: Callable[[Evidence, Operation, Operation], None],
    ) -> None:
        """`collect` is called when a launch ends. `found` takes a race that a copy or fill has."""
        self._lock, self._finds_races = lock, finds_races
        self._collect, self._found = collect, found
        self._order = Ordering()
        self._history = owned(lib.rukh_history_new(), lib.rukh_history_free)
        self._by_number: dict[int, Operation] = {}  # as C has it
        self._running: dict[FollowedQueue, _Running] = {}
        self._launched: Clock = {}  # the last of each timeline to have left marks in the history
        self._unmarked: Clock = {}  # the last that may have set a flag, and left no mark
        self._transfers = deque[Operation](maxlen=_MOST_TRANSFERS)
        self._unmapped: list[tuple[int, int]] = []  # whose history is yet to be freed
        self._submissions: dict[int, deque[tuple[int, Backtrace]]] = {}  # by the queue's address
        self._copies: dict[int, Backtrace] = {}  # by their targets

    def numbered(self, number: int) -> Operation | None:
        return self._by_number.get(number)

    # What the host says.

    def submitting(self, queue_address: int, index: int, backtrace: Backtrace) -> None:
        """It is about to announce a queue's packets, up to that one."""
        with self._lock:
            waiting = self._submissions.setdefault(queue_address, deque(maxlen=_MOST_BACKTRACES))
            waiting.append((index, backtrace))

    def copying(self, target: int, backtrace: Backtrace) -> None:
        with self._lock:
            self._copies[target] = backtrace
            if len(self._copies) > _MOST_BACKTRACES:
                del self._copies[next(iter(self._copies))]

    def submitted(self) -> None:
        """It has just announced packets or a copy, which their queue may be slow to begin."""
        with self._lock:
            self._heed_flags()
            self._order.note_backlogs()

    def unmapping(self, address: int, size: int) -> None:
        with self._lock:
            self._unmapped.append((address, address + size))
            self._free_unused_history()

    # What the queues do.

    def opens(self, queue: FollowedQueue) -> None:
        with self._lock:
            self._order.add(queue)

    def closes(self, queue: FollowedQueue) -> None:
        with self._lock:
            self.launched(queue)
            self._order.remove(queue)
            self._submissions.pop(queue.address, None)

    def begins(self, queue: FollowedQueue, position: int, is_in_order: bool) -> None:
        with self._lock:
            self._heed_flags()
            self._order.begins(queue, position, is_in_order)
            waiting = self._submissions.get(queue.address)
            while waiting and waiting[0][0] < position:
                waiting.popleft()

    def awaited(self, queue: FollowedQueue, address: int) -> None:
        with self._lock:
            self._heed_flags()
            self._order.awaited(queue, address)

    def signals(self, queue: FollowedQueue, address: int) -> None:
        with self._lock:
            self._heed_flags()
            self._order.signals(queue, address)

    def loses_track(self, queue: FollowedQueue) -> None:
        with self._lock:
            self._order.follows_all(queue)
            self._order.tells_host(queue)

    def launches(
        self, queue: FollowedQueue, dispatch: Any, kernel_object: int, descriptor: bytes = b""
    ) -> int:
        groups = [
            -(-items // size) for items, size in zip(dispatch.grid, dispatch.group, strict=True)
        ]
        with self._lock:
            waiting, shadow = self._submissions.get(queue.address), queue.device.space.observer
            assert isinstance(shadow, ShadowMap)
            running = self._running[queue] = self._begin(queue, waiting[0][1] if waiting else None)
            launch = running.operation
            launch.kernel_object, launch.descriptor = kernel_object, descriptor
            launch.groups = groups
            launch.kernel = shadow.symbols[kernel_object]
            if is_fill_or_copy(launch.kernel.name):
                launch.what = "fill" if "fill" in launch.kernel.name else "copy"
                if max(groups) == 1:
                    self._may_set_a_flag(launch)
            elif kernel_object not in shadow.unchecked:
                self._launched[launch.number % lib.RUKH_TIMELINES] = launch.number
            else:
                self._may_set_a_flag(launch)
            return address_of(running.label)

    def launched(self, queue: FollowedQueue) -> None:
        with self._lock:
            if queue not in self._running:
                return
            self._heed_flags()
            running = self._running.pop(queue)
            for span, verb in (
                (running.label.read, Verb.READS),
                (running.label.written, Verb.WRITES),
            ):
                if span.bytes and span.bytes == span.end - span.start:  # or it has gaps
                    running.operation.ranges.append(_Range(Rows(span.start, span.bytes), verb))
            self._collect(queue.device)
            if running.label.has_listened:
                self._order.follows_all(queue)
            else:
                self._judge(running)
            self._free_unused_history()

    def transfers(self, queue: FollowedQueue, source: Rows | None, target: Rows) -> None:
        with self._lock:
            running = self._begin(queue, self._copies.pop(target.start, None))
            transfer = running.operation
            transfer.what = "fill" if source is None else "copy"
            if source is not None:
                transfer.ranges.append(_Range(source, Verb.READS))
            transfer.ranges.append(_Range(target, Verb.WRITES))
            if target.size <= _MOST_FLAG_BYTES:
                self._may_set_a_flag(transfer)
            self._judge(running)

    def _may_set_a_flag(self, operation: Operation) -> None:
        self._unmarked[operation.number % lib.RUKH_TIMELINES] = operation.number
        for running in self._running.values():
            running.label.may_hear_unmarked = True

    def _begin(self, queue: FollowedQueue, backtrace: Backtrace | None) -> _Running:
        number, before, host = self._order.number(queue)
        while self._transfers and has(host, self._transfers[0].number):
            self._transfers.popleft()
        fields = {"history": self._history, "number": number % _NUMBERS}
        clocks = {
            "preceding": _native_clock(before, number),
            "retired": _native_clock(host, number),
        }
        label = ffi.new("rukh_launch *", fields | clocks)
        label.may_hear_unmarked = not all(has(before, each) for each in self._unmarked.values())
        lib.rukh_history_begin(label)
        operation = self._by_number[label.number] = Operation(number, queue.device, backtrace)
        if len(self._by_number) > _MOST_KEPT:
            del self._by_number[next(iter(self._by_number))]
        return _Running(operation, before, label)

    def _heed_flags(self) -> None:
        """A running kernel may have told the host something through memory. This must come first
        wherever what the host knows is used or noted."""
        for queue, running in self._running.items():
            if running.label.has_listened:
                self._order.follows_all(queue)
            if running.label.has_spoken:
                self._order.has_told_host(queue)

    def _free_unused_history(self) -> None:
        while self._unmapped and not self._running:
            lib.rukh_history_forget(self._history, *self._unmapped.pop())

    def _judge(self, ended: _Running) -> None:
        """Holds an operation against the transfers that ended before it, and a transfer against
        the launches that did."""
        operation, before, label = ended
        if not self._finds_races:
            return
        for transfer in self._transfers:
            if not has(before, transfer.number):
                for race in _races_of_ranges(operation, transfer):
                    self._found(race, operation, transfer)
                if operation.what == "launch":
                    self._search_history(transfer, label, only=label.number)
        if operation.ranges:
            self._transfers.append(operation)
            if not all(has(before, number) for number in self._launched.values()):
                self._search_history(operation, label, only=0)

    def _search_history(self, transfer: Operation, label: Any, only: int) -> None:
        found = ffi.new("rukh_finding[]", _MOST_CONFLICTS)
        running = [each.operation for each in self._running.values()]  # their turn will come
        for start, end, verb in _each_row(transfer):
            count = lib.rukh_history_conflicts(label, only, start, end, verb, found, len(found))
            for conflict in map(Evidence.of, found[0:count]):
                launch = self.numbered(conflict.other_launch)
                if launch and conflict.other and launch not in running:
                    here, other = launch.absolute(conflict.other), _whole(verb)
                    self._found(replace(conflict, here=here, other=other), launch, transfer)


def _whole(verb: Verb) -> Side:
    """The side of a copy or a fill, which is no instruction."""
    return Side(0, (0, 0, 0), 0, 0, verb)


def _each_row(transfer: Operation) -> Iterator[tuple[int, int, Verb]]:
    for rows, verb in transfer.ranges:
        for start in rows.starts():
            yield start, start + rows.width, verb


def _first_overlap(own: Rows, other: Rows) -> range | None:
    """The lowest bytes that a row of each has in common."""
    if own.end <= other.start or other.end <= own.start:
        return None
    others = sorted(other.starts())
    for start in sorted(own.starts()):
        index = bisect_right(others, start - other.width)  # the first row that ends after `start`
        if index < len(others) and others[index] < start + own.width:
            end = min(start + own.width, others[index] + other.width)
            return range(max(start, others[index]), end)
    return None


def _races_of_ranges(later: Operation, earlier: Operation) -> Iterator[Evidence]:
    for own, other in product(later.ranges, earlier.ranges):
        if Verb.WRITES in (own.verb, other.verb) and (both := _first_overlap(own.rows, other.rows)):
            here, there = _whole(own.verb), _whole(other.verb)
            kind = Kind.RACE_BETWEEN_LAUNCHES
            yield Evidence(
                kind, 0, here, there, Memory.GLOBAL, both.start, len(both), 0, 0, count=1
            )
