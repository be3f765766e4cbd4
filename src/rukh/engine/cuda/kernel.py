"""A kernel on the cuda engine: its compilations, its plans, and its twin on the CPU engine."""

import math
import weakref
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from rukh.analysis.decode_cache import CodeAddress
from rukh.engine._native import ffi as engine_ffi
from rukh.engine.cuda._native import ffi
from rukh.engine.cuda.abi import RECIPROCAL_BITS, WARP
from rukh.engine.cuda.compilation import Compilation
from rukh.engine.cuda.contexts import Context, Program
from rukh.engine.cuda.executor import Executor
from rukh.engine.cuda.grids import Triple
from rukh.engine.cuda.translation import Variant, kernarg_slot
from rukh.engine.cuda.translator import Translator
from rukh.engine.fault import Fault, Outcome
from rukh.engine.pointers import address_of
from rukh.isa.mode import Exact
from rukh.settings import Numerics
from rukh.targets import Target

if TYPE_CHECKING:
    from rukh.engine.cuda.space import CudaSpace

_MOST_PLANS = 64

Plans = dict[tuple[int, ...], Any]  # `rukh_plan`s, by the workgroup's shape, LDS and scratch


def _withdraw(executor: Executor, plans: Plans) -> None:
    for plan in plans.values():
        executor.remove_plan(plan)


class CudaKernel(Translator):
    def __init__(self, space: "CudaSpace", target: Target, address: int, descriptor: bytes) -> None:
        engine = space.engine
        exact = Exact.DOTS if engine.settings.numerics is Numerics.EXACT else Exact.NONE
        super().__init__(space, target, address, descriptor, engine.cpu.notices, exact)
        self._on_cpu = engine.cpu.new_kernel(space, target, address, descriptor)
        self.space, self.target, self.pointer = space, target, self._on_cpu.pointer
        self.name = partial(engine.kernel_name, space, address)
        self.announced: set[str] = set()  # reasons for running on the CPU
        self._compilations: dict[Variant, Compilation] = {}
        self._plans: Plans = {}  # those that C has
        weakref.finalize(self, _withdraw, engine.native, self._plans).atexit = False

    def compilation(self, shape: Triple, dispatch: Any) -> Compilation:
        """For the dispatch's workgroups of that shape. The first call starts it."""
        lds_bytes = self.rounded_lds(dispatch.lds_bytes)
        fixed_lds = lds_bytes if lds_bytes == self.fixed_lds else None
        private_bytes = 0 if self.has_dynamic_stack else dispatch.private_bytes
        variant = Variant.of(shape, self.wave_size, fixed_lds, private_bytes)
        with self.lock:
            if variant not in self._compilations:
                self._compilations[variant] = Compilation(self, variant)
            return self._compilations[variant]

    def program_of(self, compilation: Compilation) -> Program:
        """Gives the finished program, and prints the notices of all that a wave can reach."""
        program, compiled = compilation.program(), compilation.compiled
        assert compiled is not None
        self._approximate = self._approximate.union(compiled.approximate)
        for doubt in compiled.doubts:
            self._notices.say(doubt)
        return program

    @cached_property
    def is_alike_on_cpu(self) -> bool:
        """Whether its results are the same there. Raises `Untranslatable`."""
        with self.lock:
            return self.has_the_cpus_bits()

    def plan(self, program: Program, context: Context, shape: Triple, dispatch: Any) -> Any:
        """A `rukh_plan` for the dispatch's workgroups of that shape."""
        translation, items = program.translation, math.prod(shape)
        lds_bytes, slot = self.rounded_lds(dispatch.lds_bytes), kernarg_slot(self.native)
        reciprocals = [-(-(1 << RECIPROCAL_BITS) // n) for n in shape[:2]]
        fixed = {"entry": self.entry, "lds_bytes": lds_bytes, "items": items}
        fields = {
            "kernel": ffi.cast("rukh_kernel *", self.pointer),
            "group": shape,
            "lds_bytes": dispatch.lds_bytes,
            "private_bytes": dispatch.private_bytes,
            "space": ffi.cast("rukh_space *", self.space.pointer),
            "map": self.space.mappings.native,
            "startup": ffi.cast("rukh_startup *", address_of(self.native)),
            "context": context.native,
            "function": ffi.cast("void *", int(program.functions[context])),
            "threads": -(-items // self.wave_size) * WARP,
            "shared_bytes": lds_bytes + translation.shared_bytes,
            "argument_bytes": translation.argument_bytes,
            "kernarg_slot": -1 if slot is None else slot,
            "uses_queues_scratch": not translation.local_bytes,
            "fixed": fixed | {"shape": shape[:2], "reciprocals": reciprocals},
            "speculation_count": len(translation.speculations),
            "speculations": [
                (it.request, len(it.roots), it.roots) for it in translation.speculations
            ],
        }
        return ffi.new("rukh_plan *", fields)

    def fetch_preloaded(self, dispatch: Any) -> None:
        """Brings the host's pages up to date with the arguments that waves find in registers."""
        preloaded = dispatch.kernarg_address + self.native.preload_offset
        self.space.read_some(preloaded, 4 * self.native.preload_words)

    def publish(self, plan: Any) -> None:
        """Lets C repeat launches by it."""
        key, executor = (*plan.group, plan.lds_bytes, plan.private_bytes), self.space.engine.native
        with self.lock:
            if key in self._plans:
                return
            if len(self._plans) == _MOST_PLANS:
                executor.remove_plan(self._plans.pop(next(iter(self._plans))))
            self._plans[key] = plan
            executor.add_plan(plan)

    def is_current(self, descriptor: bytes) -> bool:
        is_same = super().is_current(descriptor) and self._on_cpu.is_current(descriptor)
        return is_same and all(each.is_current() for each in list(self._compilations.values()))

    def approximate_instructions(self) -> frozenset[str]:
        return super().approximate_instructions() | self._on_cpu.approximate_instructions()

    def fault(self, dispatch_pointer: int) -> Fault:
        dispatch = engine_ffi.cast("rukh_dispatch *", dispatch_pointer)
        if dispatch.engine_state and not self.failure:  # it ran on the CPU
            return self._on_cpu.fault(dispatch_pointer)
        if dispatch.outcome == Outcome.ENGINE_ERROR and not self.failure:
            self.failure = self.space.engine.native.error()
        self._decode_at(dispatch.fault.pc)
        return super().fault(dispatch_pointer)

    def _decode_at(self, pc: int) -> None:
        """The compiler decoded the kernel in a process of its own."""
        with self.lock:
            results = filter(None, (each.compiled for each in self._compilations.values()))
            modes = [mode for it in results for at, mode in it.illegal if self.entry + at == pc]
            for mode in modes or [self.first.mode]:
                if inst := self.decoded.at(CodeAddress(pc, mode)):
                    _ = inst.usage  # which gives it any reason for being illegal
