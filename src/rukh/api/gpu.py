"""Opening a GPU, and what can be done with one."""

import atexit
import functools
import math
import operator
import os
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rukh.api.array import DeviceArray, bytes_of, native_order, unmasked
from rukh.api.device import Device
from rukh.api.interrupts import uninterrupted
from rukh.api.kernel import Kernel
from rukh.api.module import Module
from rukh.api.python_kernel import PythonKernel
from rukh.api.running import RunningKernels
from rukh.checks import Reporter, in_force
from rukh.checks.checker import Checker
from rukh.checks.observer import Checks
from rukh.checks.state import CheckerState
from rukh.codeobj.binary import code_objects_for, map_file
from rukh.engine.watchdog import Watchdog, checked_timeout
from rukh.errors import CodeObjectError, RukhError
from rukh.hsa import Runtime
from rukh.kfd import LinuxClient, NoDriver
from rukh.lang.compiler import Compiled, KernelFunction
from rukh.lang.narrow import numpy_dtype
from rukh.limits import naming_limits
from rukh.settings import Settings
from rukh.vgpu import Blueprint, Injection, Machine, choose
from rukh.vgpu.resources.injection import Injector

if TYPE_CHECKING:  # they load only when they are used
    from rukh.profiler.observer import Profiler
    from rukh.profiler.profile import Profile
    from rukh.replay.recorder import Recorder

# A `Gpu` that is dropped while open is closed by the next `open`, or at exit.
_open_devices: dict[Device, "weakref.ref[Gpu]"] = {}


class Gpu:
    """One GPU, whose launches run in order. `rukh.open` makes it."""

    def __init__(
        self,
        device: Device,
        name: str,
        injector: Injector | None = None,
        profiler: "Profiler | None" = None,
        recorder: "Recorder | None" = None,
        checks: Checks | None = None,
    ) -> None:
        self._checks = checks
        self._profiler, self._recorder = profiler, recorder
        self._device = device
        self._name = name
        self._injector = injector
        self._python_kernels = weakref.WeakKeyDictionary[Compiled, Kernel]()
        _open_devices[device] = weakref.ref(self)
        # Registered after the machine's own handler, so that it runs while the driver is there.
        atexit.register(device.close_at_exit)

    @property
    def name(self) -> str:
        return self._name

    @property
    def target(self) -> str:
        """What to compile for, such as `gfx942`."""
        return self._device.agent.name

    @property
    def closed(self) -> bool:
        return self._device.closed

    def __repr__(self) -> str:
        return f"<Gpu {self.name} ({self.target}){', closed' if self.closed else ''}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, raised: BaseException | None, __: object) -> None:
        """Waits for the launches and raises what they have yet to report, unless the block itself
        has raised. Closes the GPU in any case."""
        try:
            if raised is None:
                self._device.finish()
            elif isinstance(raised, KeyboardInterrupt):
                self._device.name_running_kernel(raised)
            elif isinstance(raised, SystemExit):  # perhaps from a signal's handler, so no waiting
                self._device.report_unraised()
        finally:
            self.close()

    def close(self) -> None:
        """Stops any kernel that is still running, and frees everything."""
        _close(self._device)

    def synchronize(self) -> None:
        """Waits for all launches so far. If one has failed, raises `KernelError`."""
        self._device.synchronize()

    def profile(self) -> "Profile":
        """Waits for the launches, and gives the counts of those since the last call. It also
        works once the GPU is closed."""
        if self._profiler is None:
            raise RukhError("a profile needs a GPU that was opened with profile=True")
        with self._device.lock:
            self._device.finish()
            return self._profiler.take()

    def recordings(self) -> list[Path]:
        """Waits for the launches, and gives the files of all that have been recorded. It also
        works once a kernel's failure has been raised, and once the GPU is closed."""
        if self._recorder is None:
            raise RukhError("recordings need a GPU that was opened with record=PATTERN")
        self._device.finish()
        return list(self._recorder.folder.saved)

    def inject(
        self, failure: str, *, dispatch: int | None = None, allocation: int | None = None
    ) -> None:
        """Makes a virtual GPU fail with "reset", "ecc" or "oom" at the Nth launch or allocation
        from now. Waits for earlier launches first."""
        if self._injector is None:
            raise RukhError("failures can be injected only into a virtual GPU")
        if (dispatch is None) == (allocation is None):
            raise RukhError("inject needs one of dispatch=N and allocation=N")
        when = ("allocation", allocation) if dispatch is None else ("dispatch", dispatch)
        injection = Injection.of(failure, *when)
        self.synchronize()
        self._device.start_queue()
        self._injector.inject(injection)

    @overload
    def load(self, source: KernelFunction) -> PythonKernel: ...
    @overload
    def load(self, source: str | os.PathLike[str] | bytes | bytearray | memoryview) -> Module: ...
    def load(self, source: object) -> Module | PythonKernel:
        """From a code object, an offload bundle, a kpack archive, or a HIP program, library or
        object file. A kernel written in Python gives just that kernel."""
        self._device.check_open()
        if isinstance(source, KernelFunction):
            return PythonKernel(self, source)
        if isinstance(source, bytes | bytearray | memoryview):
            label = "the given bytes"
        elif isinstance(source, str | os.PathLike):
            label = repr(os.fspath(source))
        else:
            raise RukhError(f"load takes a path or bytes, not {type(source).__name__}")
        try:
            isa = self._device.agent.isa
            if isinstance(source, str | os.PathLike):
                return Module(self, code_objects_for(map_file(source), isa, source))
            return Module(self, code_objects_for(bytes(source), isa))
        except CodeObjectError as error:
            raise CodeObjectError(f"cannot load {label}: {error}") from None

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike = np.float64) -> DeviceArray:
        """An array whose contents a kernel is to write."""
        return self._new_array(shape, dtype, written=False)

    def _new_array(
        self, shape: int | Sequence[int], dtype: DTypeLike, written: bool
    ) -> DeviceArray:
        self._device.check_open()
        dimensions, element = _shape(shape), _element_type(dtype)
        if element.subdtype:  # as NumPy does, make its dimensions the array's last ones
            dimensions, element = dimensions + element.shape, element.base
        if size := math.prod(dimensions) * element.itemsize:
            lease = self._device.allocate(size, written)
            return DeviceArray(self, lease, lease.allocation.address, dimensions, element)
        return DeviceArray(self, None, 0, dimensions, element)

    def zeros(self, shape: int | Sequence[int], dtype: DTypeLike = np.float64) -> DeviceArray:
        return self._new_array(shape, dtype, written=True)  # the driver clears new memory

    def to_device(self, array: ArrayLike) -> DeviceArray:
        """A copy of the array, in C order."""
        try:
            host = unmasked(array)
        except ValueError as error:
            raise RukhError(f"to_device needs an array: {error}") from None
        result = self.zeros(host.shape, host.dtype)
        self._device.write(result.address, bytes_of(np.ascontiguousarray(host, result.dtype)))
        return result


def _shape(shape: Any) -> tuple[int, ...]:
    try:
        dimensions = tuple(map(operator.index, shape if hasattr(shape, "__len__") else (shape,)))
        if all(length >= 0 for length in dimensions):
            return dimensions
    except TypeError:
        pass
    raise RukhError(f"a shape is one or more integers from 0 up, not {shape!r}")


def _element_type(dtype: DTypeLike) -> np.dtype[Any]:
    try:
        element = numpy_dtype(dtype)
    except (TypeError, ValueError):
        raise RukhError(f"{dtype!r} is not a NumPy dtype") from None
    if element.hasobject or not element.itemsize:
        raise RukhError(f"a GPU cannot hold elements of dtype {element}")
    return native_order(element)


def open(
    name: str | None = None,
    *,
    topology: str | os.PathLike[str] | None = None,
    machine: str | os.PathLike[str] | None = None,
    vram: str | int | None = None,
    engine: str | None = None,
    numerics: str | None = None,
    check: str | None = None,
    check_kernels: str | None = None,
    suppressions: str | os.PathLike[str] | None = None,
    schedule: int | None = None,
    timeout: float | None = None,
    profile: bool | str = False,
    record: str | None = None,
    record_to: str | os.PathLike[str] | None = None,
    record_launches: str | None = None,
) -> Gpu:
    """A virtual GPU, by product (`mi300x`) or target (`gfx942`).

    With no name, the first GPU of a captured `topology` or of a `machine` file; or the one that
    RUKH_GPU names; failing that, the first real AMD GPU. `vram` caps a virtual GPU's memory.

    `engine` is what runs a virtual GPU's kernels: "cpu", or "cuda" for an NVIDIA GPU.
    `numerics` is "exact" for a card's last bits in dot and matrix products, or "fast".

    `check` lists the checks to run, such as `memory,race` or `all`. `check_kernels` limits them to
    the kernels whose names match a pattern, and `suppressions` is a file of findings to ignore.
    `schedule` is a seed by which to shuffle the order of waves.

    A kernel that runs for `timeout` seconds fails with `KernelTimeoutError`.

    With `profile`, kernels are counted for `Gpu.profile`: all, or those that match a pattern.

    Launches of kernels that match the pattern `record` are saved in the folder `record_to`, for
    `rukh.replay`. `record_launches` says which: "7", "7-9", "7-" or "failed".
    """
    if not isinstance(check, str | None):
        raise RukhError(f"`check` is a string such as 'memory,race' or 'all', not {check!r}")
    if not isinstance(check_kernels, str | None):
        raise RukhError(f"`check_kernels` is a pattern such as 'gemm*', not {check_kernels!r}")
    if not isinstance(schedule, int | np.integer | None):
        raise RukhError(f"`schedule` is an integer seed, not {schedule!r}")
    if not isinstance(name, str | None):
        raise RukhError(f"a GPU's name is a string such as 'mi300x', not {name!r}")
    if not isinstance(suppressions, str | os.PathLike | None):
        raise RukhError(f"`suppressions` is the path of a file, not {suppressions!r}")
    timeout = None if timeout is None else checked_timeout(timeout)
    settings = (
        Settings.from_environment()
        .checking(check, schedule, check_kernels)
        .running_on(engine, numerics)
    )
    profiler = _profiler(profile, bool(check), engine)
    if profiler:  # whatever the environment asks for
        settings = settings.checking("", schedule).running_on("cpu")
    is_recorded = (record, record_to, record_launches) != (None, None, None)
    if profiler and is_recorded:
        raise RukhError("a run cannot be both recorded and profiled; profile the replay instead")
    reporter = Reporter(in_force(suppressions))
    for device, gpu in list(_open_devices.items()):
        if gpu() is None:
            _close(device)
    blueprint = choose(settings, name, topology, machine, vram)
    if blueprint is None:
        if settings.checks or schedule is not None:
            raise RukhError('checks and schedules need a virtual GPU; name one, such as "gfx942"')
        if timeout is not None:
            raise RukhError('a timeout needs a virtual GPU; name one, such as "gfx942"')
        if profiler:
            raise RukhError('a profile needs a virtual GPU; name one, such as "gfx942"')
        if is_recorded:
            raise RukhError('recording needs a virtual GPU; name one, such as "gfx942"')
        if engine == "cuda":
            raise RukhError('the cuda engine needs a virtual GPU; name one, such as "gfx942"')
        return _open_real()
    label = str(name or topology or machine or settings.gpu)
    recorder = None
    if is_recorded:
        from rukh.replay.recorder import Recorder

        recorder = Recorder(settings, record, record_to, record_launches)
    return _open_virtual(blueprint, label, settings, reporter, timeout, profiler, recorder)


def _profiler(profile: object, is_checked: bool, engine: str | None) -> "Profiler | None":
    if not isinstance(profile, bool | str):
        raise RukhError(f"`profile` is True, or a pattern such as 'gemm*', not {profile!r}")
    if profile is False:
        return None
    if is_checked or engine == "cuda":
        raise RukhError("a profile needs the cpu engine, and no checks")
    from rukh.profiler.observer import Profiler

    return Profiler(profile if isinstance(profile, str) else None)


@uninterrupted()
@naming_limits("open a GPU")
def _open_virtual(
    blueprint: Blueprint,
    name: str,
    settings: Settings,
    reporter: Reporter,
    timeout: float | None,
    profiler: "Profiler | None" = None,
    recorder: "Recorder | None" = None,
) -> Gpu:
    with ExitStack() as owned:
        observer = profiler or recorder or Checks.of(settings)
        checks = observer if isinstance(observer, Checks) else None
        machine = owned.enter_context(Machine(blueprint, settings, observer))
        client = machine.connect()
        running, parts, checker = RunningKernels(machine.dispatches), ExitStack(), None
        if profiler:
            profiler.attach(machine)
            profiler.files[client.pid] = running.files
        if settings.checks:
            state = CheckerState(client.process, running.files, settings.checks)
            checker = Checker(state, reporter, is_for_python=True)
        runtime = owned.enter_context(Runtime(client))
        _require_gpu(runtime, name)
        machine.parts.engine.load_translator()
        profile = next(g.profile for g in machine.gpus if g.node_id == runtime.gpus[0].node_id)
        device = Device(runtime, client.process.failure, parts, running, checker)
        if recorder:
            recorder.files[client.pid], recorder.allocations = running.files, device.extents
        if timeout is not None:
            owned.callback(Watchdog(machine.dispatches, timeout, device.time_out).close)
        if checks:
            owned.callback(checks.say_if_unmatched, "check_kernels")
        parts.push(owned.pop_all())
        return Gpu(device, profile.name, machine.injector, profiler, recorder, checks)


def _open_real() -> Gpu:
    try:
        runtime = _real_runtime()
    except NoDriver as error:
        raise RukhError(
            f"there is no real AMD GPU ({error}); name a virtual one, "
            'as in rukh.open("mi300x"), or set RUKH_GPU'
        ) from None
    _require_gpu(runtime, "this machine")
    return Gpu(Device(runtime, lambda _: None, None, RunningKernels(None)), runtime.gpus[0].name)


@functools.cache
def _real_runtime() -> Runtime:
    """Linux lets a process take hold of a GPU only once, so all real `Gpu`s share one runtime."""
    return Runtime(LinuxClient())


def _require_gpu(runtime: Runtime, where: str) -> None:
    if runtime.gpus:
        return
    reasons = [str(skipped) for skipped in runtime.skipped]
    if (visible := runtime.environment.visible_devices) is not None:
        reasons.append(f"ROCR_VISIBLE_DEVICES is {visible!r}")
    why = "; ".join(reasons) or "no render node in /dev/dri can be opened"
    raise RukhError(f"{where} has no GPU that the runtime can use: {why}")


def _close(device: Device) -> None:
    device.close()
    _open_devices.pop(device, None)
    atexit.unregister(device.close_at_exit)
