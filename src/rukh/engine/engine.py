"""The CPU engine's threads. They run native code, and come back only for code to be translated."""

import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from rukh.engine._native import ffi, lib
from rukh.engine.census import Census
from rukh.engine.notices import Notices
from rukh.engine.space import AddressSpace
from rukh.settings import Settings, Tiers

if TYPE_CHECKING:
    from rukh.engine.handlers import Handlers


def _work(native: Any, number: int) -> None:
    request = ffi.new("rukh_request *")
    while (need := lib.rukh_engine_work(native, number, request)) != lib.RUKH_ENGINE_CLOSED:
        failure = ffi.from_handle(request.kernel.handle).serve(need, request.wave)
        if failure is not None:
            lib.rukh_engine_fail(native, number, failure)


def _stop(native: Any, threads: list[threading.Thread]) -> None:
    lib.rukh_engine_close(native)
    for thread in threads:
        if thread is not threading.current_thread():
            thread.join()


class Engine:
    def __init__(self, settings: Settings) -> None:
        if settings.checks or settings.schedule is not None:
            # One thread sees events in one order, and threaded code can stop at any instruction.
            settings = replace(settings, threads=1, tiers=Tiers.THREADED)
        self.settings = settings
        self.notices = Notices()
        created = lib.rukh_engine_new(settings.threads)
        if created == ffi.NULL:
            raise MemoryError
        self.native: Any = ffi.gc(created, lib.rukh_engine_free)
        if settings.checks and not lib.rukh_engine_check(created, settings.checks.value):
            raise MemoryError
        if settings.schedule is not None:
            lib.rukh_engine_shuffle(created, settings.schedule % 2**64)
        self.census = Census(self.native)
        self.executor = int(ffi.cast("uintptr_t", lib.rukh_engine_executor(created)))
        self.copiers = ThreadPoolExecutor(max(settings.threads - 1, 1), "rukh-copy")
        threads: list[threading.Thread] = []
        self._stop = weakref.finalize(self, _stop, self.native, threads)  # even if one cannot start
        for n in range(settings.threads):
            work = partial(_work, self.native, n)
            thread = threading.Thread(target=work, name=f"rukh-{n}", daemon=True)
            thread.start()
            threads.append(thread)

    @cached_property
    def handlers(self) -> "Handlers":
        """Loading LLVM waits until there is a kernel to run."""
        from rukh.engine.handlers import Handlers

        handlers = Handlers(self.settings)
        enter, shim = handlers.support["enter"], handlers.support["shim"]
        lib.rukh_engine_connect(
            self.native, ffi.cast("rukh_enter", enter), ffi.cast("void *", shim)
        )
        return handlers

    def load_translator(self) -> None:
        """Does now what the first launch would otherwise wait for."""
        import_module("rukh.engine.kernel")
        _ = self.handlers

    def address_space(self) -> AddressSpace:
        return AddressSpace(self)

    def back_vram(self, host_address: int, size: int) -> object:
        """Gives pages that only GPUs will touch any other memory that they need, which lasts as
        long as the result does. Raises `MemoryError`."""
        return None

    def close(self) -> None:
        """Cancels what is running, and waits for the threads to end."""
        self._stop()
        self.copiers.shutdown()
