"""An executable's symbols: those that its code objects export, and those that it is given."""

from dataclasses import dataclass

from rukh.capi.hsa.session import Answer, Handled, HsaCall, Info
from rukh.codeobj.code_object import CodeObject
from rukh.hsa import Status
from rukh.hsa.agent import Agent
from rukh.hsa.loader import reading

_VARIABLE, _KERNEL = 0, 1
_KERNARG_ALIGNMENT = 16


@dataclass(frozen=True, eq=False)
class Symbol(Handled):
    STALE = Status.INVALID_EXECUTABLE_SYMBOL
    name: str
    agent: Agent | None  # None if it is the whole program's
    address: int
    code: CodeObject | None = None  # None for a variable that the program has defined
    read_only: bool = False  # for one of those


def unterminated(name: str, value: str) -> dict[str, Answer]:
    data = value.encode()
    return {f"{name}_LENGTH": ("I", len(data)), name: (f"{len(data)}s", data)}


def exported_names(code: CodeObject) -> list[str]:
    return [name for name, each in code.symbols.items() if each.is_variable or name.endswith(".kd")]


def full_name(c: HsaCall, module: int, name: int) -> str:
    scope = c.program.text(module) if module else ""
    return f"{scope}::{c.program.text(name)}" if scope else c.program.text(name)


def _named(name: str, kind: int) -> dict[str, Answer]:
    return {
        **unterminated("NAME", name),
        **unterminated("MODULE_NAME", ""),
        "TYPE": ("I", kind),
        "LINKAGE": ("I", 1),  # the program's
        "IS_DEFINITION": ("?", True),
        "KERNEL_CALL_CONVENTION": ("I", 0),
    }


def _variable(name: str, size: int, alignment: int, constant: bool) -> dict[str, Answer]:
    return {
        **_named(name, _VARIABLE),
        "VARIABLE_SIZE": ("I", size & 0xFFFFFFFF),
        "VARIABLE_ALIGNMENT": ("I", alignment),
        "VARIABLE_ALLOCATION": ("I", 1),  # the program's
        "VARIABLE_SEGMENT": ("I", constant),
        "VARIABLE_IS_CONST": ("?", constant),
    }


@reading()
def describe(code: CodeObject, name: str) -> dict[str, Answer]:
    """A symbol's attributes that do not depend on where its code object is loaded."""
    entry = code.symbols[name]
    if entry.is_variable:
        constant = not code.segment_at(entry.value, entry.size, name).writable
        return _variable(name, entry.size, min(entry.value & -entry.value, 256), constant)
    descriptor = code.descriptor(name)
    return {
        **_named(name, _KERNEL),
        "KERNEL_KERNARG_SEGMENT_SIZE": ("I", descriptor.kernarg_size),
        "KERNEL_KERNARG_SEGMENT_ALIGNMENT": ("I", _KERNARG_ALIGNMENT),
        "KERNEL_GROUP_SEGMENT_SIZE": ("I", descriptor.group_segment_fixed_size),
        "KERNEL_PRIVATE_SEGMENT_SIZE": ("I", descriptor.private_segment_fixed_size),
        "KERNEL_DYNAMIC_CALLSTACK": ("?", descriptor.uses_dynamic_stack),
        "KERNEL_WAVEFRONT_SIZE": ("I", descriptor.wave_size),
    }


def hsa_executable_symbol_get_info(c: HsaCall, symbol: Symbol) -> Info:
    if symbol.code:
        answers = describe(symbol.code, symbol.name)
    else:
        answers = _variable(symbol.name, 0, 0, False)
        answers["VARIABLE_ALLOCATION"] = "I", symbol.agent is None
        answers["VARIABLE_SEGMENT"] = "I", symbol.read_only
    answers["KERNEL_OBJECT"] = answers["VARIABLE_ADDRESS"] = "Q", symbol.address
    answers["AGENT"] = "Q", c.session.handle(symbol.agent) if symbol.agent else 0
    return Info("EXECUTABLE_SYMBOL", answers)
