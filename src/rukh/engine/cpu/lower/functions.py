"""Whole functions: handlers, compiled segments, and the few that the scheduler needs."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from rukh.engine.cpu._native import lib
from rukh.engine.cpu.lower import lockstep
from rukh.engine.cpu.lower.access import OBSERVED, Profile
from rukh.engine.cpu.lower.code import CONVENTION, METADATA, PARAMETERS, RECORD_BYTES, Code
from rukh.engine.cpu.lower.dense import DenseBody
from rukh.engine.cpu.lower.guards import HoistedGuards, SpeculatedStrides
from rukh.engine.cpu.lower.sparse import SparseBody
from rukh.ir.block import NOTHING, Active, Branch, Event, IrBlock, Jump, Known
from rukh.ir.locations import EXEC
from rukh.ir.ops import Node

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
    strides: SpeculatedStrides = ()
    few: int = 0  # if not 0, it takes lanes one by one, and only waves with at most so many


def function(blocks: Mapping[Version, IrBlock], dead: int, profile: Profile) -> str:
    """A module whose `SYMBOL` runs the first of the versions that suits the wave's exec.

    `dead` is the set of locations that need not be written back.
    """
    numbers = itertools.count()
    entry, start = Code(numbers), Code(numbers)
    _stop_without_fuel(start)
    lines = []
    for version, ir in blocks.items():
        writes, guards = live_writes(ir, dead), HoistedGuards(ir, dict(version.strides))
        kind = SparseBody if version.few else DenseBody
        body = kind(ir, writes, exit_inputs(ir), profile, guards, entry, numbers)
        stages, values = body.lower()
        lockstep.note_accesses(body.codes[-1], ir)
        _leave(body.codes[-1], ir, values)
        lines += stages + body.codes[-1].lines
        with start.leaving_if(_suits(start, version, ir.wave_size), likely=True):
            lockstep.pause_if_ahead(start, ir)
            if profile == OBSERVED:
                start.call_helper("observe", "%record")
            start.jump(body.codes[0].entry)
    start.go_to("%record", "%fuel", handler="plain")
    entry.jump(start.entry)
    return module(entry.lines + start.lines + lines)


def live_writes(ir: IrBlock, dead: int) -> set[Node]:
    written = (*ir.scalar_writes, *ir.vector_writes)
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


def exit_inputs(ir: IrBlock) -> list[Node]:
    if isinstance(ir.exit, Branch):
        return [ir.exit.condition]
    return [ir.exit.address, ir.exit.mode] if isinstance(ir.exit, Jump) else []


def _leave(code: Code, ir: IrBlock, values: list[str]) -> None:
    last = code.at("%record", (ir.instructions - 1) * RECORD_BYTES)
    fuel = code.op(f"sub i64 %fuel, {ir.instructions}")
    if isinstance(ir.exit, Event):
        code.leave(_EVENTS[ir.exit], last, fuel)
        return
    if ir.exit is not None:
        target = code.load("ptr", code.field("record", "target", last), align=8)
        facts = list(zip(("i64", "i32"), ("pc", "mode"), values, strict=False))
        if isinstance(ir.exit, Branch):
            taken = values[0]
        else:
            taken = "true"
            for kind, name, value in facts:
                guess = code.load(kind, code.field("record", name, target))
                taken = code.both(taken, code.op(f"icmp eq {kind} {guess}, {value}"))
        with code.leaving_if(taken):
            code.go_to(target, fuel)
        if isinstance(ir.exit, Jump):
            for kind, name, value in facts:
                code.store(kind, value, code.field("wave", name))
            code.leave(lib.RUKH_AFTER_JUMP, last, fuel)
            return
    code.go_to(code.at(last, RECORD_BYTES), fuel)


def support(has_avx: bool) -> str:
    """The functions that are no instruction's.

    `enter` and `shim` join C to generated code. `link` goes on at its record's target, and `step`
    runs its own record's plain handler on that target. `value_profile` samples the wave and then
    runs the instruction. `STOPS` return to the scheduler.
    """
    enter, link, step, value_profile = (Code(itertools.count()) for _ in range(4))
    handler = enter.load("ptr", enter.field("record", "handler"), align=8)
    status = enter.fresh(f"call {CONVENTION} i32 {handler}({PARAMETERS})")
    into_c = "call void @llvm.x86.avx.vzeroupper()" if has_avx else ""  # or its SSE code is slow
    enter.do(f"{into_c}\nret i32 {status}")
    link.go_to(link.load("ptr", link.field("record", "target"), align=8), "%fuel")
    stepped = step.load("ptr", step.field("record", "target"), align=8)
    step.go_through(step.field("record", "plain"), stepped, "%fuel")
    _stop_without_fuel(value_profile)
    value_profile.call_helper("value_profile", "%record")
    value_profile.go_through(value_profile.field("thread", "base"), "%record", "%fuel")
    parts = [
        "\n".join([f"define i32 @enter({PARAMETERS}) nounwind {{", *enter.lines, "}"]),
        "define preserve_allcc void @shim(ptr %thread, ptr %helper) nounwind {",
        f"{into_c}\ncall void %helper(ptr %thread)\nret void\n}}",
        _define("link", link.lines),
        _define("step", step.lines),
        _define("value_profile", value_profile.lines),
        METADATA,
    ]
    for name, reason in STOPS.items():
        stop = Code(itertools.count())
        stop.leave(reason, "%record", "%fuel")
        parts.append(_define(name, stop.lines))
    return "\n".join(parts)
