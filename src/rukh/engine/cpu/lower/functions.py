"""Complete functions: handlers, and the few that the scheduler needs."""

from collections.abc import Mapping

from rukh.engine.cpu._native import lib
from rukh.engine.cpu.lower import lockstep, observing
from rukh.engine.cpu.lower.body import Writes
from rukh.engine.cpu.lower.code import (
    CONVENTION,
    FUEL,
    RECORD,
    WAVE,
    Code,
    Function,
    context,
    module,
)
from rukh.engine.cpu.lower.counting import Counting
from rukh.engine.cpu.lower.dense import DenseBody
from rukh.engine.cpu.records import RECORD_BYTES
from rukh.ir.block import Active, Branch, Event, IrBlock, Jump
from rukh.ir.locations import EXEC
from rukh.ir.ops import Node
from rukh.isa.operands import Form
from rukh.llvm.emitter import ALWAYS, Value, constant
from rukh.llvm.host import Host

SYMBOL = "run"
EVENTS: dict[Event, int] = {event: getattr(lib, f"RUKH_AFTER_{event.name}") for event in Event}
STOPS = {
    "illegal": lib.RUKH_AT_ILLEGAL,
    "undecoded": lib.RUKH_AT_UNDECODED,
    "uncompiled": lib.RUKH_AT_UNCOMPILED,
    "hot": lib.RUKH_AT_HOT,
}
SUPPORT = ["enter", "shim", "plain_shim", "link", "step", "value_profile", *STOPS]


def handler(
    versions: Mapping[Active, IrBlock],
    host: Host,
    is_approximate: bool,
    is_told: bool = False,
    counted: Form | None = None,
    on_demand: IrBlock | None = None,
) -> str:
    """A module whose `SYMBOL` runs one instruction. The last of its versions suits any exec.

    `is_told` is whether the observers hear of the instruction first. If it is to be counted,
    `counted` is its form. `on_demand` runs in place of the versions if the observers want it."""
    # Only a matrix product has much to gain from code that is written for the host.
    function = Function(SYMBOL, host.has("avx512dq") and versions[Active.ANY].usage.multiplies)
    start = function.new_code()
    stop_without_fuel(start)
    if is_approximate:
        start.set_bits("reached", RECORD, constant("i8", 1))
    _begin(start, versions[Active.ANY], is_told)
    if on_demand:
        instrumented = _lower(function, on_demand, counted)
        observing.leave_if_wanted(function, start, versions[Active.ANY], instrumented)
    for active, ir in versions.items():
        entry = _lower(function, ir, counted)
        if active is Active.ALL:
            is_full = start.compare("eq", exec_of(start, ir.wave_size), -1)
            with start.leaving_if(is_full, likely=True):
                start.jump(entry)
        else:
            start.jump(entry)
    return module({f"@{SYMBOL}": function.text(start)}, function.needs)


def _lower(function: Function, ir: IrBlock, counted: Form | None) -> str:
    """Adds one version of the instruction to the function, and gives its label."""
    counting, exits = counted and Counting.of_instruction(ir, counted), exit_inputs(ir)
    outputs = exits + (counting.outputs if counting else [])
    body = DenseBody(function, ir, Writes.of(ir), outputs, None, {})
    stages, values = body.lower()
    if counting:
        counting.lower(body, values[len(exits) :])
    lockstep.note_accesses(body.codes[-1], ir)
    _leave(body.codes[-1], ir, values)
    function.lines += stages + body.codes[-1].lines
    return body.codes[0].entry


def _begin(code: Code, ir: IrBlock, is_told: bool) -> None:
    if is_ahead := lockstep.is_ahead(code, ir):
        with code.leaving_if(is_ahead):
            code.leave(lib.RUKH_AT_PAUSE)
    if is_told:
        observing.tell_observers(code)


def exec_of(code: Code, wave_size: int) -> Value:
    return code.load(f"i{wave_size}", code.at(WAVE, 4 * EXEC), align=4)


def stop_without_fuel(code: Code) -> None:
    with code.leaving_if(code.compare("slt", FUEL, 0), likely=False):
        code.leave(lib.RUKH_OUT_OF_FUEL)


def exit_inputs(ir: IrBlock) -> list[Node]:
    if isinstance(ir.exit, Branch):
        return [ir.exit.condition]
    return [ir.exit.address, ir.exit.mode] if isinstance(ir.exit, Jump) else []


def jump(code: Code, record: Value, pc: Value, mode: Value, fuel: Value) -> None:
    """The record's target is where it went last time."""
    target, is_there = code.target_of(record), ALWAYS
    wanted = {"pc": pc, "mode": mode}
    for name, value in wanted.items():
        cached = code.load(value.type, code.field("record", name, target))
        is_there = code.both(is_there, code.compare("eq", cached, value))
    with code.leaving_if(is_there):
        code.go_to(target, fuel)
    code.set_fields("wave", **wanted)
    code.leave(lib.RUKH_AFTER_JUMP, record, fuel)


def _leave(code: Code, ir: IrBlock, values: list[Value]) -> None:
    fuel = code.sub(FUEL, 1)
    if isinstance(ir.exit, Event):
        return code.leave(EVENTS[ir.exit], RECORD, fuel)
    if isinstance(ir.exit, Jump):
        return jump(code, RECORD, values[0], values[1], fuel)
    if isinstance(ir.exit, Branch):
        with code.leaving_if(values[0]):
            code.set_bits("patterns", RECORD, constant("i16", lib.RUKH_BRANCHED))
            code.go_to(code.target_of(), fuel)
        code.set_bits("patterns", RECORD, constant("i16", lib.RUKH_FELL_THROUGH))
    return code.go_to(code.at(RECORD, RECORD_BYTES), fuel)


def support(has_avx: bool) -> str:
    """The functions that are no instruction's.

    `enter` and the shims join C to generated code. `link` goes on at its record's target, and
    `step` runs its own record's plain handler on that target. `value_profile` samples the wave and
    then runs the instruction. `STOPS` return to the scheduler.
    """
    functions = {name: Function(name) for name in SUPPORT[3:]}
    codes = {name: function.new_code() for name, function in functions.items()}
    link, step, value_profile = codes["link"], codes["step"], codes["value_profile"]
    link.go_to(link.target_of())
    step.go_through(step.field("record", "plain"), step.target_of())
    stop_without_fuel(value_profile)
    value_profile.call_helper("value_profile")
    value_profile.go_to(handler="plain")
    for name, reason in STOPS.items():
        codes[name].leave(reason)
    definitions = {name: function.text(codes[name]) for name, function in functions.items()}
    into_c = "call void @llvm.x86.avx.vzeroupper()" if has_avx else ""  # or its SSE code is slow
    definitions["enter"] = f"""define i32 @enter({context()}, ptr %code) nounwind {{
        %status = call {CONVENTION} i32 %code({context()})
        {into_c}
        ret i32 %status
    }}"""
    definitions["shim"] = f"""define preserve_allcc void @shim(ptr %thread, ptr %helper) nounwind {{
        {into_c}
        call void %helper(ptr %thread)
        ret void
    }}"""
    definitions["plain_shim"] = f"""define void @plain_shim(ptr %thread, ptr %helper) nounwind {{
        {into_c}
        tail call void %helper(ptr %thread)
        ret void
    }}"""
    return module(definitions, {})
