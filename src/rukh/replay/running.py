"""Runs a recording again: in its recorded order, under the checks, or at an engine's full speed."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from rukh.checks import Finding, Reporter, in_force
from rukh.checks.code_files import CodeFiles
from rukh.checks.observer import Checks
from rukh.checks.shadow_map import Contents
from rukh.checks.state import Allocated, CheckerState
from rukh.engine import AddressSpace, Observer
from rukh.engine.watchdog import checked_timeout
from rukh.errors import RukhError
from rukh.kfd import abi
from rukh.replay.description import Description, Ending
from rukh.replay.dispatch import Launch, ending_of
from rukh.replay.file import load
from rukh.replay.image import Image
from rukh.replay.pages import Bytes, Pages
from rukh.replay.recording import RecordedSource, Recording
from rukh.replay.timeline import Timeline
from rukh.replay.verdict import describe_failure, differences
from rukh.settings import Settings
from rukh.vgpu import Blueprint, Machine, Process
from rukh.vgpu.machine.blueprint import describe
from rukh.vgpu.resources.process_device import ProcessDevice

if TYPE_CHECKING:
    from rukh.profiler.profile import Profile

_INSTRUCTIONS_AT_ONCE = 1 << 16  # between looks at the time, and at Ctrl-C


@dataclass(frozen=True)
class Replay:
    """What came of running a recording again."""

    recording: Recording
    outcome: str  # as a recording's
    failure: str | None  # the fault or the trap, in words
    differences: tuple[str, ...]  # from the recording, in words
    writes: Pages  # the bytes that the recording has as written, as they are now
    seconds: float  # for which it ran, with translating
    findings: tuple[Finding, ...] = ()
    suppressed: int = 0
    profile: "Profile | None" = None

    @property
    def is_same(self) -> bool:
        return not self.differences


def run(
    recording: Recording | str | os.PathLike[str],
    *,
    engine: str | None = None,
    numerics: str | None = None,
    fast: bool = False,
    check: str | None = None,
    suppressions: str | os.PathLike[str] | None = None,
    profile: bool = False,
    timeout: float | None = None,
) -> Replay:
    """Runs it again, by default in the recorded order of waves. A fault is a result, not an error.

    With `fast` or `profile`, or on the "cuda" `engine`, waves run at full speed and in any order.
    `check`, `suppressions` and `numerics` are as for `rukh.open`, but the last defaults to what was
    recorded. After `timeout` seconds the dispatch is cancelled.
    """
    if not isinstance(check, str | None):
        raise RukhError(f"`check` is a string such as 'memory,race' or 'all', not {check!r}")
    if not isinstance(suppressions, str | os.PathLike | None):
        raise RukhError(f"`suppressions` is the path of a file, not {suppressions!r}")
    if profile and (check or engine == "cuda"):
        raise RukhError("a profile needs the cpu engine, and no checks")
    timeout = None if timeout is None else checked_timeout(timeout)
    recording = recording if isinstance(recording, Recording) else load(recording)
    numerics = recording.description.numerics if numerics is None else numerics
    settings = Settings.from_environment().checking(check, None).running_on(engine, numerics)
    if profile:  # whatever the environment asks for
        return _profiled(recording, settings.checking("", None).running_on("cpu"), timeout)
    if settings.checks:
        return _checked(recording, settings, suppressions, timeout, is_serial=not fast)
    if fast or settings.engine != "cpu":
        with _staged(recording, settings, None, is_serial=False) as stage:
            return stage.run(timeout)
    return _in_order(recording, settings, timeout)


def _in_order(recording: Recording, settings: Settings, timeout: float | None) -> Replay:
    with closing(Timeline(recording, settings)) as timeline:
        expected, began = timeline.image.expected(), time.monotonic()
        while timeline.is_paused:
            if time.monotonic() - began > (timeout or math.inf):
                timeline.stop()
            else:
                timeline.run(timeline.time + _INSTRUCTIONS_AT_ONCE)
        ran = _Ran(timeline.launch, timeline.ending(), time.monotonic() - began, True)
        return _judged(recording, timeline.image, timeline.stepper.space, expected, ran)


class _Ran(NamedTuple):
    launch: Launch
    ending: Ending
    seconds: float
    is_in_order: bool


def _judged(
    recording: Recording, image: Image, space: AddressSpace, expected: Bytes, ran: _Ran
) -> Replay:
    results, failure = image.results(space), describe_failure(recording, ran.launch)
    if ran.ending.outcome == "engine_error":
        raise RukhError(failure)
    found = differences(recording, ran.ending, results, expected, ran.is_in_order)
    return Replay(recording, ran.ending.outcome, failure, found, results, ran.seconds)


def _blueprint_of(description: Description) -> Blueprint:
    """The recorded product; or, if this Rukh lacks that, a card of its target."""
    try:
        blueprint = describe(description.gpu.name)
        if all(card.target.name == description.gpu.target for card in blueprint.cards.values()):
            return blueprint
    except RukhError:
        pass
    return describe(description.gpu.target)


@dataclass(eq=False)
class _Stage:
    """A recording that is ready to run on a machine of its own. It is also the `FollowedQueue`."""

    recording: Recording
    process: Process
    device: ProcessDevice
    image: Image
    launch: Launch
    address: int = 0

    def submitted(self) -> int:
        return 1

    def run(self, timeout: float | None, label: int = 0) -> Replay:
        launch, expected, began = self.launch, self.image.expected(), time.monotonic()
        launch.submit(label)
        try:
            launch.wait(timeout)
        finally:
            if not launch.wait(0):
                launch.cancel()
                launch.wait()
        # Only a timeline can stop where a recording was stopped.
        is_in_order = launch.native.serial.is_on and self.recording.outcome != "cancelled"
        ran = _Ran(launch, ending_of(launch.native), time.monotonic() - began, is_in_order)
        return _judged(self.recording, self.image, self.device.space, expected, ran)


@contextmanager
def _staged(
    recording: Recording,
    settings: Settings,
    observer: Observer | None,
    is_serial: bool,
    attach: Callable[[Machine], object] = lambda machine: None,
) -> Iterator[_Stage]:
    description = recording.description
    if len(recording.changes):
        raise RukhError(
            "the host or another kernel changed this dispatch's memory while it ran, as printf "
            "does. So it can only be replayed on its own, or stepped through, on the cpu engine"
        )
    if is_serial:
        settings = replace(settings, schedule=description.schedule)
    if recording.outcome != "completed":  # the workgroups that had yet to run have no data
        settings = replace(settings, threads=1)
    image, settings = Image(recording), replace(settings, waits_for_card=True)
    with Machine(_blueprint_of(description), settings, observer) as machine, ExitStack() as ending:
        attach(machine)
        client, gpu, engine = machine.connect(), machine.gpus[0], machine.parts.engine
        node = client.open_render_node(gpu.render_minor)
        client.ioctl(abi.AMDKFD_IOC_ACQUIRE_VM, abi.kfd_ioctl_acquire_vm_args(node, gpu.gpu_id))
        device = client.process.devices[gpu.gpu_id]
        leases = list[object]()
        ending.callback(leases.clear)  # before the engine closes, which frees what has been dropped

        def back_vram(host_address: int, size: int) -> None:
            leases.append(engine.back_vram(host_address, size))

        kernel = image.place(device.space, None if settings.engine == "cpu" else back_vram)
        launch = Launch(description, kernel, engine.executor, is_serial)
        yield _Stage(recording, client.process, device, image, launch)


def _profiled(recording: Recording, settings: Settings, timeout: float | None) -> Replay:
    from rukh.profiler.observer import Profiler

    profiler = Profiler("*", RecordedSource(recording))
    with _staged(recording, settings, profiler, False, profiler.attach) as stage:
        return replace(stage.run(timeout), profile=profiler.take())


def _checked(
    recording: Recording,
    settings: Settings,
    suppressions: str | os.PathLike[str] | None,
    timeout: float | None,
    is_serial: bool,
) -> Replay:
    reporter = Reporter(in_force(suppressions), lambda _: RecordedSource(recording))
    description = recording.description
    with _staged(recording, settings, Checks.of(settings), is_serial) as stage:
        state = CheckerState(stage.process, CodeFiles(), settings.checks)
        for address, size in description.allocations:
            bounds = Allocated(size, size + -size % abi.PAGE_BYTES, None)
            state.allocated(address, bounds, Contents.WRITTEN)
        state.operations.opens(stage)
        state.operations.begins(stage, 0, True)
        kernel = description.kernel.address, description.descriptor
        label = state.operations.launches(stage, stage.launch.native, *kernel)
        replay = stage.run(timeout, label)
        state.operations.closes(stage)
        findings = tuple(reporter.findings(state.take()))
    return replace(replay, findings=findings, suppressed=reporter.suppressed)
