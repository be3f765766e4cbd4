"""The native functions that records point to."""

from collections.abc import Callable, Hashable
from itertools import chain
from typing import NamedTuple

from rukh.engine._native import lib
from rukh.engine.checks.shadows import add_shadows
from rukh.engine.host import Host
from rukh.engine.jit import Library, jit_for
from rukh.engine.lower import functions, whole
from rukh.engine.lower.access import WATCHED
from rukh.engine.lower.functions import SYMBOL, Version
from rukh.engine.shapes import Shape, shape_text
from rukh.isa.execute import execute, traced
from rukh.isa.form import Bound
from rukh.isa.ir import Op, Type, intern
from rukh.isa.operands import Form
from rukh.isa.trace import Trace
from rukh.isa.values import U32
from rukh.settings import Check, Settings

_SYMBOLS = [SYMBOL]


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


def handler_text(form: Form, checks: Check = Check.NONE, excess: tuple[int, ...] = ()) -> str:
    trace = Trace(form.wave_size)
    in_record = (intern(Op.PARAMETER, Type.I32, (), n) for n in range(lib.RUKH_PARAMETERS))
    execute(trace, form, chain(map(U32, in_record), map(U32, excess)))
    if Check.INIT in checks:
        add_shadows(trace)
    return functions.function({Version(): trace}, dead=0, profile=WATCHED if checks else None)


def segment_text(segment: Segment) -> str:
    traces = {version: traced(segment.instructions, version.known) for version in segment.versions}
    return functions.function(traces, segment.dead, segment.patterns)


class Handlers:
    def __init__(self, settings: Settings) -> None:
        self.checks = checks = settings.checks
        host = Host.chosen(settings.host_code)
        self._variant = (bool(checks), Check.INIT in checks)
        self._jit = jit_for(settings.cache, host)
        names = ["enter", "shim", "link", "survey", *functions.STOPS]
        support = self._keep("support", names, lambda: functions.support(host.has("avx")))
        self.support = {name: int(support[name]) for name in names}

    def _keep(self, key: Hashable, symbols: list[str], make: Callable[[], str]) -> Library:
        """There are only so many forms, and all kernels share them."""
        kept = self._jit.kept
        return kept.get(key) or kept.setdefault(key, self._jit.get(key, symbols, make))

    def ready(self, what: Form | Shape) -> int | None:
        """Its handler, if that has been compiled before."""
        key, kept = (what, self._variant), self._jit.kept
        library = kept.get(key)
        if library is None and (found := self._jit.find(key, _SYMBOLS)):
            library = kept.setdefault(key, found)
        return int(library[SYMBOL]) if library else None

    def for_instruction(self, bound: Bound) -> int:
        form, excess = bound.form, excess_parameters(bound)
        key = form, self._variant, *excess
        library = self._keep(key, _SYMBOLS, lambda: handler_text(form, self.checks, excess))
        return int(library[SYMBOL])

    def for_shape(self, shape: Shape) -> int:
        return int(self._keep((shape, self._variant), _SYMBOLS, lambda: shape_text(shape))[SYMBOL])

    def for_segment(self, segment: Segment) -> Library:
        """The caller keeps it for as long as a wave may be running it."""
        return self._jit.get(segment, _SYMBOLS, lambda: segment_text(segment))

    def for_whole(self, kernel: whole.Whole) -> Library:
        """The caller keeps it too."""
        return self._jit.get(kernel, _SYMBOLS, lambda: whole.text(kernel))
