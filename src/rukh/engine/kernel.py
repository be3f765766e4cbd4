"""A kernel that is ready to dispatch, and what its waves ask of Python as they run."""

import threading
import traceback
import weakref
from typing import Any

from rukh.codeobj.descriptor import KernelDescriptor
from rukh.engine._native import ffi, lib
from rukh.engine.fault import Fault, Outcome, Registers
from rukh.engine.listing import Key, Listing, Step
from rukh.engine.program import Program
from rukh.engine.segments import Compiler
from rukh.engine.space import AddressSpace, Permission
from rukh.engine.startup import Startup
from rukh.engine.wholes import Wholes
from rukh.isa.disasm import disassemble
from rukh.settings import Tiers
from rukh.targets import Target

DESCRIPTOR_BYTES = 64

# A sample stands for about a thousand executions, and compiling an instruction costs as much as
# running it a hundred thousand times in threaded code. What compiling too soon can lose grows with
# the kernel, so the heat that it takes does too. Once part of a small kernel has proved hot, the
# rest follows sooner.
_HOT, _HOTTEST, _HOT_NEAR_HOT, _SMALL_KERNEL = 16, 256, 3, 400
_STEPS_PER_SAMPLE = 2  # so that looking over a kernel's shapes costs a fraction of running it


class Kernel:
    fallback = ""  # why another engine has left it to the CPU, if one has

    def __init__(
        self, space: AddressSpace, target: Target, address: int, descriptor: bytes
    ) -> None:
        startup = Startup(target, KernelDescriptor.parse(descriptor))
        self.wave_size = startup.wave_size
        self.vgprs = startup.vgprs
        self.uses_scratch = startup.uses_scratch
        self.entry = (address + startup.entry_offset) % 2**64
        self._target, self._descriptor = target, descriptor
        self._lock = threading.Lock()
        self._error = ""
        self._startup, self._is_all_threaded = startup, True
        self._published: set[Key] = set()

        handlers, tiers = space.engine.handlers, space.engine.settings.tiers
        threaded = tiers is not Tiers.COMPILED
        self._listing = Listing(space, target, startup)
        self._program = Program(self._listing, handlers, threaded, space.engine.notices)
        self._first = Key(self.entry, startup.mode)
        self._handle = ffi.new_handle(weakref.proxy(self))
        self._native = ffi.new("rukh_kernel *")
        self._native.space = space.native
        wholes = Wholes(self._native, self._first, self._program, handlers)
        self._compiler = Compiler(self._program, handlers, wholes, profiled=threaded)
        self._native.descriptor = address
        if space.watch:
            self._native.extents = space.watch.extents
        self._native.handle = self._handle
        self._native.first = self._program.placeholder(self._first)
        self._native.hot = _HOT if tiers is Tiers.AUTO else 0
        startup.describe(self._native)
        self.pointer = int(ffi.cast("uintptr_t", self._native))

    def approximate_instructions(self) -> frozenset[str]:
        """The mnemonics that waves have executed and that may differ from hardware's results."""
        with self._lock:
            return frozenset(self._program.approximate)

    def is_current(self, descriptor: bytes) -> bool:
        return descriptor == self._descriptor and self._listing.is_current()

    def serve(self, need: int, wave: Any) -> Outcome | None:
        """Lets the wave go on, or says how it fails."""
        try:
            with self._lock:
                outcome = self._serve(need, wave)
            self._compiler.catch_up()
        except Exception:  # the dispatch must end, or whoever waits for it would hang
            self._error = traceback.format_exc()
            return Outcome.ENGINE_ERROR
        return outcome

    def _serve(self, need: int, wave: Any) -> Outcome | None:
        jumped = wave.next == ffi.NULL
        place = wave if jumped else wave.next
        key = Key(place.pc, place.mode)
        if need == lib.RUKH_AT_UNCOMPILED:
            self._program.compile_handler(key)
        elif need == lib.RUKH_AT_WARM:
            if self._native.samples >= self._native.warm:  # or another thread was first
                self._native.samples, self._native.warm = 0, min(2 * self._native.warm, 2**31)
                self._program.use_shapes()
        elif need == lib.RUKH_AT_HOT:
            self._is_all_threaded = False
            self._compiler.plan(key, wave)
            if self._native.hot and len(self._program.places) <= _SMALL_KERNEL:
                self._native.hot = _HOT_NEAR_HOT
        else:
            record = self._program.record(key)
            if record is None:
                wave.pc = key.pc
                return Outcome.MEMORY_FAULT
            if jumped and key not in self._published:
                self._published.add(key)
                lib.rukh_kernel_publish(self._native, record)
            if self._native.hot and (size := len(self._program.places)) > _SMALL_KERNEL:
                self._native.hot = min(_HOT * size // _SMALL_KERNEL, _HOTTEST)
                self._native.warm = max(self._native.warm, size // _STEPS_PER_SAMPLE)
            if key == self._first:
                self._native.first = record
            wave.next = record
        return None

    def _steps_at(self, pc: int) -> list[Step]:
        with self._lock:
            return [step for key, step in self._listing.steps.items() if key.pc == pc]

    def instruction_at(self, pc: int) -> str:
        """As assembly, if it has been decoded."""
        instructions = filter(None, (step.instruction for step in self._steps_at(pc)))
        return next((disassemble(self._target, each) for each in instructions), "")

    def fault(self, dispatch_pointer: int) -> Fault:
        """Describes a dispatch of this kernel that did not complete."""
        dispatch = ffi.cast("rukh_dispatch *", dispatch_pointer)
        outcome, fault = Outcome(dispatch.outcome), dispatch.fault
        steps = self._steps_at(fault.pc)
        instruction = steps[0].instruction if steps else None
        reason, code = "", 0
        if outcome is Outcome.ENGINE_ERROR:
            reason = self._error or "the host is out of memory"
        elif outcome is Outcome.ILLEGAL_INSTRUCTION:
            reasons = (step.reason for step in steps if step.reason)
            reason = next(reasons, "it is not implemented for the values that it was given")
            if instruction and instruction.name.startswith("ds_gws_") and not dispatch.gws:
                reason = "it needs a cooperative launch, whose queue has GWS counters"
            elif instruction and instruction.name == "s_sethalt":
                reason = "it halts the wave, which only a debugger could resume"
        elif outcome is Outcome.TRAP and instruction:
            code = instruction.fields["simm16"]
            reason = f"its handler failed at {fault.address:#x}" if fault.address else ""
        return Fault(
            outcome=outcome,
            pc=fault.pc,
            address=fault.address,
            bytes=fault.bytes,
            permission=Permission(fault.permission),
            group=tuple(fault.group),
            wave=fault.wave,
            lane=fault.lane,
            code=code,
            instruction=self.instruction_at(fault.pc),
            reason=reason,
            exceptions=fault.exceptions,
            registers=self._registers(dispatch.saved),
        )

    def _registers(self, saved: Any) -> Registers | None:
        if not (saved and saved.is_filled):
            return None
        row = 4 * self.wave_size
        return Registers(
            self.wave_size,
            saved.mode,
            ffi.buffer(saved.scalars)[:],
            ffi.buffer(saved.vectors)[: row * self._startup.plain_vgprs],
            ffi.buffer(saved.accumulators)[: row * self._startup.agprs],
            self._is_all_threaded,
        )
