"""The native functions that records point to."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from rukh.engine.cpu._native import lib
from rukh.engine.cpu.lower import functions, fused
from rukh.engine.cpu.lower.access import OBSERVED
from rukh.engine.cpu.lower.functions import SYMBOL, Version
from rukh.engine.cpu.specialised import Specialisation, specialised_text
from rukh.engine.protocols import Observer
from rukh.ir.block import IrBlock
from rukh.ir.ops import Op
from rukh.ir.values import U32, leaf
from rukh.isa.execute import execute, translate
from rukh.isa.form import Bound
from rukh.isa.operands import Form
from rukh.llvm.host import Host
from rukh.llvm.jit import Library, jit_for
from rukh.settings import Settings

_SYMBOLS = [SYMBOL]
# Everything that decides what LLVM IR a key stands for, from the root of the package.
_SOURCES: tuple[str, ...] = ("targets/*.py", "ir/*.py", "isa/**/*.py", "analysis/*.py")
_SOURCES += ("engine/native/*.h", "engine/cpu/**/*.py", "engine/cpu/native/*.h")


class Segment(NamedTuple):
    """Instructions that run one after another, and what to compile them for."""

    instructions: tuple[Bound, ...]
    patterns: tuple[int, ...]
    dead: int
    versions: tuple[Version, ...] = (Version(),)

    @property
    def wave_size(self) -> int:
        return self.instructions[0].form.wave_size


def excess_parameters(bound: Bound) -> tuple[int, ...]:
    """The parameters that a record has no room for. They are constants in its own handler."""
    return bound.parameters[lib.RUKH_PARAMETERS :]


def handler_text(form: Form, observer: Observer | None = None, excess: tuple[int, ...] = ()) -> str:
    ir = IrBlock(form.wave_size)
    in_record = (leaf(Op.PARAMETER, n) for n in range(lib.RUKH_PARAMETERS))
    execute(ir, form, [*in_record, *map(U32, excess)])
    if observer:
        observer.instrument(ir)
    return functions.function({Version(): ir}, dead=0, profile=OBSERVED if observer else None)


def segment_text(segment: Segment) -> str:
    blocks = {
        version: translate(segment.instructions, version.known) for version in segment.versions
    }
    return functions.function(blocks, segment.dead, segment.patterns)


class Handlers:
    """Compiles each of them once, for all of an engine's kernels."""

    def __init__(self, settings: Settings, observer: Observer | None) -> None:
        self.policy, self.observer = settings.tiering, observer
        host = Host.chosen(settings.host_code)
        self._variant = observer.instrumentation if observer else None
        self._jit = jit_for(settings.cache, host, _SOURCES)
        names = ["enter", "shim", "link", "step", "value_profile", *functions.STOPS]
        support = self._keep("support", names, lambda: functions.support(host.has("avx")))
        self.support = {name: int(support[name]) for name in names}

    def _keep(self, key: Hashable, symbols: list[str], make: Callable[[], str]) -> Library:
        """There are only so many forms, and all kernels share them."""
        kept = self._jit.kept
        return kept.get(key) or kept.setdefault(key, self._jit.get(key, symbols, make))

    def ready(self, what: Form | Specialisation) -> int | None:
        """Its handler, if that has been compiled before."""
        key, kept = (what, self._variant), self._jit.kept
        library = kept.get(key)
        if library is None and (found := self._jit.find(key, _SYMBOLS)):
            library = kept.setdefault(key, found)
        return int(library[SYMBOL]) if library else None

    def for_instruction(self, bound: Bound) -> int:
        form, excess = bound.form, excess_parameters(bound)
        key = form, self._variant, *excess
        library = self._keep(key, _SYMBOLS, lambda: handler_text(form, self.observer, excess))
        return int(library[SYMBOL])

    def for_specialisation(self, specialisation: Specialisation) -> int:
        key = specialisation, self._variant
        return int(self._keep(key, _SYMBOLS, lambda: specialised_text(specialisation))[SYMBOL])

    def for_segment(self, segment: Segment) -> Library:
        """The caller must keep the library for as long as a wave may be running it."""
        return self._jit.get(segment, _SYMBOLS, lambda: segment_text(segment))

    def for_fused(self, kernel: fused.FusedGroup) -> Library:
        """The caller must keep the library for as long as a workgroup may be running it."""
        return self._jit.get(kernel, _SYMBOLS, lambda: fused.text(kernel))
