"""Watches what a machine's GPUs do, and makes them fail on request. Unused, it costs nothing."""

from __future__ import annotations

import errno
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakSet

from rukh.kfd import abi
from rukh.kfd.local import failure
from rukh.vgpu._native import ffi
from rukh.vgpu.injection import Failure, Injection, Trigger
from rukh.vgpu.symbols import find_kernel

if TYPE_CHECKING:
    from rukh.engine.kernel import Kernel
    from rukh.vgpu.context import Context


@dataclass(frozen=True)
class Activity:
    pid: int
    node_id: int
    start: int  # nanoseconds of the host's monotonic clock
    end: int


@dataclass(frozen=True)
class KernelRun(Activity):
    queue_id: int
    symbol: str | None  # None if the code was loaded without its symbols
    address: int
    grid: tuple[int, ...]
    group: tuple[int, ...]
    instructions: int  # one for each instruction that a wave executes
    approximate: frozenset[str]  # mnemonics that this kernel has executed so far
    fallback: str = ""  # why the cuda engine has left this kernel to the CPU, if it has


@dataclass(frozen=True)
class Transfer(Activity):
    """A command of the copy engine."""

    queue_id: int
    kind: str
    size: int


@dataclass(frozen=True)
class Injected(Activity):
    injection: Injection


# It is called on the machine's own threads, one at a time, and the queue waits for it.
Observer = Callable[[Activity], None]


class Probe:
    def __init__(self) -> None:
        self.native = ffi.new("vgpu_probe *")
        self._lock = threading.RLock()
        self._observers: list[Observer] = []
        self._contexts: WeakSet[Context] = WeakSet()
        self._symbols: WeakKeyDictionary[Kernel, tuple[int, str | None]] = WeakKeyDictionary()
        self.counts = Counter[Trigger]()  # dispatches are counted only while one is awaited
        self._pending: list[tuple[int, Injection]] = []  # each with the count at which it is due
        self._is_full = False
        self._refused: tuple[int, int] | None = None  # the latest allocation's pid and size

    def attach(self, context: Context) -> None:
        with self._lock:
            self._contexts.add(context)

    def observe(self, observer: Observer, dispatches: bool = True) -> None:
        """Hearing of dispatches takes each of them through Python."""
        self._observers.append(observer)
        self.native.after_dispatch |= dispatches

    def inject(self, injection: Injection) -> None:
        """It counts from now, over all processes and GPUs."""
        with self._lock:
            self._pending.append((self.counts[injection.trigger] + injection.count, injection))
            self._arm()

    def pending(self) -> list[Injection]:
        return [injection for _, injection in self._pending]

    def before_dispatch(self, context: Context) -> None:
        if self.native.before_dispatch:
            with self._lock:
                self._count(Trigger.DISPATCH, context)

    def before_allocation(self, context: Context, size: int) -> None:
        """Runtimes empty their caches after a refusal and ask once more, so that fails too."""
        with self._lock:
            is_retry, self._refused = self._refused == (context.pid, size), None
            if is_retry:
                raise failure(errno.ENOMEM)
            self._count(Trigger.ALLOCATION, context)
            if self._is_full:
                self._is_full, self._refused = False, (context.pid, size)
                raise failure(errno.ENOMEM)

    def after_dispatch(
        self, context: Context, queue_id: int, address: int, kernel: Kernel, job: Any
    ) -> None:
        """`job` is a `vgpu_job` or a `vgpu_queue`."""
        if not self.native.after_dispatch:
            return
        dispatch = job.dispatch
        run = KernelRun(
            context.pid,
            context.gpu.node_id,
            job.started,
            job.ended,
            queue_id,
            self._symbol(context, address, kernel),
            address,
            tuple(dispatch.grid),
            tuple(dispatch.group),
            dispatch.instructions,
            kernel.approximate_instructions(),
            kernel.fallback,
        )
        self._tell(run)

    def after_transfer(
        self, context: Context, queue_id: int, kind: str, size: int, start: int
    ) -> None:
        if self._observers:
            end = time.monotonic_ns()
            self._tell(Transfer(context.pid, context.gpu.node_id, start, end, queue_id, kind, size))

    def _symbol(self, context: Context, address: int, kernel: Kernel) -> str | None:
        """Other code may be loaded in its place, with the same instructions and another name."""
        generation, name = self._symbols.get(kernel, (None, None))
        if generation is None or (name and generation != context.native.generation):
            found = find_kernel(context.space, address)
            name = found.name if found else None
            self._symbols[kernel] = context.native.generation, name
        return name

    def _tell(self, activity: Activity) -> None:
        with self._lock:
            for observer in self._observers:
                observer(activity)

    def _arm(self) -> None:
        self.native.before_dispatch = any(i.trigger is Trigger.DISPATCH for i in self.pending())

    def _count(self, trigger: Trigger, context: Context) -> None:
        self.counts[trigger] += 1
        for due, injection in list(self._pending):
            if injection.trigger is trigger and due == self.counts[trigger]:
                self._pending.remove((due, injection))
                self._arm()
                now = time.monotonic_ns()
                self._tell(Injected(context.pid, context.gpu.node_id, now, now, injection))
                if injection.failure is Failure.OUT_OF_MEMORY:
                    self._is_full = True
                else:
                    for victim in [c for c in self._contexts if c.gpu is context.gpu]:
                        _reset(victim, is_ecc=injection.failure is Failure.ECC)


def _reset(context: Context, is_ecc: bool) -> None:
    """Raises the events of `kfd_signal_reset_event` in Linux."""
    context.halt()
    gpu_id = context.gpu.gpu_id
    cause = abi.KFD_HW_EXCEPTION_ECC if is_ecc else abi.KFD_HW_EXCEPTION_GPU_HANG
    reset = abi.kfd_hsa_hw_exception_data(reset_cause=cause, memory_lost=1, gpu_id=gpu_id)
    context.events.raise_hardware_exception(reset)
    if is_ecc:
        why = abi.kfd_memory_exception_failure(imprecise=1)
        error = abi.kfd_hsa_memory_exception_data(why, 0, gpu_id, abi.KFD_MEM_ERR_SRAM_ECC)
        context.events.raise_memory_fault(error)
