"""Cases, their results, and the seeded orders whose first cases are a sample."""

from collections import defaultdict, deque
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice
from math import inf

_MOST_SKIPPED = 10  # for each case of a sample


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    CRASHED = "crashed"
    HUNG = "hung"
    SKIPPED = "skipped"  # by the program, so the case does not count as run


@dataclass(frozen=True)
class Case:
    name: str  # what --case and known failures match
    key: str  # what the program calls it
    program: str = ""  # in a suite of several programs


@dataclass(frozen=True)
class Result:
    name: str
    status: Status
    seconds: float = 0.0
    output: str = ""

    @property
    def bad(self):
        return self.status not in (Status.PASSED, Status.SKIPPED)


def shuffled(items, random):
    items = list(items)
    random.shuffle(items)
    return items


def in_turn(streams, shares=None):
    """Merges iterables by taking from each in turn: one item, or as many as its share."""
    streams = [iter(stream) for stream in streams]
    waiting = deque(zip(streams, shares or [1] * len(streams), strict=True))
    while waiting:
        stream, share = waiting.popleft()
        if taken := list(islice(stream, share)):
            yield from taken
            waiting.append((stream, share))


def grouped(items, kind):
    groups = defaultdict(list)
    for item in items:
        groups[kind(item)].append(item)
    return list(groups.values())


def evenly(items, kind, random):
    """A random order that has one item of every kind before it has two of any."""
    return in_turn(shuffled(grouped(shuffled(items, random), kind), random))


def sample(cases, run, size, batch_size):
    """Yields the results of the first `size` cases, and of more in place of those skipped.

    `run(cases)` gives the results of some cases of one program. A size of None is every case.
    """
    cases = iter(cases)
    missing = size or inf
    skipped = 0
    count = missing
    while missing > 0 and (batch := list(islice(cases, min(count, batch_size)))):
        for group in grouped(batch, lambda case: case.program):
            for result in run(group):
                if result.status is Status.SKIPPED:
                    skipped += 1
                else:
                    missing -= 1
                yield result
        if size and skipped > _MOST_SKIPPED * size:
            return
        count = 2 * missing if skipped else missing  # each start of a program is dear
