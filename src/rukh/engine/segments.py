"""Tier 2: compiles hot segments, each of which then stands in for its first record's handler.

A segment is a run of instructions that is entered at its top, and whose vector instructions all
see one value of exec.
"""

from collections.abc import Iterator
from functools import reduce
from operator import or_
from typing import Any

from rukh.engine._native import ffi, lib
from rukh.engine.handlers import Handlers, Segment
from rukh.engine.jit import Library
from rukh.engine.listing import Key, Step
from rukh.engine.liveness import EXEC_SLOTS, dead_after
from rukh.engine.lower.ahead import Guesses
from rukh.engine.lower.functions import SYMBOL
from rukh.engine.lower.patterns import Pattern
from rukh.engine.lower.spreads import strides_of
from rukh.engine.program import Program, Stretch, pointer
from rukh.isa.catalog import Flow
from rukh.isa.trace import FIRST_VECTOR, Usage

# LLVM's time grows faster than the code, and nothing can interrupt it. An access weighs more.
_HEAVIEST, _ACCESS_WEIGHT = 200, 4
_LOOK_AHEAD, _LOOK_AHEAD_PER_STEP = 200, 8
_FEW = 32  # guesses are kept if no more than one wave in so many proves them wrong
_UNPROFILED = (Pattern.CONSECUTIVE | Pattern.UNIFORM) * 0x1111


def _ends_block(step: Step) -> bool:
    return step.bound is None or step.bound.flow is not Flow.NEXT


def _may_guess(segment: Segment, usages: list[Usage]) -> bool:
    accesses = any(usage.accesses and usage.uses_exec for usage in usages)
    return accesses and bool(segment.exec_seen & lib.RUKH_SEEN_ALL_ACTIVE)


def _strides(wave: Any, locations: int, wave_size: int) -> Guesses:
    """Of those of the vector registers that have any."""
    guesses = []
    for location in range(FIRST_VECTOR, locations.bit_length()):
        if locations >> location & 1:
            lanes = ffi.unpack(wave.vectors + (location - FIRST_VECTOR) * wave_size, wave_size)
            if (strides := strides_of(lanes)) is not None:
                guesses.append((location, strides))
    return tuple(guesses)


class Compiler:
    def __init__(self, program: Program, handlers: Handlers, profiled: bool) -> None:
        self._program, self._handlers, self._profiled = program, handlers, profiled
        self._compiled: dict[Segment, Library] = {}  # replaced ones too: a wave may be in one
        self._latest: dict[Key, Segment] = {}  # by first instruction
        self._irregular: set[Key] = set()  # where guesses at strides have failed

    def compile(self, key: Key, wave: Any) -> None:
        """Compiles the segment that holds the instruction, for what its profile says by now."""
        stretch, index = self._program.places[key]
        if self._profiled and not self._program.can_run(wave.next):
            wave.next.handler = wave.next.plain
        start = self._block_start(stretch, index) if self._profiled else index
        span = next(span for span in self._spans(stretch, start) if index in span)
        steps, records = stretch.steps[span.start : span.stop], stretch.records + span.start
        if not self._profiled:  # the wave is at the first, and will run them all
            for step in steps:
                self._program.approximate.update(step.bound.approximate if step.bound else ())
        if steps[0].usage is None:
            records.handler = pointer(self._handlers.support["illegal"])
            return
        if steps[0].bound and steps[0].usage.multiplies:
            # It is long to compile and gains little from constants, so its handler stays.
            records.place = 1
            records.handler = pointer(self._handlers.for_form(steps[0].bound.form))
            return
        profile = [records[n] for n in range(len(span))]
        usages = [step.usage for step in steps if step.usage]
        written = reduce(or_, (usage.writes for usage in usages))
        budget = _LOOK_AHEAD + _LOOK_AHEAD_PER_STEP * len(steps)
        segment = Segment(
            tuple(step.bound for step in steps if step.bound),
            self._exec_seen(steps, [record.exec_seen for record in profile]),
            tuple(record.patterns if self._profiled else _UNPROFILED for record in profile),
            dead_after(self._program.listing, steps[-1], written, budget),
        )
        first, latest = steps[0].key, self._latest.get(steps[0].key)
        if latest and latest._replace(strides=()) == segment:  # so threaded code ran for no habit
            given_up = sum(record.heat for record in profile[1:]) * _FEW > records.heat
            if given_up or not self._profiled:
                self._irregular.add(first)
            else:
                segment = latest
        if segment is not latest and first not in self._irregular and _may_guess(segment, usages):
            if wave.next != records:  # the next wave to get there will show its registers
                records.handler = pointer(self._handlers.support["hot"])
                return
            read = reduce(or_, (usage.reads for usage in usages))
            segment = segment._replace(strides=_strides(wave, read, segment.wave_size))
        if segment not in self._compiled:
            self._compiled[segment] = self._handlers.for_segment(segment)
        self._latest[first] = segment
        for place, record in enumerate(profile, 1):
            record.place, record.heat = place, 0
        records.handler = pointer(self._compiled[segment][SYMBOL])

    def _block_start(self, stretch: Stretch, index: int) -> int:
        steps, targets = stretch.steps, self._program.branch_targets
        while index and steps[index].key not in targets and not _ends_block(steps[index - 1]):
            index -= 1
        return index

    def _spans(self, stretch: Stretch, start: int) -> Iterator[range]:
        """The segments from `start` on. What names registers at run time, or fails, is alone."""
        steps = stretch.steps
        closed = exec_changed = False
        weight = 0
        for index in range(start, len(steps)):
            step, usage = steps[index], steps[index].usage
            alone = usage is None or usage.indexed or usage.multiplies
            if index > start and (
                closed
                or alone
                or weight >= _HEAVIEST
                or step.key in self._program.branch_targets
                or (exec_changed and usage is not None and usage.uses_exec)
            ):
                yield range(start, index)
                start, exec_changed, weight = index, False, 0
            weight += 1 + (_ACCESS_WEIGHT * usage.accesses if usage else 0)
            closed = alone or _ends_block(step)
            exec_changed |= usage is not None and bool(usage.writes & EXEC_SLOTS)
        yield range(start, len(steps))

    @staticmethod
    def _exec_seen(steps: list[Step], samples: list[int]) -> int:
        """What exec was on entry. Scalar code gains nothing from knowing."""
        if not any(step.usage and step.usage.uses_exec for step in steps):
            return int(lib.RUKH_SEEN_MASKED)
        seen = 0
        for step, sample in zip(steps, samples, strict=True):
            seen |= sample
            if step.usage and step.usage.writes & EXEC_SLOTS:
                break
        return seen or int(lib.RUKH_SEEN_MASKED)
