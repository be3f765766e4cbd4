"""The native functions that records point to."""

from itertools import count
from pathlib import Path
from typing import NamedTuple

from rukh.engine._native import lib
from rukh.engine.checks.shadows import add_shadows
from rukh.engine.jit import jit_for
from rukh.engine.lower import functions
from rukh.engine.lower.access import WATCHED
from rukh.isa.execute import execute, traced
from rukh.isa.form import Bound
from rukh.isa.ir import Op, Type, intern
from rukh.isa.operands import Form
from rukh.isa.trace import Trace
from rukh.isa.values import U32
from rukh.settings import Check

_SYMBOLS = [functions.SYMBOL]


class Segment(NamedTuple):
    """Instructions that run one after another, and what to compile them for."""

    instructions: tuple[Bound, ...]
    exec_seen: int
    patterns: tuple[int, ...]
    dead: int


def handler_text(form: Form, checks: Check = Check.NONE) -> str:
    trace = Trace(form.wave_size)
    execute(trace, form, (U32(intern(Op.PARAMETER, Type.I32, (), n)) for n in count()))
    if Check.INIT in checks:
        add_shadows(trace)
    return functions.function([trace], dead=0, profile=WATCHED if checks else None)


def segment_text(segment: Segment) -> str:
    kinds = ((lib.RUKH_SEEN_ALL_ACTIVE, True), (lib.RUKH_SEEN_MASKED, False))
    versions = [
        traced(segment.instructions, full) for bit, full in kinds if segment.exec_seen & bit
    ]
    return functions.function(versions, segment.dead, segment.patterns)


class Handlers:
    def __init__(self, cache: Path, checks: Check) -> None:
        self.checks = checks
        self._variant = (bool(checks), Check.INIT in checks)
        self._jit = jit_for(cache)
        names = ["enter", "shim", "link", "probe", *functions.STOPS]
        found = self._jit.get("support", names, lambda: functions.support(self._jit.host.has_avx))
        self.support = dict(zip(names, found, strict=True))

    def ready(self, form: Form) -> int | None:
        """The form's handler, if it has been compiled before."""
        found = self._jit.find((form, self._variant), _SYMBOLS)
        return found[0] if found else None

    def for_form(self, form: Form) -> int:
        key = form, self._variant
        return self._jit.get(key, _SYMBOLS, lambda: handler_text(form, self.checks))[0]

    def for_segment(self, segment: Segment) -> int:
        return self._jit.get(segment, _SYMBOLS, lambda: segment_text(segment))[0]
