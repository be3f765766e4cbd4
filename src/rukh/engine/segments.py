"""Tier 2: compiles hot segments, each of which then stands in for its first record's handler.

A segment is a run of instructions that is entered at its top, whose vector instructions all see one
value of exec, and within which a wave need not pause for the others (`lower/lockstep.py`).
"""

import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

from rukh.engine._native import lib
from rukh.engine.handlers import Handlers, Segment
from rukh.engine.jit import Library
from rukh.engine.listing import Key, Step
from rukh.engine.liveness import EXEC_SLOTS, dead_after
from rukh.engine.lower.functions import SYMBOL
from rukh.engine.lower.patterns import Pattern
from rukh.engine.program import Program, Stretch, pointer, replace_plain
from rukh.engine.versions import Survey, versions_for
from rukh.engine.wholes import Wholes
from rukh.isa.catalog import Flow

# LLVM's time grows faster than the code, and nothing can interrupt it. An access weighs more.
_HEAVIEST, _ACCESS_WEIGHT = 200, 4
_LOOK_AHEAD, _LOOK_AHEAD_PER_STEP = 200, 8
_FEW = 32  # guesses are kept if no more than one wave in so many proves them wrong
_MOST_GUESSES = 4  # times that a segment is compiled with any
_UNPROFILED = (Pattern.CONSECUTIVE | Pattern.UNIFORM) * 0x1111


def _ends_block(step: Step) -> bool:
    return step.bound is None or step.bound.flow is not Flow.NEXT


def _uses_exec(steps: list[Step]) -> bool:
    return any(step.usage and step.usage.uses_exec for step in steps)


@dataclass(eq=False)
class _Site:
    """A segment that has proved hot."""

    steps: list[Step]
    records: Any
    survey: Survey
    latest: Segment | None = None
    guesses_left: int = _MOST_GUESSES
    is_queued: bool = False

    @property
    def profile(self) -> list[Any]:
        return [self.records[n] for n in range(len(self.steps))]


class Compiler:
    """`plan` is quick, and for one thread at a time. `catch_up` does the work."""

    def __init__(
        self, program: Program, handlers: Handlers, wholes: Wholes, profiled: bool
    ) -> None:
        self._program, self._handlers, self._profiled = program, handlers, profiled
        self._wholes = wholes
        self._compiled: dict[Segment, Library] = {}  # replaced ones too: a wave may be in one
        self._sites: dict[tuple[Key, int], _Site] = {}  # by first instruction and length
        self._queue = deque[_Site]()
        self._compiling = threading.Lock()
        self._surveying = pointer(handlers.support["survey"])

    def plan(self, key: Key, wave: Any) -> None:
        """Takes the segment that holds the instruction one step nearer to being compiled."""
        stretch, index = self._program.places[key]
        self._end_survey(stretch.records + index)  # a new branch may have moved its segment's start
        start = self._block_start(stretch, index) if self._profiled else index
        span = next(span for span in self._spans(stretch, start) if index in span)
        steps, records = stretch.steps[span.start : span.stop], stretch.records + span.start
        if not self._profiled:  # the wave is at the first, and will run them all
            for step in steps:
                self._program.note_reached(step)
        if steps[0].usage is None:
            records.handler = pointer(self._handlers.support["illegal"])
        elif steps[0].bound and steps[0].usage.multiplies:
            # It is long to compile and gains little from constants, so its handler stays.
            records.place = 1
            records.handler = pointer(self._handlers.for_instruction(steps[0].bound))
        elif not self._profiled:
            site = self._site(steps, records)
            lib.rukh_survey_add(site.survey.native, wave)
            self._choose(site)
            self._install(site)
        elif not (site := self._site(steps, records)).is_queued and self._is_surveyed(site):
            self._choose(site)
            site.is_queued = True
            self._queue.append(site)

    def catch_up(self) -> None:
        """Compiles what is planned, unless another thread is at it: then threaded code goes on."""
        while self._queue and self._compiling.acquire(blocking=False):
            try:
                if self._queue:
                    self._install(self._queue.popleft())
            finally:
                self._compiling.release()

    def _site(self, steps: list[Step], records: Any) -> _Site:
        if (name := (steps[0].key, len(steps))) not in self._sites:
            reads = reduce(or_, (step.usage.reads for step in steps if step.usage))
            survey = Survey(self._program.listing.wave_size, reads)
            self._sites[name] = _Site(steps, records, survey)
        return self._sites[name]

    def _is_surveyed(self, site: _Site) -> bool:
        """The survey stands before threaded code, so it meets the waves that need it."""
        first, native = site.records, site.survey.native
        if native.taken == lib.RUKH_SURVEYED or not _uses_exec(site.steps):
            self._end_survey(first)
            return True
        if first.plain != self._surveying and not self._is_served(site):
            native.plain, native.when_full = first.plain, pointer(self._handlers.support["hot"])
            first.survey = native
            lib.rukh_fence()
            replace_plain(first, self._surveying)
        return False

    def _end_survey(self, record: Any) -> None:
        if record.plain == self._surveying and record.survey.taken == lib.RUKH_SURVEYED:
            replace_plain(record, record.survey.plain)

    @staticmethod
    def _is_served(site: _Site) -> bool:
        """Whether it is compiled, and so few waves fall back that it had best stay as it is."""
        first, *others = profile = site.profile
        if first.place != 1 or sum(record.heat for record in others) * _FEW > first.heat:
            return False
        for record in profile:
            record.heat = 0
        return True

    def _choose(self, site: _Site) -> None:
        steps, last = site.steps, site.latest
        written = reduce(or_, (step.usage.writes for step in steps if step.usage))
        budget = _LOOK_AHEAD + _LOOK_AHEAD_PER_STEP * len(steps)
        segment = Segment(
            tuple(step.bound for step in steps if step.bound),
            tuple(record.patterns if self._profiled else _UNPROFILED for record in site.profile),
            dead_after(self._program.listing, steps[-1], written, budget),
        )
        if _uses_exec(steps):
            site.survey.collect()
            site.guesses_left -= 1
            versions = versions_for(segment, site.survey, site.guesses_left >= 0)
            if segment._replace(versions=versions) == last:  # so a guess that looks right fails
                site.guesses_left, versions = 0, versions_for(segment, site.survey, False)
            segment = segment._replace(versions=versions)
        site.latest = segment

    def _install(self, site: _Site) -> None:
        segment = site.latest
        assert segment is not None
        if segment not in self._compiled:
            self._compiled[segment] = self._handlers.for_segment(segment)
        for place, record in enumerate(site.profile, 1):
            record.place, record.heat = place, 0
        site.records.handler = pointer(self._compiled[segment][SYMBOL])
        site.is_queued = False
        self._wholes.consider(segment)

    def _block_start(self, stretch: Stretch, index: int) -> int:
        steps, targets = stretch.steps, self._program.branch_targets
        while index and steps[index].key not in targets and not _ends_block(steps[index - 1]):
            index -= 1
        return index

    def _spans(self, stretch: Stretch, start: int) -> Iterator[range]:
        """The segments from `start` on. What names registers at run time, or fails, is alone."""
        steps = stretch.steps
        closed = exec_changed = False
        weight = accesses = 0
        for index in range(start, len(steps)):
            step, usage = steps[index], steps[index].usage
            alone = usage is None or usage.indexed or usage.multiplies
            if index > start and (
                closed
                or alone
                or weight >= _HEAVIEST
                or accesses & step.accesses.conflicting
                or step.key in self._program.branch_targets
                or (exec_changed and usage is not None and usage.uses_exec)
            ):
                yield range(start, index)
                start, exec_changed, weight, accesses = index, False, 0, 0
            accesses |= step.accesses.made
            weight += 1 + (_ACCESS_WEIGHT * usage.accesses if usage else 0)
            closed = alone or _ends_block(step)
            exec_changed |= usage is not None and bool(usage.writes & EXEC_SLOTS)
        yield range(start, len(steps))
