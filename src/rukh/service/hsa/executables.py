"""Code object readers, executables and their symbols, and AMD's loader extension."""

import os
from dataclasses import dataclass, field
from urllib.parse import quote

from rukh import hsa
from rukh.codeobj.code_object import CodeObject
from rukh.errors import CodeObjectError
from rukh.hsa import GpuAgent, HsaError, Status
from rukh.hsa.agent import Agent
from rukh.hsa.loader import MAX_IMAGE_BYTES
from rukh.service.foreign import Pointer
from rukh.service.hsa.agents import FULL_PROFILE, ROUND_TO_NEAREST
from rukh.service.hsa.session import Answer, Answers, Context, Handled, require

_VARIABLE, _KERNEL = 0, 1
_IN_FILE, _IN_MEMORY = 1, 2
_KERNARG_ALIGNMENT = 16
_USES_DYNAMIC_STACK = 1 << 11  # of a descriptor's `kernel_code_properties`


@dataclass(frozen=True, eq=False)
class Reader(Handled):
    STALE = Status.INVALID_CODE_OBJECT_READER
    data: bytes
    storage: Answers  # where it came from, as the loader extension tells it


@dataclass(eq=False)
class Executable(Handled):
    STALE = Status.INVALID_EXECUTABLE
    profile: int
    rounding: int
    frozen: bool = False
    loaded: list["Loaded"] = field(default_factory=list)
    externals: dict[Agent | None, dict[str, int]] = field(default_factory=dict)  # None: for all


@dataclass(frozen=True, eq=False)
class Loaded(Handled):
    STALE = Status.INVALID_CODE_OBJECT
    executable: Executable
    agent: GpuAgent
    image: hsa.Executable
    storage: Answers

    def exports(self, name: str) -> bool:
        symbol = self.image.code.symbols.get(name)
        return bool(symbol and (symbol.is_variable or name.endswith(".kd")))

    def symbols(self) -> list["Symbol"]:
        return [Symbol(self, name) for name in self.image.code.symbols if self.exports(name)]


@dataclass(frozen=True)
class Symbol(Handled):
    STALE = Status.INVALID_EXECUTABLE_SYMBOL
    loaded: Loaded
    name: str


def _unterminated(name: str, value: str) -> Answers:
    data = value.encode()
    return {f"{name}_LENGTH": ("I", len(data)), name: (f"{len(data)}s", data)}


def hsa_code_object_reader_create_from_memory(
    c: Context, address: Pointer, size: int, result: Pointer
) -> None:
    require(size)
    require(size <= MAX_IMAGE_BYTES, Status.OUT_OF_RESOURCES)
    storage = {
        "CODE_OBJECT_STORAGE_TYPE": ("I", _IN_MEMORY),
        "CODE_OBJECT_STORAGE_MEMORY_BASE": ("Q", address),
        "CODE_OBJECT_STORAGE_MEMORY_SIZE": ("Q", size),
        **_unterminated("URI", f"memory://{c.program.pid}#offset={address:#x}&size={size}"),
    }
    c.give(result, Reader(c.program.memory.read(address, size), storage))


def _read_file(c: Context, file: int, offset: int, size: int | None) -> Reader:
    link = f"/proc/{c.program.pid}/fd/{file}"
    require(os.path.isfile(link), Status.INVALID_FILE)
    with open(link, "rb") as opened:
        whole = os.fstat(opened.fileno()).st_size
        size = whole if size is None else size
        require(0 < size <= min(whole - offset, MAX_IMAGE_BYTES), Status.INVALID_CODE_OBJECT)
        opened.seek(offset)
        data = opened.read(size)
    storage = {
        "CODE_OBJECT_STORAGE_TYPE": ("I", _IN_FILE),
        "CODE_OBJECT_STORAGE_FILE": ("I", file),
        **_unterminated("URI", f"file://{quote(os.readlink(link))}#offset={offset}&size={size}"),
    }
    return Reader(data, storage)


def hsa_code_object_reader_create_from_file(c: Context, file: int, result: Pointer) -> None:
    c.give(result, _read_file(c, file, 0, None))


def hsa_ven_amd_loader_code_object_reader_create_from_file_with_offset_size(
    c: Context, file: int, offset: int, size: int, result: Pointer
) -> None:
    c.give(result, _read_file(c, file, offset, size))


def hsa_code_object_reader_destroy(c: Context, reader: Reader) -> None:
    c.session.forget(reader)


def hsa_executable_create_alt(
    c: Context, profile: int, rounding: int, options: int, result: Pointer
) -> None:
    require(profile <= FULL_PROFILE and rounding <= ROUND_TO_NEAREST)
    c.give(result, Executable(profile, rounding))


def hsa_executable_create(
    c: Context, profile: int, state: int, options: int, result: Pointer
) -> None:
    require(profile <= FULL_PROFILE and state <= 1)
    c.give(result, Executable(profile, 0, frozen=bool(state)))


def hsa_executable_destroy(c: Context, executable: Executable) -> None:
    c.session.forget(executable)
    for loaded in executable.loaded:
        for thing in (loaded, *loaded.symbols()):
            c.session.forget(thing)
        c.runtime.memory.free(loaded.image.allocation)


def _define(c: Context, executable: Executable, agent: Agent | None, name: int, at: int) -> None:
    require(not executable.frozen, Status.FROZEN_EXECUTABLE)
    defined, text = executable.externals.setdefault(agent, {}), c.program.text(name)
    require(text not in defined, Status.VARIABLE_ALREADY_DEFINED)
    defined[text] = at


def hsa_executable_global_variable_define(
    c: Context, executable: Executable, name: Pointer, address: Pointer
) -> None:
    _define(c, executable, None, name, address)


def hsa_executable_agent_global_variable_define(
    c: Context, executable: Executable, agent: Agent, name: Pointer, address: Pointer
) -> None:
    _define(c, executable, agent, name, address)


def hsa_executable_readonly_variable_define(
    c: Context, executable: Executable, agent: Agent, name: Pointer, address: Pointer
) -> None:
    _define(c, executable, agent, name, address)


def hsa_executable_load_agent_code_object(
    c: Context, executable: Executable, gpu: GpuAgent, reader: Reader, options: int, result: int
) -> None:
    require(not executable.frozen, Status.FROZEN_EXECUTABLE)
    externals = executable.externals.get(None, {}) | executable.externals.get(gpu, {})
    try:
        code = CodeObject(reader.data)
        _ = code.symbols  # damage to them is reported now, and not by each later call
    except CodeObjectError as error:
        raise HsaError(str(error), Status.INVALID_CODE_OBJECT) from error
    loaded = Loaded(executable, gpu, c.runtime.load(gpu, code, externals), reader.storage)
    executable.loaded.append(loaded)
    if result:
        c.give(result, loaded)


def hsa_executable_freeze(c: Context, executable: Executable, options: int) -> None:
    require(not executable.frozen, Status.FROZEN_EXECUTABLE)
    executable.frozen = True


def hsa_executable_validate(c: Context, executable: Executable, result: Pointer) -> None:
    """Loading has refused whatever would be invalid."""
    c.program.put(result, "I", 0)


def hsa_executable_validate_alt(
    c: Context, executable: Executable, options: int, result: Pointer
) -> None:
    hsa_executable_validate(c, executable, result)


def hsa_executable_get_info(
    c: Context, executable: Executable, attribute: int, value: Pointer
) -> None:
    answers = {
        "PROFILE": ("I", executable.profile),
        "STATE": ("I", executable.frozen),
        "DEFAULT_FLOAT_ROUNDING_MODE": ("I", executable.rounding),
    }
    c.answer("EXECUTABLE", attribute, value, answers)


def hsa_executable_get_symbol_by_name(
    c: Context, executable: Executable, name: Pointer, agent: int, result: Pointer
) -> None:
    """Every symbol belongs to an agent, so none is found without one."""
    agents, text = c.session.find_each(Agent, 1 if agent else 0, agent), c.program.text(name)
    found = [each for each in executable.loaded if each.agent in agents and each.exports(text)]
    require(found, Status.INVALID_SYMBOL_NAME)
    c.give(result, Symbol(found[0], text))


def hsa_executable_iterate_symbols(
    c: Context, executable: Executable, callback: Pointer, data: int
) -> int:
    symbols = [symbol for loaded in executable.loaded for symbol in loaded.symbols()]
    return c.visit(symbols, callback, data, executable)


def hsa_executable_iterate_agent_symbols(
    c: Context, executable: Executable, agent: Agent, callback: Pointer, data: int
) -> int:
    own = [loaded for loaded in executable.loaded if loaded.agent is agent]
    symbols = [symbol for loaded in own for symbol in loaded.symbols()]
    return c.visit(symbols, callback, data, executable, agent)


def _describe(symbol: Symbol) -> dict[str, Answer]:
    image = symbol.loaded.image
    entry = image.code.symbols[symbol.name]
    address = image.allocation.address + entry.value
    if entry.is_variable:
        constant = not image.code.segment_at(entry.value, entry.size, symbol.name).writable
        return {
            "TYPE": ("I", _VARIABLE),
            "VARIABLE_ADDRESS": ("Q", address),
            "VARIABLE_SIZE": ("I", entry.size),
            "VARIABLE_ALIGNMENT": ("I", min(address & -address, 256)),
            "VARIABLE_ALLOCATION": ("I", 0),
            "VARIABLE_SEGMENT": ("I", constant),
            "VARIABLE_IS_CONST": ("?", constant),
        }
    descriptor = image.code.descriptor(symbol.name)
    return {
        "TYPE": ("I", _KERNEL),
        "KERNEL_OBJECT": ("Q", address),
        "KERNEL_KERNARG_SEGMENT_SIZE": ("I", descriptor.kernarg_size),
        "KERNEL_KERNARG_SEGMENT_ALIGNMENT": ("I", _KERNARG_ALIGNMENT),
        "KERNEL_GROUP_SEGMENT_SIZE": ("I", descriptor.group_segment_fixed_size),
        "KERNEL_PRIVATE_SEGMENT_SIZE": ("I", descriptor.private_segment_fixed_size),
        "KERNEL_DYNAMIC_CALLSTACK": ("?", descriptor.kernel_code_properties & _USES_DYNAMIC_STACK),
        "KERNEL_CALL_CONVENTION": ("I", 0),
    }


def hsa_executable_symbol_get_info(
    c: Context, symbol: Symbol, attribute: int, value: Pointer
) -> None:
    try:
        own = _describe(symbol)
    except CodeObjectError as error:
        raise HsaError(str(error), Status.INVALID_CODE_OBJECT) from error
    answers = {
        **own,
        **_unterminated("NAME", symbol.name),
        **_unterminated("MODULE_NAME", ""),
        "AGENT": ("Q", c.session.handle(symbol.loaded.agent)),
        "LINKAGE": ("I", 1),
        "IS_DEFINITION": ("?", True),
    }
    c.answer("EXECUTABLE_SYMBOL", attribute, value, answers)


def _loaded_at(c: Context, address: int) -> Loaded:
    allocation = c.runtime.memory.find(address)
    for executable in c.session.all(Executable):
        for loaded in executable.loaded:
            if loaded.image.allocation is allocation:
                return loaded
    raise HsaError(f"no code object is loaded at {address:#x}", Status.INVALID_ARGUMENT)


def hsa_ven_amd_loader_query_host_address(c: Context, address: Pointer, result: Pointer) -> None:
    """Code is always loaded where the host can read it."""
    _loaded_at(c, address)
    c.program.put(result, "Q", address)


def hsa_ven_amd_loader_query_executable(c: Context, address: Pointer, result: Pointer) -> None:
    c.give(result, _loaded_at(c, address).executable)


def hsa_ven_amd_loader_iterate_executables(c: Context, callback: Pointer, data: int) -> int:
    return c.visit(c.session.all(Executable), callback, data)


def hsa_ven_amd_loader_executable_iterate_loaded_code_objects(
    c: Context, executable: Executable, callback: Pointer, data: int
) -> int:
    return c.visit(list(executable.loaded), callback, data, executable)


def hsa_ven_amd_loader_loaded_code_object_get_info(
    c: Context, loaded: Loaded, attribute: int, value: Pointer
) -> None:
    base = loaded.image.allocation.address
    answers = {
        **loaded.storage,
        "EXECUTABLE": ("Q", c.session.handle(loaded.executable)),
        "KIND": ("I", 2),  # for an agent
        "AGENT": ("Q", c.session.handle(loaded.agent)),
        "LOAD_DELTA": ("Q", base),
        "LOAD_BASE": ("Q", base),
        "LOAD_SIZE": ("Q", loaded.image.code.memory_bytes),
    }
    c.answer("LOADED_CODE_OBJECT", attribute, value, answers)
