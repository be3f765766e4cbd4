"""Whole functions: handlers, compiled segments, and the few that the scheduler needs."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from rukh.engine._native import lib
from rukh.engine.lower import lockstep
from rukh.engine.lower.access import WATCHED, Profile
from rukh.engine.lower.ahead import Ahead, Guesses
from rukh.engine.lower.code import CONVENTION, METADATA, PARAMETERS, RECORD_BYTES, Code
from rukh.engine.lower.dense import DenseBody
from rukh.engine.lower.sparse import SparseBody
from rukh.isa.instruction import EXEC
from rukh.isa.ir import Node
from rukh.isa.trace import NOTHING, Active, Branch, Event, Jump, Known, Trace

SYMBOL = "run"
_EVENTS: dict[Event, int] = {event: getattr(lib, f"RUKH_AFTER_{event.name}") for event in Event}
_ATTRIBUTES = 'nounwind "min-legal-vector-width"="512"'
_TESTS = {Active.NONE: ("eq", 0), Active.SOME: ("ne", 0), Active.ALL: ("eq", -1)}
STOPS = {
    "illegal": lib.RUKH_AT_ILLEGAL,
    "undecoded": lib.RUKH_AT_UNDECODED,
    "uncompiled": lib.RUKH_AT_UNCOMPILED,
    "hot": lib.RUKH_AT_HOT,
}


def _define(name: str, lines: list[str], parameters: str = PARAMETERS) -> str:
    header = f"define {CONVENTION} i32 @{name}({parameters}) {_ATTRIBUTES} {{"
    return "\n".join([header, *lines, "}", ""])


def module(lines: list[str], record: str = "%record") -> str:
    return _define(SYMBOL, lines, PARAMETERS.replace("%record", record)) + METADATA


class Version(NamedTuple):
    """Code for one kind of wave."""

    known: Known = NOTHING
    strides: Guesses = ()
    few: int = 0  # if not 0, it takes lanes one by one, and only waves with at most so many


def function(traces: Mapping[Version, Trace], dead: int, profile: Profile) -> str:
    """A module whose `SYMBOL` runs the first of the versions that suits the wave's exec.

    `dead` is the set of locations that need not be written back.
    """
    numbers = itertools.count()
    entry, start = Code(numbers), Code(numbers)
    _stop_without_fuel(start)
    lines = []
    for version, trace in traces.items():
        writes, ahead = live_writes(trace, dead), Ahead(trace, dict(version.strides))
        kind = SparseBody if version.few else DenseBody
        body = kind(trace, writes, exit_inputs(trace), profile, ahead, entry, numbers)
        stages, values = body.lower()
        lockstep.note_accesses(body.codes[-1], trace)
        _leave(body.codes[-1], trace, values)
        lines += stages + body.codes[-1].lines
        with start.leaving_if(_suits(start, version, trace.wave_size), likely=True):
            lockstep.pause_if_ahead(start, trace)
            if profile == WATCHED:
                start.call_helper("probe", "%record")
            start.jump(body.codes[0].entry)
    start.go_to("%record", "%fuel", handler="plain")
    entry.jump(start.entry)
    return module(entry.lines + start.lines + lines)


def live_writes(trace: Trace, dead: int) -> set[Node]:
    written = (*trace.scalar_writes, *trace.vector_writes)
    return {at for at in written if at.constant is None or not dead >> at.constant & 1}


def _suits(code: Code, version: Version, wave_size: int) -> str:
    if version.known.active is Active.ANY:
        return "true"
    kind = f"i{wave_size}"
    bits = code.op(f"load {kind}, ptr {code.at('%wave', 4 * EXEC)}, align 4")
    if version.few:
        others = code.op(f"add {kind} {code.op(f'call {kind} @llvm.ctpop({kind} {bits})')}, -1")
        return code.op(f"icmp ult {kind} {others}, {version.few}")
    test, value = _TESTS[version.known.active]
    return code.op(f"icmp {test} {kind} {bits}, {value}")


def _stop_without_fuel(code: Code) -> None:
    with code.leaving_if(code.op("icmp slt i64 %fuel, 0"), likely=False):
        code.leave(lib.RUKH_OUT_OF_FUEL, "%record", "%fuel")


def exit_inputs(trace: Trace) -> list[Node]:
    if isinstance(trace.exit, Branch):
        return [trace.exit.condition]
    return [trace.exit.address, trace.exit.mode] if isinstance(trace.exit, Jump) else []


def _leave(code: Code, trace: Trace, values: list[str]) -> None:
    last = code.at("%record", (trace.instructions - 1) * RECORD_BYTES)
    fuel = code.op(f"sub i64 %fuel, {trace.instructions}")
    if isinstance(trace.exit, Event):
        code.leave(_EVENTS[trace.exit], last, fuel)
        return
    if trace.exit is not None:
        target = code.load("ptr", code.field("record", "target", last), align=8)
        facts = list(zip(("i64", "i32"), ("pc", "mode"), values, strict=False))
        if isinstance(trace.exit, Branch):
            taken = values[0]
        else:
            taken = "true"
            for kind, name, value in facts:
                guess = code.load(kind, code.field("record", name, target))
                taken = code.both(taken, code.op(f"icmp eq {kind} {guess}, {value}"))
        with code.leaving_if(taken):
            code.go_to(target, fuel)
        if isinstance(trace.exit, Jump):
            for kind, name, value in facts:
                code.store(kind, value, code.field("wave", name))
            code.leave(lib.RUKH_AFTER_JUMP, last, fuel)
            return
    code.go_to(code.at(last, RECORD_BYTES), fuel)


def support(has_avx: bool) -> str:
    """`enter` and `shim` join C to generated code. `link` goes on at its record's target, `survey`
    shows the wave to the profile and then runs the instruction, and `STOPS` return to the
    scheduler."""
    enter, link, survey = (Code(itertools.count()) for _ in range(3))
    handler = enter.load("ptr", enter.field("record", "handler"), align=8)
    status = enter.fresh(f"call {CONVENTION} i32 {handler}({PARAMETERS})")
    into_c = "call void @llvm.x86.avx.vzeroupper()" if has_avx else ""  # or its SSE code is slow
    enter.do(f"{into_c}\nret i32 {status}")
    link.go_to(link.load("ptr", link.field("record", "target"), align=8), "%fuel")
    _stop_without_fuel(survey)
    survey.call_helper("survey", "%record")
    survey.go_through(survey.field("thread", "base"), "%record", "%fuel")
    parts = [
        "\n".join([f"define i32 @enter({PARAMETERS}) nounwind {{", *enter.lines, "}"]),
        "define preserve_allcc void @shim(ptr %thread, ptr %helper) nounwind {",
        f"{into_c}\ncall void %helper(ptr %thread)\nret void\n}}",
        _define("link", link.lines),
        _define("survey", survey.lines),
        METADATA,
    ]
    for name, reason in STOPS.items():
        stop = Code(itertools.count())
        stop.leave(reason, "%record", "%fuel")
        parts.append(_define(name, stop.lines))
    return "\n".join(parts)
