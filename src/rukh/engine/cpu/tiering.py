"""Decides which code each part of a kernel runs as. C only counts, and reports to this.

A segment is cold until a wave's slice has ended in it often enough. Then:

    SAMPLING --> QUEUED --> COMPILED --> DEOPTIMISED
        ^-----------------------'-------------'

It is sampled again when too many waves fail its guards, and after it has been deoptimised because
its accesses kept missing their fast paths. Big kernels also get specialised handlers, and short
ones code for a fused workgroup.
"""

import logging
import threading
from collections import defaultdict, deque
from dataclasses import dataclass
from enum import Enum, auto
from functools import reduce
from operator import or_
from typing import Any

from rukh.analysis.decode_cache import CodeAddress, DecodedInstruction
from rukh.analysis.liveness import dead_after
from rukh.engine.cpu import fusion
from rukh.engine.cpu._native import ffi, lib
from rukh.engine.cpu.handlers import Handlers, Segment
from rukh.engine.cpu.lower.functions import SYMBOL
from rukh.engine.cpu.lower.patterns import Pattern
from rukh.engine.cpu.segments import block_start, segments
from rukh.engine.cpu.specialised import Specialisation, specialisation_of
from rukh.engine.cpu.threaded import ThreadedCode, pointer, replace_plain
from rukh.engine.cpu.versions import ValueProfile, versions_for
from rukh.llvm.jit import Library

_log = logging.getLogger(__name__)
_LOOK_AHEAD, _LOOK_AHEAD_PER_INSTRUCTION = 200, 8  # for registers that are never read
_FEW = 32  # speculations are kept if no more than one wave in so many proves them wrong
_MOST_SPECULATIONS = 4  # times that a segment is compiled with any
_INSTRUCTIONS_PER_SAMPLE = 2  # so that looking a big kernel over costs a fraction of running it
_UNPROFILED = (Pattern.CONSECUTIVE | Pattern.UNIFORM) * 0x1111


class State(Enum):
    SAMPLING = auto()
    QUEUED = auto()
    COMPILED = auto()
    DEOPTIMISED = auto()


@dataclass(eq=False)
class _Site:
    """A segment that has proved hot."""

    insts: list[DecodedInstruction]
    records: Any
    values: ValueProfile
    state: State = State.SAMPLING
    latest: Segment | None = None
    speculations_left: int = _MOST_SPECULATIONS

    @property
    def profile(self) -> list[Any]:
        return [self.records[n] for n in range(len(self.insts))]

    @property
    def uses_exec(self) -> bool:
        return any(inst.usage and inst.usage.uses_exec for inst in self.insts)

    def become(self, state: State) -> None:
        self.state = state
        _log.debug("the segment at %#x is %s", self.insts[0].address.pc, state.name.lower())


class Tiering:
    """The `on_` methods are quick, and need the kernel's lock. `compile_queued` does the work."""

    def __init__(self, kernel: Any, threaded: ThreadedCode, handlers: Handlers) -> None:
        """`kernel` is a `rukh_kernel`."""
        self.has_compiled = False
        self._kernel, self._threaded, self._handlers = kernel, threaded, handlers
        self._policy = handlers.policy
        self._compiled: dict[Segment, Library] = {}  # replaced ones too: a wave may be in one
        self.sites: dict[tuple[CodeAddress, int], _Site] = {}  # by first instruction and length
        self._queue = deque[_Site]()
        self._compiling = threading.Lock()
        self._sampler = pointer(handlers.support["value_profile"])
        self._may_fuse = True
        self._fused: tuple[Any, Library] | None = None
        kernel.hot = self._policy.hot

    def on_decoded(self) -> None:
        policy, kernel, size = self._policy, self._kernel, len(self._threaded.places)
        if policy.hot and size > policy.small_kernel:
            kernel.hot = min(policy.hot * size // policy.small_kernel, policy.hottest)
            kernel.warm = max(kernel.warm, size // _INSTRUCTIONS_PER_SAMPLE)

    def on_warm(self) -> None:
        """Gives instructions specialised handlers, where the profile says that it pays."""
        kernel, handlers = self._kernel, self._handlers
        if kernel.samples < kernel.warm:  # another thread was first
            return
        kernel.samples, kernel.warm = 0, min(2 * kernel.warm, 2**31)
        users = defaultdict[Specialisation, list[Any]](list)
        for stretch, index in self._threaded.places.values():
            bound, record = stretch.insts[index].bound, stretch.records + index
            if bound and not record.place and (found := specialisation_of(bound)):
                users[found].append(record)
        for found, records in users.items():
            heat = sum(record.heat for record in records)
            handler = handlers.ready(found) if heat >= self._policy.worth_loading else None
            if heat >= self._policy.worth_compiling:
                handler = handlers.for_specialisation(found)
            if handler and (general := handlers.ready(found.form)):
                for record in records:
                    if record.plain == pointer(general):  # so it has been reached, if that matters
                        replace_plain(record, pointer(handler))

    def on_hot(self, address: CodeAddress, wave: Any) -> None:
        """Takes the segment that holds the instruction one state nearer to being compiled."""
        policy, threaded, self.has_compiled = self._policy, self._threaded, True
        if policy.hot and len(threaded.places) <= policy.small_kernel:
            self._kernel.hot = min(policy.hot, policy.hot_near_hot)
        (stretch, index), targets = threaded.places[address], threaded.branch_targets
        self._end_sampling(stretch.records + index)  # a new branch may have moved its segment
        start = block_start(stretch.insts, index, targets) if policy.starts_threaded else index
        span = next(span for span in segments(stretch.insts, start, targets) if index in span)
        insts, records = stretch.insts[span.start : span.stop], stretch.records + span.start
        if not policy.starts_threaded:  # the wave is at the first, and will run them all
            for inst in insts:
                threaded.kernel.note_reached(inst)
        if insts[0].usage is None:
            records.handler = pointer(self._handlers.support["illegal"])
        elif insts[0].bound and insts[0].usage.multiplies:
            # It is long to compile and gains little from constants, so its handler stays.
            records.place = 1
            records.handler = pointer(self._handlers.for_instruction(insts[0].bound))
        elif not policy.starts_threaded:
            site = self._site(insts, records)
            lib.rukh_value_profile_add(site.values.native, wave)
            self._choose_versions(site)
            self._install(site)
        elif (site := self._site(insts, records)).state is not State.QUEUED and self._sample(site):
            self._choose_versions(site)
            site.become(State.QUEUED)
            self._queue.append(site)

    def on_misses(self, record: Any) -> None:
        """Sends the record's segment back to threaded code, which profiles its addresses again."""
        if self._policy.hot and record.place:
            first = record - (record.place - 1)
            first.handler, first.place = first.plain, 0
            for site in self.sites.values():
                if site.records == first and site.state is State.COMPILED:
                    site.become(State.DEOPTIMISED)

    def compile_queued(self) -> None:
        """Returns at once if another thread is at it, so that this one goes on in threaded code."""
        while self._queue and self._compiling.acquire(blocking=False):
            try:
                if self._queue:
                    self._install(self._queue.popleft())
            finally:
                self._compiling.release()

    def _site(self, insts: list[DecodedInstruction], records: Any) -> _Site:
        if (name := (insts[0].address, len(insts))) not in self.sites:
            reads = reduce(or_, (inst.usage.reads for inst in insts if inst.usage))
            values = ValueProfile(self._threaded.kernel.wave_size, reads)
            self.sites[name] = _Site(insts, records, values)
        return self.sites[name]

    def _sample(self, site: _Site) -> bool:
        """True once the value profile is full. The sampler stands before the threaded code, so it
        meets just the waves that no compiled version serves."""
        first, native = site.records, site.values.native
        if native.taken == lib.RUKH_PROFILED_WAVES or not site.uses_exec:
            self._end_sampling(first)
            return True
        if first.plain != self._sampler and not self._is_served(site):
            native.plain, native.when_full = first.plain, pointer(self._handlers.support["hot"])
            first.value_profile = native
            lib.rukh_fence()
            replace_plain(first, self._sampler)
            site.become(State.SAMPLING)
        return False

    def _end_sampling(self, record: Any) -> None:
        if record.plain == self._sampler and record.value_profile.taken == lib.RUKH_PROFILED_WAVES:
            replace_plain(record, record.value_profile.plain)

    @staticmethod
    def _is_served(site: _Site) -> bool:
        """Whether it is compiled, and so few waves fall back that it had best stay as it is."""
        first, *others = profile = site.profile
        if first.place != 1 or sum(record.heat for record in others) * _FEW > first.heat:
            return False
        for record in profile:
            record.heat = 0
        return True

    def _choose_versions(self, site: _Site) -> None:
        insts, few, is_profiled = site.insts, self._policy.few_lanes, self._policy.starts_threaded
        written = reduce(or_, (inst.usage.writes for inst in insts if inst.usage))
        budget = _LOOK_AHEAD + _LOOK_AHEAD_PER_INSTRUCTION * len(insts)
        segment = Segment(
            tuple(inst.bound for inst in insts if inst.bound),
            tuple(record.patterns if is_profiled else _UNPROFILED for record in site.profile),
            dead_after(self._threaded.kernel.decoded, insts[-1], written, budget),
        )
        if site.uses_exec:
            site.values.collect()
            site.speculations_left -= 1
            versions = versions_for(segment, site.values, site.speculations_left >= 0, few)
            if segment._replace(versions=versions) == site.latest:  # one that looks right fails
                site.speculations_left, versions = 0, versions_for(segment, site.values, False, few)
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
        site.become(State.COMPILED)
        if any(version.few for version in segment.versions):  # masks would waste most of the work
            self._may_fuse = False
        if self._may_fuse:
            self._consider_fusing()

    def _consider_fusing(self) -> None:
        """Waits until all that lanes do has been compiled, which shows that waves go that way."""
        stretch, start = self._threaded.places[self._threaded.kernel.first]
        insts, records = stretch.insts[start:], stretch.records + start
        self._may_fuse = fusion.is_short_and_straight(insts)
        cold = (inst.usage for n, inst in enumerate(insts) if not records[n].place)
        if not self._may_fuse or any(usage is None or usage.uses_exec for usage in cold):
            return
        self._may_fuse, shape = False, list(self._kernel.latest_shape)
        if group := fusion.fused_group(insts, self._kernel.startup, shape):
            library = self._handlers.for_fused(group)
            entry = {"handler": pointer(library[SYMBOL]), "target": records}
            self._fused = ffi.new("rukh_fused *", {"entry": entry, "shape": shape}), library
            lib.rukh_fence()
            self._kernel.fused = self._fused[0]
            _log.debug("workgroups of %s from %#x are fused", shape, insts[0].address.pc)
