"""A kernel of the CPU engine, which translates its code as its waves ask."""

import traceback
from dataclasses import replace
from typing import Any

from rukh.analysis.decode_cache import CodeAddress
from rukh.engine.cpu._native import ffi, lib
from rukh.engine.cpu.handlers import Handlers
from rukh.engine.cpu.threaded import ThreadedCode
from rukh.engine.cpu.tiering import Tiering
from rukh.engine.fault import Fault, Outcome
from rukh.engine.kernel import Kernel
from rukh.engine.notices import Notices
from rukh.engine.pointers import address_of
from rukh.engine.protocols import AddressSpace
from rukh.targets import Target


class CpuKernel(Kernel):
    def __init__(
        self,
        space: AddressSpace,
        target: Target,
        address: int,
        descriptor: bytes,
        notices: Notices,
        handlers: Handlers,
    ) -> None:
        super().__init__(space, target, address, descriptor, notices)
        self.space = space
        self._native = native = ffi.new("rukh_kernel *", {"descriptor": address})
        self.pointer = address_of(native)
        self._threaded = ThreadedCode(self, handlers)
        self.tiering = Tiering(native, self._threaded, handlers)
        self._published: set[CodeAddress] = set()
        native.space = ffi.cast("rukh_space *", space.pointer)
        native.observed = ffi.cast("void *", space.observer.pointer if space.observer else 0)
        native.first = self._threaded.placeholder(self.first)
        ffi.buffer(ffi.addressof(native.startup))[:] = ffi.buffer(self.startup.native)

    def serve(self, need: int, request: Any) -> Outcome | None:
        """Answers a `rukh_request`, so that its wave can go on; or says how the wave fails."""
        wave, outcome = request.wave, None
        place = wave.next or wave  # which has no record after a jump to a new address
        address = CodeAddress(place.pc, place.mode)
        try:
            with self.lock:
                if need == lib.RUKH_AT_UNDECODED:
                    outcome = self._decode(address, wave)
                elif need == lib.RUKH_AT_UNCOMPILED:
                    self._threaded.compile_handler(address)
                elif need == lib.RUKH_AT_WARM:
                    self.tiering.on_warm()
                elif need == lib.RUKH_AT_HOT:
                    self.tiering.on_hot(address, wave)
                else:
                    self.tiering.on_misses(request.record)
            self.tiering.compile_queued()
        except Exception:  # the dispatch must end, or whoever waits for it would hang
            self.failure = traceback.format_exc()
            return Outcome.ENGINE_ERROR
        return outcome

    def _decode(self, address: CodeAddress, wave: Any) -> Outcome | None:
        record = self._threaded.record(address)
        if record is None:
            wave.pc = address.pc
            return Outcome.MEMORY_FAULT
        if not wave.next and address not in self._published:
            self._published.add(address)
            lib.rukh_kernel_publish(self._native, record)
        self.tiering.on_decoded()
        if address == self.first:
            self._native.first = record
        wave.next = record
        return None

    def single_step(self, pc: int, mode: int) -> Any:
        """A record that runs the threaded code of the instruction there."""
        with self.lock:
            return self._threaded.single_step(CodeAddress(pc, mode))

    def fault(self, dispatch_pointer: int) -> Fault:
        fault = super().fault(dispatch_pointer)
        if fault.registers and self.tiering.has_compiled:  # it may have been within a segment
            return replace(fault, registers=replace(fault.registers, is_exact=False))
        return fault
