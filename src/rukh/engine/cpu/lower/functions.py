"""Complete functions: handlers, compiled segments, and the few that the scheduler needs."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from rukh.engine.cpu._native import lib
from rukh.engine.cpu.lower import lockstep
from rukh.engine.cpu.lower.access import OBSERVED, Profile
from rukh.engine.cpu.lower.code import CONVENTION, FUEL, RECORD, RECORD_BYTES, WAVE, Code, context
from rukh.engine.cpu.lower.dense import DenseBody
from rukh.engine.cpu.lower.guards import HoistedGuards, SpeculatedStrides
from rukh.engine.cpu.lower.sparse import SparseBody
from rukh.ir.block import NOTHING, Active, Branch, Event, IrBlock, Jump, Known
from rukh.ir.locations import EXEC
from rukh.ir.ops import Node
from rukh.llvm.emitter import ALWAYS, WEIGHTS, Value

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


def _define(name: str, lines: list[str], record: Value = RECORD) -> str:
    header = f"define {CONVENTION} i32 @{name}({context(record)}) {_ATTRIBUTES} {{"
    return "\n".join([header, *lines, "}", ""])


def module(lines: list[str], record: Value = RECORD) -> str:
    return _define(SYMBOL, lines, record) + WEIGHTS


class Version(NamedTuple):
    """One version of a segment's code, by what it assumes of the wave."""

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
                start.call_helper("observe")
            start.jump(body.codes[0].entry)
    start.go_to(handler="plain")
    entry.jump(start.entry)
    return module(entry.lines + start.lines + lines)


def live_writes(ir: IrBlock, dead: int) -> set[Node]:
    written = (*ir.scalar_writes, *ir.vector_writes)
    return {at for at in written if at.constant is None or not dead >> at.constant & 1}


def _suits(code: Code, version: Version, wave_size: int) -> Value:
    if version.known.active is Active.ANY:
        return ALWAYS
    bits = code.load_once(f"i{wave_size}", code.at(WAVE, 4 * EXEC), align=4)
    if version.few:
        return code.compare("ult", code.add(code.intrinsic("ctpop", bits), -1), version.few)
    test, value = _TESTS[version.known.active]
    return code.compare(test, bits, value)


def _stop_without_fuel(code: Code) -> None:
    with code.leaving_if(code.compare("slt", FUEL, 0), likely=False):
        code.leave(lib.RUKH_OUT_OF_FUEL)


def exit_inputs(ir: IrBlock) -> list[Node]:
    if isinstance(ir.exit, Branch):
        return [ir.exit.condition]
    return [ir.exit.address, ir.exit.mode] if isinstance(ir.exit, Jump) else []


def _leave(code: Code, ir: IrBlock, values: list[Value]) -> None:
    last = code.at(RECORD, (ir.instructions - 1) * RECORD_BYTES)
    fuel = code.sub(FUEL, ir.instructions)
    if isinstance(ir.exit, Event):
        code.leave(_EVENTS[ir.exit], last, fuel)
    elif isinstance(ir.exit, Jump):  # the record's target is where it went last time
        target, is_there = code.target_of(last), ALWAYS
        wanted = {"pc": values[0], "mode": values[1]}
        for name, value in wanted.items():
            cached = code.load(value.type, code.field("record", name, target))
            is_there = code.both(is_there, code.compare("eq", cached, value))
        with code.leaving_if(is_there):
            code.go_to(target, fuel)
        code.set_fields("wave", **wanted)
        code.leave(lib.RUKH_AFTER_JUMP, last, fuel)
    else:
        if isinstance(ir.exit, Branch):
            target = code.target_of(last)
            with code.leaving_if(values[0]):
                code.go_to(target, fuel)
        code.go_to(code.at(last, RECORD_BYTES), fuel)


def support(has_avx: bool) -> str:
    """The functions that are no instruction's.

    `enter` and `shim` join C to generated code. `link` goes on at its record's target, and `step`
    runs its own record's plain handler on that target. `value_profile` samples the wave and then
    runs the instruction. `STOPS` return to the scheduler.
    """
    enter, link, step, value_profile = (Code(itertools.count()) for _ in range(4))
    handler = enter.load("ptr", enter.field("record", "handler"), align=8)
    status = enter.fresh("i32", f"call {CONVENTION} i32 {handler.name}({context()})")
    into_c = "call void @llvm.x86.avx.vzeroupper()" if has_avx else ""  # or its SSE code is slow
    enter.do(f"{into_c}\nret {status}")
    link.go_to(link.target_of())
    step.go_through(step.field("record", "plain"), step.target_of())
    _stop_without_fuel(value_profile)
    value_profile.call_helper("value_profile")
    value_profile.go_through(value_profile.field("thread", "base"))
    parts = [
        "\n".join([f"define i32 @enter({context()}) nounwind {{", *enter.lines, "}"]),
        "define preserve_allcc void @shim(ptr %thread, ptr %helper) nounwind {",
        f"{into_c}\ncall void %helper(ptr %thread)\nret void\n}}",
        _define("link", link.lines),
        _define("step", step.lines),
        _define("value_profile", value_profile.lines),
        WEIGHTS,
    ]
    for name, reason in STOPS.items():
        stop = Code(itertools.count())
        stop.leave(reason)
        parts.append(_define(name, stop.lines))
    return "\n".join(parts)
