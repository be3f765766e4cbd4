"""Reports each kernel run and transfer, for statistics and traces. Unused, it costs nothing."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from rukh.vgpu._native import ffi
from rukh.vgpu.symbols import find_kernel

if TYPE_CHECKING:
    from rukh.engine.kernel import Kernel
    from rukh.vgpu.resources.process_device import ProcessDevice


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


class Tracer:
    def __init__(self) -> None:
        self.hooks = ffi.new("vgpu_hooks *")
        self._lock = threading.Lock()
        self._listeners: list[Callable[[Activity], None]] = []
        self._symbols: WeakKeyDictionary[Kernel, tuple[int, str | None]] = WeakKeyDictionary()

    def listen(self, listener: Callable[[Activity], None], dispatches: bool = True) -> None:
        """Adds a listener, which the machine's threads call one at a time while the queue waits.

        With `dispatches`, every dispatch has to pass through Python."""
        self._listeners.append(listener)
        if dispatches:
            self.hooks.after_dispatch = True

    def tell(self, activity: Activity) -> None:
        with self._lock:
            for listener in self._listeners:
                listener(activity)

    def after_dispatch(
        self, device: ProcessDevice, queue_id: int, address: int, kernel: Kernel, job: Any
    ) -> None:
        """Reports a `vgpu_job` that has ended. `address` is that of the kernel's descriptor."""
        if not self.hooks.after_dispatch:
            return
        dispatch = job.dispatch
        run = KernelRun(
            device.pid,
            device.gpu.node_id,
            job.started,
            job.ended,
            queue_id,
            self._symbol(device, address, kernel),
            address,
            tuple(dispatch.grid),
            tuple(dispatch.group),
            dispatch.instructions,
            kernel.approximate_instructions(),
            kernel.fallback,
        )
        self.tell(run)

    def after_transfer(
        self, device: ProcessDevice, queue_id: int, kind: str, size: int, start: int
    ) -> None:
        if self._listeners:
            end = time.monotonic_ns()
            self.tell(Transfer(device.pid, device.gpu.node_id, start, end, queue_id, kind, size))

    def _symbol(self, device: ProcessDevice, address: int, kernel: Kernel) -> str | None:
        """The kernel's name. Code loaded over it may have its instructions and another name."""
        generation, name = self._symbols.get(kernel, (None, None))
        if generation is None or (name and generation != device.native.generation):
            found = find_kernel(device.space, address)
            name = found.name if found else None
            self._symbols[kernel] = device.native.generation, name
        return name
