"""The checks, as the engine's observer."""

import re
from functools import cache, cached_property
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from rukh.checks._native import ffi, lib
from rukh.checks.audience import Audience
from rukh.checks.shadow_map import ShadowMap
from rukh.codeobj.names import is_matched
from rukh.engine import AddressSpace
from rukh.engine.pointers import address_of
from rukh.settings import Check, Settings
from rukh.text import quoted, say

if TYPE_CHECKING:  # these and the modules that use them are slow to import
    from rukh.analysis.decode_cache import DecodeCache, DecodedInstruction
    from rukh.checks.kernel_hazards import KernelHazards
    from rukh.engine.kernel import Kernel
    from rukh.ir.block import IrBlock
    from rukh.isa.operands import Form

_FOR_ACCESSES_ALONE = Check.MEMORY | Check.NAN | Check.LEAK
_RUNTIMES = "__amd_rocclr_"  # how the names of HIP's own kernels begin
_FILL_OR_COPY = re.compile(
    rf"{_RUNTIMES}(fill|copy)Buffer(Aligned)?|rukh_(fill|copy_(mis)?aligned)"
)


def is_fill_or_copy(symbol: str) -> bool:
    """Whether it is one of the kernels by which a runtime does those."""
    return bool(_FILL_OR_COPY.fullmatch(symbol))


@cache
def _sources() -> bytes:
    from rukh.llvm.backend import source_digest

    return source_digest("checks/**/*.py", "checks/native/api.h")


class KernelChecks:
    """A `rukh.engine.protocols.KernelObserver`."""

    def __init__(self, checks: Check, has_footprint: bool = False) -> None:
        self._checks = checks
        self.audience: int = sum(Audience[str(check.name)] for check in checks & ~Check.LEAK)
        self.audience |= Audience.FOOTPRINT.value if has_footprint else 0
        self.sees_instructions = bool(checks & ~_FOR_ACCESSES_ALONE)
        self.is_on_demand = self.sees_instructions and Check.NAN not in checks
        self._hazards = WeakKeyDictionary["DecodeCache", "KernelHazards"]()

    @cached_property
    def instrumentation(self) -> bytes:
        shadowed = self._checks & (Check.INIT | Check.NAN)
        return _sources() + bytes([shadowed.value, self.sees_instructions])

    @property
    def identity(self) -> bytes:
        return self.instrumentation + bytes([Check.HAZARD in self._checks])

    def instrument(self, ir: "IrBlock", form: "Form") -> None:
        from rukh.checks.nan_makers import NanMakers
        from rukh.checks.shadow_registers import Shadows, instrument
        from rukh.checks.unwritten_bits import UnwrittenBits

        shadows: list[Shadows] = [UnwrittenBits(ir)] if Check.INIT in self._checks else []
        instrument(ir, shadows + ([NanMakers(ir, form)] if Check.NAN in self._checks else []))

    def note(self, inst: "DecodedInstruction", kernel: "Kernel") -> bytes:
        from rukh.checks.facts import facts_of
        from rukh.checks.kernel_hazards import KernelHazards

        pc, hazard = inst.address.pc, b""
        if Check.HAZARD in self._checks:
            hazard = self._hazards.setdefault(kernel.decoded, KernelHazards()).at(pc, kernel)
        return facts_of(inst, kernel.decoded, pc - kernel.address, hazard)


class Checks:
    """A `rukh.engine.Observer`."""

    def __init__(self, checks: Check, kernels: str | None = None) -> None:
        """`kernels` is a pattern for the names of those that are to be checked."""
        tables = (f"{str(each.name).lower()}_check" for each in Audience)
        self.handlers = [address_of(ffi.addressof(lib, table)) for table in tables]
        self._checks, self._kernels = checks, kernels
        self.has_matched = False  # whether the pattern has, for any kernel so far
        self._whole = KernelChecks(checks)
        # On RDNA4, ROCr's copy kernels lack a wait that LLVM would add.
        self._of_rocr = KernelChecks(checks & ~Check.HAZARD)
        self._of_transfers = KernelChecks(checks & Check.MEMORY, Check.RACE in checks)

    @classmethod
    def of(cls, settings: Settings) -> "Checks | None":
        return cls(settings.checks, settings.checked_kernels) if settings.checks else None

    def say_if_unmatched(self, option: str) -> None:
        """Once the kernels have run, with the name under which the user gave the pattern."""
        if self._kernels is not None and not self.has_matched:
            say(f"{option} {quoted(self._kernels)} matched no kernel")

    def observe(self, space: AddressSpace) -> ShadowMap:
        return ShadowMap(space, Check.INIT in self._checks, self._for_kernel)

    def _for_kernel(self, symbol: str, is_of_rocr: bool) -> KernelChecks | None:
        """A runtime's other kernels are always checked, since some of them order streams."""
        chosen = self._of_rocr if is_of_rocr else self._whole
        chosen = self._of_transfers if is_fill_or_copy(symbol) else chosen
        is_always = is_fill_or_copy(symbol) or symbol.startswith(_RUNTIMES)
        is_wanted = self._kernels is None or is_matched(symbol, self._kernels)
        if is_wanted:
            self.has_matched = True
        return chosen if (is_wanted or is_always) and chosen.audience else None
