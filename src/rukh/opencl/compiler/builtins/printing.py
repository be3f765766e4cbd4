"""The device's side of printf. `compiler.printf` describes the buffer."""

import re
from typing import Any

import numpy as np

from rukh import lang
from rukh.lang import Pointer, i32, u8, u32, u64
from rukh.lang.builder import builder
from rukh.opencl.compiler.builtins.registry import builtin, lanes
from rukh.opencl.compiler.builtins.workitems import hidden_argument
from rukh.opencl.compiler.printf import HEADER, RECORD, TAG
from rukh.opencl.compiler.program import PRINTF_ANCHOR

NAME = "printf of "
_BUFFER = 72  # among the hidden arguments
_CALL = re.compile(r"^( .* call [\w ]*i32 )\([^@\n]*\.\.\.\) @printf\((.*)\)", re.MULTILINE)
_DECLARATION = re.compile(r"^declare .* @printf\(.*", re.MULTILINE)
_TYPE = re.compile(r"\s*(<\d+ x \w+>|ptr( addrspace\(\d+\))?|[^ ]+)")
_LETTERS = {"i8": "b", "i16": "h", "i32": "i", "i64": "q", "half": "e", "float": "f", "double": "d"}


def _types(arguments: str) -> str:
    """Those of the arguments of a call in IR, which may be constants with commas in them."""
    starts, depth = [0], 0
    for mark in re.finditer(r"[(<\[{]|(?P<close>[)>\]}])|(?P<comma>,)", arguments):
        if not mark["comma"]:
            depth += -1 if mark["close"] else 1
        elif not depth:
            starts.append(mark.end())
    matches = (_TYPE.match(arguments, start) for start in starts)
    return ",".join(match[1] for match in matches if match)


def name_printf_calls(module: str) -> str:
    """Has each call go to a function that is named for its types, and is not variadic."""
    declarations = set()

    def rename(call: re.Match[str]) -> str:
        types = _types(call[2])
        name = f'@"{NAME}{types.replace(chr(34), "")}"'
        declarations.add(f"declare hidden i32 {name}({types})")
        return f"{call[1]}{name}({call[2]})"

    module = _CALL.sub(rename, _DECLARATION.sub("", module))
    return "\n".join([module, *sorted(declarations)])


def _anchor() -> Any:
    """Also has LLVM list the buffer among the kernels' hidden arguments."""
    code = builder()
    code.define("formats", "!llvm.printf.fmts = !{}")
    code.define("anchor", f"@{PRINTF_ANCHOR} = weak_odr protected addrspace(4) constant i8 0")
    return lang.pointer_to(u8, "constant").named(f"@{PRINTF_ANCHOR}").address


@lang.device
def _append(words: tuple[Any, ...], values: tuple[tuple[int, Any], ...], size: int) -> i32:
    header = lang.pointer_to(u32)(hidden_argument(u64, _BUFFER))
    # Looking first keeps the count from wrapping around in a kernel that prints without end.
    if not header or lang.atomic_load(header) >= header[1]:
        return i32(-1)
    at = lang.atomic_add(header, size)
    record = header.view(u8) + HEADER.size + at
    header.view(u64)[1] = _anchor()
    if at + size > header[1]:
        if at + RECORD.size <= header[1]:
            lang.store(record.view(u32), (u32(0), u32(0)), align=4)  # which ends the output
        return i32(-1)
    for i, word in enumerate(words):
        record.view(u32)[i] = word
    for offset, value in values:
        lang.store((record + offset).view(value.dtype), value, align=min(value.itemsize, 4))
    return i32(0)


@builtin(NAME)
def _printf(*args: Any) -> Any:
    tags, values, at = b"", [], RECORD.size + TAG.size * len(args)
    for argument in args:
        parts = lanes(u64(argument.address) if isinstance(argument, Pointer) else argument)
        tags += TAG.pack(_LETTERS[parts[0].llvm].encode(), len(parts))
        values += [(at + i * part.itemsize, part) for i, part in enumerate(parts)]
        size = len(parts) * parts[0].itemsize
        at += size + -size % 4
    words = np.frombuffer(RECORD.pack(at, len(args)) + tags, "<u4").tolist()
    return _append(tuple(words), tuple(values), at)
