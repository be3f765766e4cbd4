"""A kernel of the CPU engine, which translates its code as its waves ask."""

import threading
import time
import traceback
import weakref
from collections import deque
from dataclasses import replace
from typing import Any

from rukh.analysis.decode_cache import CodeAddress, DecodedInstruction
from rukh.engine.counting import CountsReader
from rukh.engine.cpu._native import ffi, lib
from rukh.engine.cpu.compiler import Compiler, Job, Urgency
from rukh.engine.cpu.counts import Counts
from rukh.engine.cpu.handlers import Handlers
from rukh.engine.cpu.images import Image
from rukh.engine.cpu.threaded import ThreadedCode
from rukh.engine.cpu.tiering import Tiering
from rukh.engine.fault import Fault, Outcome
from rukh.engine.kernel import Kernel
from rukh.engine.notices import Notices
from rukh.engine.pointers import address_of
from rukh.engine.protocols import AddressSpace
from rukh.settings import DEBUGGED
from rukh.targets import Target

_SAVING_SECONDS = 2.0  # after a change, so that one write takes in those that follow


class CpuKernel(Kernel):
    def __init__(
        self,
        space: AddressSpace,
        target: Target,
        address: int,
        descriptor: bytes,
        notices: Notices,
        handlers: Handlers,
        compiler: Compiler,
        reader: CountsReader | None = None,
        threads: int = 0,
    ) -> None:
        """With a `reader` it is counted, on so many `threads`, and `handlers` must count."""
        super().__init__(space, target, address, descriptor, notices, handlers.exact)
        self.space, self._compiler, self._policy = space, compiler, handlers.policy
        self._native = native = ffi.new("rukh_kernel *", {"descriptor": address})
        self.pointer = address_of(native)
        native.space = ffi.cast("rukh_space *", space.pointer)
        native.observed = ffi.cast("void *", space.observer.pointer if space.observer else 0)
        self._observer, self._is_debugged = handlers.observer or reader, handlers.policy is DEBUGGED
        native.observers = handlers.observer.audience if handlers.observer else 0
        counts = None
        if reader:
            counts = Counts(self, target, descriptor, threads)
            native.counts = counts.native
            reader.follow(counts)
        ffi.buffer(ffi.addressof(native.startup))[:] = ffi.buffer(self.startup.native)
        self._threaded = ThreadedCode(self, handlers, counts)
        self._published: set[CodeAddress] = set()
        self._awaited = deque[Job]()  # jobs for the thread of the wave that asked
        self._one_at_a_time, self._is_saved = threading.Lock(), True
        self._image = Image(self, handlers) if self._policy.remembers else None
        self.tiering = Tiering(native, self._threaded, handlers, self._image, weakref.proxy(self))
        with self.lock:
            self._restore()
            if self.first in self._threaded.places:
                native.first = self._threaded.record(self.first)
            else:
                native.first = self._threaded.placeholder(self.first)

    def serve(self, need: int, request: Any) -> Outcome | None:
        """Answers a `rukh_request`, so that its wave can go on; or says how the wave fails."""
        wave, outcome = request.wave, None
        place = wave.next or wave  # which has no record after a jump to a new address
        address = CodeAddress(place.pc, place.mode)
        try:
            if need == lib.RUKH_AT_ALERT:
                reason = address_of(lib.rukh_alert_reason(request))
                lib.rukh_alert_answer(request, self.space.confirms_alert(reason))
                return None
            if need == lib.RUKH_AT_HOT:
                with self._one_at_a_time:
                    self.tiering.on_reached(address, wave)
                return None
            with self.lock:
                if need == lib.RUKH_AT_UNDECODED:
                    outcome = self._decode(address, wave)
                elif need == lib.RUKH_AT_UNCOMPILED:
                    self._compile_handler(address)
                elif need == lib.RUKH_AT_WARM:
                    self.tiering.on_warm()
                else:
                    self.tiering.on_misses(request.record)
            self._do_awaited()
        except Exception:  # the dispatch must end, or whoever waits for it would hang
            self.failure = traceback.format_exc()
            return Outcome.ENGINE_ERROR
        return outcome

    def _decode(self, address: CodeAddress, wave: Any) -> Outcome | None:
        record = self._threaded.record(address)
        if record is None:
            wave.pc = address.pc
            return Outcome.MEMORY_FAULT
        if not wave.next:
            self._publish(address)
        if address == self.first:
            self._native.first = record
        wave.next = record
        self.note_change()
        return None

    def _publish(self, address: CodeAddress) -> None:
        """Lets the scheduler follow indirect jumps there."""
        if address not in self._published:
            self._published.add(address)
            lib.rukh_kernel_publish(self._native, self._threaded.record(address))

    def _compile_handler(self, address: CodeAddress) -> None:
        self._threaded.compile_handler(address)
        stretch, index = self._threaded.places[address]
        if index not in stretch.noted:
            self.note_change()

    # Jobs for the compiler's thread. Each keeps the kernel alive.

    def submit(self, job: Job, urgency: Urgency) -> None:
        if self._policy.waits_for_compiler:
            self._awaited.append(job)
        else:
            self._compiler.submit(self._keeping_alive(job), urgency)

    def _keeping_alive(self, job: Job) -> Job:
        yield from job

    def _do_awaited(self) -> None:
        if not self._awaited:
            return
        with self._one_at_a_time:
            while self._awaited:
                for seconds in self._awaited.popleft():
                    time.sleep(seconds or 0)

    def note_change(self) -> None:
        if self._image and self._is_saved:
            self._is_saved = False
            self._compiler.submit(self._save(self._image), Urgency.SAVING)

    def _save(self, image: Image) -> Job:
        yield _SAVING_SECONDS
        with self.lock:
            self._is_saved = True
            published = sorted((pc - self.entry, mode) for pc, mode in self._published)
            data = image.pack(self._threaded, (published, self.tiering.saved()))
        self.tiering.save_profile()
        image.put(b"records", data)

    def _restore(self) -> None:
        data = self._image and self._image.get(b"records")
        if self._image and data and (more := self._image.restore(data, self._threaded)):
            published, tiering = more
            for offset, mode in published:
                self._publish(CodeAddress(self.entry + offset, mode))
            self.tiering.restore(tiering)

    # What others ask of it.

    def is_current(self, descriptor: bytes) -> bool:
        """The same code may have been loaded under another name, which observers go by."""
        observer = self.space.observer
        is_seen_alike = not observer or observer.of_kernel(self.address) is self._observer
        is_run_alike = is_seen_alike and self._is_debugged == self.space.is_debugged
        return is_run_alike and super().is_current(descriptor)

    def entry_points(self) -> list[CodeAddress]:
        with self.lock:
            return [self.first, *sorted(self._published)]

    def approximate_instructions(self) -> frozenset[str]:
        return frozenset(self._threaded.approximate_instructions())

    def _decoded_at(self, pc: int) -> list[DecodedInstruction]:
        with self.lock:  # records from an image come with no instructions
            for stretch, index in self._threaded.places.at(pc):
                self._threaded.instruction(CodeAddress(pc, stretch.records[index].mode))
        return super()._decoded_at(pc)

    def entry_at(self, pc: int, mode: int) -> Any:
        """A record from which a wave goes on there. It decodes nothing until one does."""
        with self.lock:
            key, threaded = CodeAddress(pc, mode), self._threaded
            return threaded.record(key) if key in threaded.places else threaded.placeholder(key)

    def single_step(self, pc: int, mode: int) -> Any:
        """A record that runs the threaded code of the instruction there."""
        with self.lock:
            return self._threaded.single_step(CodeAddress(pc, mode))

    def fault(self, dispatch_pointer: int) -> Fault:
        fault = super().fault(dispatch_pointer)
        if fault.registers and self.tiering.linked:  # it may have been within a block
            return replace(fault, registers=replace(fault.registers, is_exact=False))
        return fault
