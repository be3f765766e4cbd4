"""The CPU engine's threads. They run native code, and come back for code or to report heat."""

import os
import threading
import weakref
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from rukh.engine.counting import CountsReader
from rukh.engine.cpu._native import ffi, lib
from rukh.engine.cpu.compiler import Compiler
from rukh.engine.cpu.dispatches import CpuDispatches
from rukh.engine.cpu.served import ServedSpace
from rukh.engine.cpu.space import CpuSpace
from rukh.engine.notices import Notices
from rukh.engine.pointers import address_of, owned
from rukh.engine.protocols import AddressSpace, KernelObserver, MemoryServer, Observer
from rukh.memory.memfd import create_memfd
from rukh.settings import THREADED_ONLY, Settings
from rukh.targets import Target

if TYPE_CHECKING:  # loading LLVM waits until there is a kernel to run
    from rukh.engine.cpu.handlers import Handlers
    from rukh.engine.cpu.kernel import CpuKernel


def _work(native: Any, kernels: Mapping[int, "CpuKernel"], number: int) -> None:
    request = ffi.new("rukh_request *")
    while (need := lib.rukh_engine_work(native, number, request)) != lib.RUKH_ENGINE_CLOSED:
        failure = kernels[address_of(request.kernel)].serve(need, request)
        if failure is not None:
            lib.rukh_engine_fail(native, number, failure)


def _stop(native: Any, threads: list[threading.Thread], compiler: Compiler) -> None:
    lib.rukh_engine_close(native)
    for thread in threads:
        if thread is not threading.current_thread():
            thread.join()
    compiler.close()


class CpuEngine:
    def __init__(
        self, settings: Settings, observer: Observer | None = None, has_threads: bool = True
    ) -> None:
        """With no threads of its own, it is for a `Stepper`."""
        tables = [ffi.cast("rukh_observer *", at) for at in (observer.handlers if observer else ())]
        if settings.schedule is not None:  # only threaded code can stop at any instruction
            settings = replace(settings, tiering=THREADED_ONLY, threads=1)
        self.settings, self.observer = settings, observer
        self.notices = Notices()
        self._handlers: dict[tuple[KernelObserver | None, bool, bool], Handlers] = {}
        alarm = create_memfd("rukh-alarm")
        self._close_alarm = weakref.finalize(self, os.close, alarm)
        os.ftruncate(alarm, ffi.sizeof("uint32_t"))
        self.native = owned(lib.rukh_engine_new(settings.threads, alarm), lib.rukh_engine_free)
        if not all(lib.rukh_engine_observe(self.native, table) for table in tables):
            raise MemoryError
        if settings.schedule is not None:
            lib.rukh_engine_shuffle(self.native, settings.schedule % 2**64)
        self._kernels = weakref.WeakValueDictionary[int, "CpuKernel"]()  # by pointer
        self.dispatches = CpuDispatches(self.native, self._kernels)
        self.executor = address_of(self.native)
        self.copiers = ThreadPoolExecutor(max(settings.threads - 1, 1), "rukh-copy")
        threads: list[threading.Thread] = []
        self.compiler = Compiler()
        # This comes first, in case a thread cannot start.
        self._stop = weakref.finalize(self, _stop, self.native, threads, self.compiler)
        for n in range(settings.threads if has_threads else 0):
            work = partial(_work, self.native, self._kernels, n)
            thread = threading.Thread(target=work, name=f"rukh-{n}", daemon=True)
            thread.start()
            threads.append(thread)

    def _handlers_for(
        self, observer: KernelObserver | None, counts: bool = False, is_debugged: bool = False
    ) -> "Handlers":
        from rukh.engine.cpu.handlers import Handlers

        if (key := (observer, counts, is_debugged)) not in self._handlers:
            handlers = Handlers(self.settings, *key)
            support = (handlers.support[name] for name in ("enter", "shim", "plain_shim"))
            enter, *shims = (ffi.cast("void *", address) for address in support)
            if not self._handlers:
                lib.rukh_engine_connect(self.native, ffi.cast("rukh_enter", enter), *shims)
            self._handlers.setdefault(key, handlers)
        return self._handlers[key]

    def load_translator(self) -> None:
        import_module("rukh.engine.cpu.kernel")
        self._handlers_for(None)

    def as_base(self) -> Any:
        """A pointer to its `rukh_base`, for an engine that is built on it."""
        return ffi.new("rukh_base *", lib.rukh_engine_as_base(self.native))

    def address_space(self) -> CpuSpace:
        return CpuSpace(self)

    def served_space(self, server: MemoryServer) -> ServedSpace:
        return ServedSpace(self.native, server)

    def new_kernel(
        self, space: AddressSpace, target: Target, address: int, descriptor: bytes
    ) -> "CpuKernel":
        """`space` is one of this engine's, or another engine's with the same `pointer`."""
        from rukh.engine.cpu.kernel import CpuKernel

        chosen = space.observer.of_kernel(address) if space.observer else None
        observer, reader = (None, chosen) if isinstance(chosen, CountsReader) else (chosen, None)
        handlers = self._handlers_for(observer, reader is not None, space.is_debugged)
        parts = self.notices, handlers, self.compiler
        kernel = CpuKernel(
            space, target, address, descriptor, *parts, reader, self.settings.threads
        )
        self._kernels[kernel.pointer] = kernel
        return kernel

    def back_vram(self, host_address: int, size: int) -> object:
        return None

    def close(self) -> None:
        self._stop()
        self._close_alarm()
        self.copiers.shutdown()
