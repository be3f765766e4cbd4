"""The code objects of HSA 1.0, which readers have since replaced."""

from dataclasses import dataclass

from rukh.capi.hsa.agents import BASE_PROFILE, Isa
from rukh.capi.hsa.executables import (
    Executable,
    Reader,
    hsa_code_object_reader_create_from_memory,
    load,
)
from rukh.capi.hsa.session import Handled, HsaCall, Info, Iteration, require
from rukh.capi.hsa.symbols import describe, exported_names, full_name
from rukh.codeobj.code_object import CodeObject
from rukh.hsa import GpuAgent, Status
from rukh.rpc.foreign import Pointer


@dataclass(frozen=True, eq=False)
class Code(Handled):
    STALE = Status.INVALID_CODE_OBJECT
    reader: Reader
    code: CodeObject


@dataclass(frozen=True)
class CodeSymbol(Handled):
    STALE = Status.INVALID_CODE_SYMBOL
    owner: Code
    name: str


def _symbols(owner: Code) -> list[CodeSymbol]:
    return [CodeSymbol(owner, name) for name in exported_names(owner.code)]


def hsa_code_object_deserialize(c: HsaCall, address: Pointer, size: int, options: int) -> Code:
    reader = hsa_code_object_reader_create_from_memory(c, address, size)
    return Code(reader, reader.parse())


def hsa_code_object_serialize(
    c: HsaCall,
    code: Code,
    allocate: Pointer,
    data: int,
    options: int,
    result: Pointer,
    size: Pointer,
) -> int:
    contents = code.reader.data
    c.program.put(size, "Q", len(contents))
    if not (status := c.thread.call(allocate, len(contents), data, result) & 0xFFFFFFFF):
        c.program.memory.write(c.program.get(result, "Q")[0], contents)
    return status


def hsa_code_object_destroy(c: HsaCall, code: Code) -> None:
    for thing in (code, *_symbols(code)):
        c.session.forget(thing)


def hsa_code_object_get_info(c: HsaCall, code: Code) -> Info:
    answers = {
        "VERSION": ("64s", f"{code.code.version}.0".encode()),
        "TYPE": ("I", 0),  # a program
        "ISA": ("Q", c.session.handle(Isa(code.code.target))),
        "MACHINE_MODEL": ("I", 1),
        "PROFILE": ("I", BASE_PROFILE),
        "DEFAULT_FLOAT_ROUNDING_MODE": ("I", 0),
    }
    return Info("CODE_OBJECT", answers)


def hsa_code_object_get_symbol_from_name(
    c: HsaCall, code: Code, module: int, name: Pointer
) -> CodeSymbol:
    symbol = CodeSymbol(code, full_name(c, module, name))
    require(symbol in _symbols(code), Status.INVALID_SYMBOL_NAME)
    return symbol


def hsa_code_object_get_symbol(c: HsaCall, code: Code, name: Pointer) -> CodeSymbol:
    return hsa_code_object_get_symbol_from_name(c, code, 0, name)


def hsa_code_object_iterate_symbols(code: Code) -> Iteration:
    return Iteration(_symbols(code), [code])


def hsa_code_symbol_get_info(symbol: CodeSymbol) -> Info:
    return Info("CODE_SYMBOL", describe(symbol.owner.code, symbol.name))


def hsa_executable_load_code_object(
    c: HsaCall, executable: Executable, gpu: GpuAgent, code: Code, options: int
) -> None:
    load(c, executable, gpu, code.reader)
