"""Decides which code each part of a kernel runs as. C only counts, and reports to this.

A kernel is threaded until its waves' slices have ended often enough at one instruction. Then:

    THREADED --> HOT --> SAMPLING --> QUEUED --> COMPILED
                  ^---------------------------------'

It goes round again when much still runs in threaded code: new code, or waves that fail guards. Big
kernels also get specialised handlers. Each step is a job for the compiler's thread.
"""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from enum import IntEnum, auto
from itertools import chain, compress
from typing import Any, NamedTuple, Protocol

from rukh.analysis.decode_cache import CodeAddress, DecodedInstruction
from rukh.analysis.liveness import Liveness
from rukh.engine.cpu._native import lib
from rukh.engine.cpu.compiler import Job, Urgency
from rukh.engine.cpu.handlers import Handlers
from rukh.engine.cpu.images import Image
from rukh.engine.cpu.lower.patterns import Pattern
from rukh.engine.cpu.records import Stretch
from rukh.engine.cpu.regions.compiled import Compiled, Linked, compile_regions
from rukh.engine.cpu.regions.kernel_profile import KernelProfile
from rukh.engine.cpu.regions.planner import TIMID, Planner, Region
from rukh.engine.cpu.regions.segments import Segment, spans
from rukh.engine.cpu.regions.wide import WidePlanner
from rukh.engine.cpu.specialised import Specialisation, specialisation_of
from rukh.engine.cpu.threaded import ThreadedCode, pointer, replace_plain
from rukh.isa.catalog import Flow

_log = logging.getLogger(__name__)
_FEW = 32  # a region stays as it is if no more than one slice in so many ends in threaded code
_SAMPLES_PER_COMPILED = 4  # for each instruction of a region, before another is worth compiling
_INSTRUCTIONS_PER_SAMPLE = 2  # so that looking a big kernel over costs a fraction of running it
_HOT_SHARE = 1 / 8  # of the hottest segment's waves, that one of a big kernel's must have had
_MOST_IDLE_ROUNDS = 8  # that the next process hears of
_OFTEN = 32  # failures of a guard
_EVERY_ACCESS = 0x1111
_UNPROFILED = (Pattern.CONSECUTIVE | Pattern.UNIFORM) * _EVERY_ACCESS
_ANY_PATTERN = _UNPROFILED | Pattern.SCATTERED * _EVERY_ACCESS
_POLL_SECONDS = 0.01
_NEVER = 2**31  # samples
_NEW_SHARE = 3 / 4  # of the heat, in code that no region has, for which a big one is only added to


class State(IntEnum):
    THREADED = auto()
    HOT = auto()
    SAMPLING = auto()
    QUEUED = auto()
    COMPILED = auto()
    FAILED = auto()  # by a fault in the compiler, so the kernel stays as it is


class _Saved(NamedTuple):
    """The fields of a `Tiering` that the next process begins with."""

    state: int
    hot_stretches: list[int]
    specialised_at: int
    idle_rounds: int
    first_look: int
    hot_at: int
    was_resumed: bool
    extends: bool
    compiled: tuple[Any, ...] | None


class Owner(Protocol):
    def submit(self, job: Job, urgency: Urgency) -> None: ...

    def note_change(self) -> None:
        """There is something new to keep in the kernel's image."""


class Tiering:
    """The `on_` methods are quick, and need the kernel's lock."""

    def __init__(
        self,
        kernel: Any,
        threaded: ThreadedCode,
        handlers: Handlers,
        image: Image | None,
        owner: Owner,
    ) -> None:
        """`kernel` is a `rukh_kernel`."""
        self.state = State.THREADED
        self.linked: list[Linked] = []  # the last is in use, and a wave may yet be in any
        self._kernel, self._threaded, self._image = kernel, threaded, image
        self._handlers, self._policy, self._owner = handlers, handlers.policy, owner
        self._profile: KernelProfile | None = None
        self._hot_stretches: list[int] = []
        self._reached: dict[CodeAddress, Segment] = {}  # where all code is compiled
        self._specialised_at = 0  # samples
        self._idle_rounds = 0  # how many in a row have compiled just what was there
        self._rounds = 0  # in this process, with the idle ones that the last ended with
        self._has_missed = False  # compiled code has lacked a fast path
        self._first_look = self._policy.first_look  # samples, in a new process
        self._hot_at = 0  # samples
        self._was_resumed = False  # this round's sampling began in an earlier process
        self._extends = False  # this round leaves what is compiled as it is
        kernel.due = self._first_look if self._policy.hot or self._policy.only_specialises else 0

    def _become(self, state: State) -> None:
        self.state = state
        _log.debug("the kernel at %#x is %s", self._threaded.kernel.entry, state.name.lower())
        self._owner.note_change()

    # What is kept with the kernel's image.

    def saved(self) -> object:
        return tuple(
            _Saved(
                state=int(self.state),
                hot_stretches=self._hot_stretches,
                specialised_at=self._specialised_at,
                idle_rounds=self._idle_rounds,
                first_look=self._first_look,
                hot_at=self._hot_at,
                was_resumed=self._was_resumed,
                extends=self._extends,
                compiled=tuple(self.linked[-1].compiled) if self.linked else None,
            )
        )

    def save_profile(self) -> None:
        if self._image and self._profile:
            self._image.put(b"profile", self._profile.to_bytes())

    def restore(self, fields: Any) -> None:
        """Begins where an earlier process was."""
        saved, jit = _Saved(*fields), self._handlers.jit
        self._hot_stretches, self._specialised_at = saved.hot_stretches, saved.specialised_at
        if saved.compiled:
            compiled = Compiled(*saved.compiled)
            objects = [*filter(None, map(jit.stored, compiled.objects))]
            if len(objects) < len(compiled.objects):  # the cache has been trimmed
                return
            self._install(Linked(compiled, objects, self._threaded, jit))
        self.state, self._idle_rounds = State(saved.state), saved.idle_rounds
        self._rounds, self._extends = len(self.linked) + saved.idle_rounds, saved.extends
        self._first_look, self._hot_at = saved.first_look, saved.hot_at
        if self.state is State.SAMPLING and saved.was_resumed:
            # A whole process ran too little of it to fill a profile, so the next must run more.
            self.state = State.COMPILED if self.linked else State.THREADED
            self._first_look = min(2 * (saved.hot_at + self._policy.profile_samples), _NEVER)
        if self.state in (State.HOT, State.SAMPLING):
            self._was_resumed = True
            self._start(self._sample(), Urgency.LOOKING)
        elif self.state is State.QUEUED:
            self._start(self._compile(), Urgency.COMPILING)
        elif self._kernel.due:
            self._kernel.due = 0 if self.state is State.FAILED else self._first_look

    @property
    def profile(self) -> KernelProfile:
        if self._profile is None:
            profile = KernelProfile(self._threaded, self._handlers.support["value_profile"])
            was_hot = self.state is not State.THREADED
            if was_hot and self._image and (data := self._image.get(b"profile")):
                profile.restore(data)
            self._profile = profile
        return self._profile

    # Requests from waves.

    def _start(self, job: Job, urgency: Urgency) -> None:
        self._kernel.due = 0  # until the job has ended, and says when to look again
        self._owner.submit(self._noting_failure(job), urgency)

    def _noting_failure(self, job: Job) -> Job:
        try:
            yield from job
        except Exception:
            self._become(State.FAILED)
            raise

    def on_warm(self) -> None:
        if not self._kernel.due or self._kernel.samples < self._kernel.due:
            return  # another thread was first
        if self.state is State.SAMPLING:
            self.profile.stop_sampling()
            self._become(State.QUEUED)
            self._start(self._compile(), Urgency.COMPILING)
        else:
            self._start(self._look(), Urgency.LOOKING)

    def on_misses(self, record: Any) -> None:
        """Compiled code has fast paths only for the patterns that threaded code saw."""
        if self._policy.hot and record.patterns & _ANY_PATTERN != _ANY_PATTERN:
            record.patterns |= _ANY_PATTERN
            self._has_missed = True
            if self.state is State.COMPILED and self._kernel.due:
                self._become(State.QUEUED)
                self._start(self._compile(), Urgency.COMPILING)

    def on_reached(self, address: CodeAddress, wave: Any) -> None:
        """For RUKH_TIER=2: compiles the segment from there at once, for the waves so far. This one
        needs no lock, but is for one thread at a time."""
        threaded, profile = self._threaded, self.profile
        with threaded.kernel.lock:
            stretch, index = threaded.places[address]
            insts = [*map(threaded.instruction, stretch.addresses[index:])]
            insts = insts[: next(spans(insts, 0, threaded.branch_targets())).stop]
            for inst in insts:  # the wave will run them all
                threaded.kernel.note_reached(inst)
            if insts[0].usage is None or insts[0].usage.multiplies:
                return threaded.compile_handler(address)
        liveness = profile.liveness([insts])
        lib.rukh_value_profile_add(profile.values_at(address, liveness).native, wave)
        segment = profile.segment(insts)
        segment.patterns = (_UNPROFILED,) * len(insts)
        profile.review_failures(segments := {address: segment}, least=1)
        if segment.caution >= TIMID:  # with no threaded code, nothing else tells of NaNs
            segment.expect_nans()
        planner = self._planner(segments, liveness)
        deque(self._build(planner, segments, [], ()), maxlen=0)
        is_new, self._reached[address] = address not in self._reached, segment
        if is_new and insts[-1].bound and insts[-1].bound.flow is Flow.STOP and self._is_small:
            shape, everything = list(self._kernel.latest_shape), self._reached
            liveness = profile.liveness(each.insts for each in everything.values())
            wide = WidePlanner(
                everything, liveness, threaded.kernel.first, self._kernel.startup, shape
            )
            deque(chain(wide.plan(), self._build(None, everything, [wide.region], shape)), maxlen=0)
        return None

    # Jobs.

    @property
    def _is_small(self) -> bool:
        return len(self._threaded.places) <= self._policy.small_kernel

    def _look(self) -> Job:
        kernel, policy, size = self._kernel, self._policy, len(self._threaded.places)
        heats = {each: max(each.column("heat")) for each in list(self._threaded.stretches)}
        for_its_size = policy.hot * max(size, policy.small_kernel) // policy.small_kernel
        is_hot = max(heats.values()) >= min(for_its_size, policy.hottest)
        compiled = self.linked[-1].compiled.length if self.linked else 0
        if self._rounds:
            # Each round must wait twice as long, since some code can never leave threaded code.
            enough = max(_SAMPLES_PER_COMPILED * compiled, policy.first_look) << self._rounds - 1
            is_hot &= kernel.samples >= enough or policy.hot == 1
            is_hot &= kernel.samples * _FEW >= kernel.slices
        if is_hot and policy.hot:
            least = 0 if self._is_small else 1
            self._hot_stretches = [each.number for each, heat in heats.items() if heat >= least]
            self._extends = compiled > policy.small_kernel and self._heat_is_in_new_code()
            self._hot_at, self._was_resumed = kernel.samples, False
            self._become(State.HOT)
            yield from self._sample()
            return
        worth_it = max(size // _INSTRUCTIONS_PER_SAMPLE, 2 * self._specialised_at)
        if kernel.samples >= worth_it and (policy.only_specialises or not self._is_small):
            self._specialised_at = kernel.samples
            yield from self._specialise([each for each, heat in heats.items() if heat])
        kernel.due = min(kernel.samples * 3 // 2 + 1, _NEVER)

    def _heat_is_in_new_code(self) -> bool:
        stretches = list(self._threaded.stretches)
        total = sum(sum(each.column("heat")) for each in stretches)
        old = sum(sum(compress(x.column("heat"), x.column("is_compiled"))) for x in stretches)
        return total - old >= _NEW_SHARE * total

    def _specialise(self, stretches: list[Stretch]) -> Job:
        """Gives instructions specialised handlers, where the profile says that it pays."""
        threaded, handlers = self._threaded, self._handlers
        users = defaultdict[Specialisation, list[Any]](list)
        for stretch in stretches:
            with threaded.kernel.lock:
                bounds = [threaded.instruction(address).bound for address in stretch.addresses]
            for index, bound in enumerate(bounds):
                if bound and (found := specialisation_of(bound)):
                    users[found].append(stretch.records + index)
            yield None
        for found, records in users.items():
            heat = sum(record.heat for record in records)
            handler = handlers.ready(found) if heat >= self._policy.worth_loading else None
            if heat >= self._policy.worth_compiling:
                handler = handlers.for_specialisation(found)
            if handler and (general := handlers.ready(found.form)):
                with threaded.kernel.lock:
                    for record in records:
                        if record.plain == pointer(general):  # so it has been reached
                            replace_plain(record, pointer(handler))
                yield None
        self._owner.note_change()

    def _sample(self) -> Job:
        segments: list[list[DecodedInstruction]] = []
        for number in self._hot_stretches:
            segments += self.profile.divide(self._threaded.stretches[number])
            yield None
        self.profile.start_sampling(segments)
        with self._threaded.kernel.lock:
            self._become(State.SAMPLING)
            self._kernel.samples, self._kernel.due = 0, self._policy.profile_samples

    def _compile(self) -> Job:
        kernel, threaded, profile = self._kernel, self._threaded, self.profile
        # What is left of a first launch would seldom repay the core that compiling takes from it.
        until = time.monotonic() + self._policy.first_launch_seconds
        while not kernel.dispatches and time.monotonic() < until:
            yield _POLL_SECONDS
        kept = self.linked[-1] if self._extends and not self._has_missed else None
        self._has_missed, shape = False, list(kernel.latest_shape)
        segments = profile.hot_segments(0 if self._is_small else _HOT_SHARE)
        if kept:
            segments = {
                at: it for at, it in segments.items() if not threaded.record(at).is_compiled
            }
        profile.review_failures(segments, _OFTEN)
        self._give_own_handlers([each.address for each in segments.values() if each.multiplies])
        liveness = profile.liveness(each.insts for each in segments.values())
        if kept:
            yield from self._build(self._planner(segments, liveness), segments, [], (), kept)
        else:
            wide = WidePlanner(segments, liveness, threaded.kernel.first, kernel.startup, shape)
            yield from wide.plan()
            planner = None
            if self.linked or not wide.covers_everything:
                planner = self._planner(segments, liveness)
            yield from self._build(planner, segments, [wide.region], shape)
        self._extends, self._first_look = False, self._policy.first_look
        with threaded.kernel.lock:
            for stretch in threaded.stretches:
                stretch.clear("heat")
                stretch.clear("failures")
            self._become(State.QUEUED if self._has_missed else State.COMPILED)
            if self._has_missed:
                self._start(self._compile(), Urgency.COMPILING)
            else:
                kernel.samples, kernel.slices, kernel.due = 0, 0, self._policy.first_look

    def _planner(self, segments: dict[CodeAddress, Segment], liveness: Liveness) -> Planner:
        first, startup = self._threaded.kernel.first, self._kernel.startup
        return Planner(segments, liveness, first, startup, self._policy.few_lanes)

    def _give_own_handlers(self, addresses: list[CodeAddress]) -> None:
        """For the instructions that a region calls."""
        for address in addresses:
            with self._threaded.kernel.lock:
                bound = self._threaded.instruction(address).bound
                record = self._threaded.record(address)
            assert bound
            found = specialisation_of(bound)
            assert found
            handler = self._handlers.for_specialisation(found)
            with self._threaded.kernel.lock:
                replace_plain(record, pointer(handler))

    def _build(
        self,
        planner: Planner | None,
        segments: dict[CodeAddress, Segment],
        regions: list[Region],
        shape: Any,
        kept: Linked | None = None,
    ) -> Iterator[None]:
        """What it compiles replaces all that was there, but for what is `kept`."""
        if planner:
            yield from planner.plan()
            self.profile.note_plan(planner.region, segments)
            regions.append(planner.region)
        threaded, jit = self._threaded, self._handlers.jit
        compiled, objects = yield from compile_regions(regions, shape, threaded, jit)
        if kept:
            compiled, objects = kept.compiled.joined(compiled), [*kept.objects, *objects]
        self._rounds += 1
        if not objects or (self.linked and compiled == self.linked[-1].compiled):
            self._idle_rounds = min(self._idle_rounds + 1, _MOST_IDLE_ROUNDS)
        else:
            self._idle_rounds, linked = 0, Linked(compiled, objects, threaded, jit)
            with threaded.kernel.lock:
                self._install(linked)

    def _install(self, linked: Linked) -> None:
        if self.linked and self._policy.starts_threaded:
            self.linked[-1].withdraw(self._kernel)
        self.linked.append(linked)
        linked.install(self._kernel)
