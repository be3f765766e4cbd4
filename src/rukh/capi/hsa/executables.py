"""Code object readers and executables, and AMD's loader extension."""

import os
import struct
from dataclasses import dataclass, field
from urllib.parse import quote

from rukh import hsa
from rukh.capi.hsa.agents import FULL_PROFILE, ROUND_TO_NEAREST
from rukh.capi.hsa.session import Answer, Handled, HsaCall, Info, Iteration, Value, require
from rukh.capi.hsa.symbols import Symbol, exported_names, full_name, unterminated
from rukh.codeobj.code_object import CodeObject
from rukh.hsa import GpuAgent, HsaError, Status
from rukh.hsa.agent import Agent
from rukh.hsa.loader import MAX_IMAGE_BYTES, reading
from rukh.rpc.foreign import Pointer, Thread

_IN_FILE, _IN_MEMORY = 1, 2
_SEGMENT = struct.Struct("2QI5Q")  # an `hsa_ven_amd_loader_segment_descriptor_t`


@dataclass(frozen=True, eq=False)
class Reader(Handled):
    STALE = Status.INVALID_CODE_OBJECT_READER
    data: bytes
    storage: dict[str, Answer]  # where it came from, as the loader extension tells it

    def parse(self) -> CodeObject:
        with reading():
            code = CodeObject(self.data)
            _ = code.symbols  # damage to them is reported now, and not by each later call
        return code


@dataclass(eq=False)
class Executable(Handled):
    STALE = Status.INVALID_EXECUTABLE
    profile: int
    rounding: int
    frozen: bool = False
    loaded: list["Loaded"] = field(default_factory=list)
    symbols: dict[tuple[Agent | None, str], Symbol] = field(default_factory=dict)
    listed: list[int] = field(default_factory=list)  # its entries in `_amdgpu_r_debug`

    def show_to_debuggers(self, c: HsaCall) -> None:
        for loaded in self.loaded:
            uri, address = loaded.storage["URI"][1], loaded.image.allocation.address
            entry = c.thread.call(c.thread.find("rukh_hsa_new_code"), address, len(uri))
            require(entry, Status.OUT_OF_RESOURCES)
            _, name = c.program.get(entry, "2Q")
            c.program.memory.write(name, uri)
            c.thread.call(c.thread.find("rukh_hsa_list_code"), entry)
            self.listed.append(entry)

    def hide_from_debuggers(self, thread: Thread) -> None:
        while self.listed:
            thread.call(thread.find("rukh_hsa_unlist_code"), self.listed.pop())


@dataclass(frozen=True, eq=False)
class Loaded(Handled):
    STALE = Status.INVALID_CODE_OBJECT
    executable: Executable
    agent: GpuAgent
    image: hsa.Executable
    storage: dict[str, Answer]


def hsa_code_object_reader_create_from_memory(c: HsaCall, address: Pointer, size: int) -> Reader:
    require(size)
    require(size <= MAX_IMAGE_BYTES, Status.OUT_OF_RESOURCES)
    storage = {
        "CODE_OBJECT_STORAGE_TYPE": ("I", _IN_MEMORY),
        "CODE_OBJECT_STORAGE_MEMORY_BASE": ("Q", address),
        "CODE_OBJECT_STORAGE_MEMORY_SIZE": ("Q", size),
        **unterminated("URI", f"memory://{c.program.pid}#offset={address:#x}&size={size}"),
    }
    return Reader(c.program.memory.read(address, size), storage)


def _read_file(c: HsaCall, file: int, offset: int, size: int | None) -> Reader:
    link = c.program.memory.proc_folder / f"fd/{file}"
    require(os.path.isfile(link), Status.INVALID_FILE)
    with open(link, "rb") as opened:
        whole = os.fstat(opened.fileno()).st_size
        part = "" if size is None else f"#offset={offset}&size={size}"
        size = whole if size is None else size
        require(0 < size <= min(whole - offset, MAX_IMAGE_BYTES), Status.INVALID_CODE_OBJECT)
        opened.seek(offset)
        data = opened.read(size)
    storage = {
        "CODE_OBJECT_STORAGE_TYPE": ("I", _IN_FILE),
        "CODE_OBJECT_STORAGE_FILE": ("I", file),
        **unterminated("URI", f"file://{quote(os.readlink(link))}{part}"),
    }
    return Reader(data, storage)


def hsa_code_object_reader_create_from_file(c: HsaCall, file: int) -> Reader:
    return _read_file(c, file, 0, None)


def hsa_ven_amd_loader_code_object_reader_create_from_file_with_offset_size(
    c: HsaCall, file: int, offset: int, size: int
) -> Reader:
    return _read_file(c, file, offset, size)


def hsa_code_object_reader_destroy(c: HsaCall, reader: Reader) -> None:
    c.session.forget(reader)


def hsa_executable_create_alt(profile: int, rounding: int, options: int) -> Executable:
    require(profile <= FULL_PROFILE and rounding <= ROUND_TO_NEAREST)
    return Executable(profile, rounding)


def hsa_executable_create(profile: int, state: int, options: int) -> Executable:
    require(profile <= FULL_PROFILE and state <= 1)
    return Executable(profile, 0, frozen=bool(state))


def hsa_executable_destroy(c: HsaCall, executable: Executable) -> None:
    c.session.forget(executable)
    executable.hide_from_debuggers(c.thread)
    for thing in (*executable.loaded, *executable.symbols.values()):
        c.session.forget(thing)
    for loaded in executable.loaded:
        c.runtime.memory.free(loaded.image.allocation)


def _define(executable: Executable, symbol: Symbol) -> None:
    require(not executable.frozen, Status.FROZEN_EXECUTABLE)
    is_new = executable.symbols.setdefault((symbol.agent, symbol.name), symbol) is symbol
    require(is_new, Status.VARIABLE_ALREADY_DEFINED)


def hsa_executable_global_variable_define(
    c: HsaCall, executable: Executable, name: Pointer, address: int
) -> None:
    _define(executable, Symbol(c.program.text(name), None, address))


def hsa_executable_agent_global_variable_define(
    c: HsaCall, executable: Executable, agent: Agent, name: Pointer, address: int
) -> None:
    _define(executable, Symbol(c.program.text(name), agent, address))


def hsa_executable_readonly_variable_define(
    c: HsaCall, executable: Executable, agent: Agent, name: Pointer, address: int
) -> None:
    _define(executable, Symbol(c.program.text(name), agent, address, read_only=True))


def load(c: HsaCall, executable: Executable, gpu: GpuAgent, reader: Reader) -> Loaded:
    """Loads code, linked to the executable's symbols. Of two with one name, the first stays."""
    require(not executable.frozen, Status.FROZEN_EXECUTABLE)
    symbols, code = executable.symbols, reader.parse()
    externals = {
        name: symbol.address
        for scope in (None, gpu)
        for (agent, name), symbol in symbols.items()
        if agent is scope
    }
    loaded = Loaded(executable, gpu, c.runtime.load(gpu, code, externals), reader.storage)
    executable.loaded.append(loaded)
    for name in exported_names(code):
        address = loaded.image.allocation.address + code.symbols[name].value
        symbols.setdefault((gpu, name), Symbol(name, gpu, address, code))
    return loaded


def hsa_executable_load_agent_code_object(
    c: HsaCall, executable: Executable, gpu: GpuAgent, reader: Reader, options: int, result: int
) -> None:
    if result:
        c.check_room(result)
    loaded = load(c, executable, gpu, reader)
    if result:
        c.give(result, loaded)


def hsa_executable_load_program_code_object(
    executable: Executable, reader: Reader, options: int, result: int
) -> int:
    """Every version of AMD's code objects that can be read is for an agent."""
    require(not executable.frozen, Status.FROZEN_EXECUTABLE)
    reader.parse()
    return Status.INCOMPATIBLE_ARGUMENTS


def hsa_executable_freeze(c: HsaCall, executable: Executable, options: int) -> None:
    require(not executable.frozen, Status.FROZEN_EXECUTABLE)
    executable.frozen = True
    executable.show_to_debuggers(c)


def hsa_executable_validate(executable: Executable) -> Value:
    """Loading has refused whatever would be invalid."""
    return Value("I", 0)


def hsa_executable_validate_alt(executable: Executable, options: int) -> Value:
    return hsa_executable_validate(executable)


def hsa_executable_get_info(executable: Executable) -> Info:
    answers = {
        "PROFILE": ("I", executable.profile),
        "STATE": ("I", executable.frozen),
        "DEFAULT_FLOAT_ROUNDING_MODE": ("I", executable.rounding),
    }
    return Info("EXECUTABLE", answers)


def _symbol(executable: Executable, scope: Agent | None, name: str) -> Symbol:
    require((scope, name) in executable.symbols, Status.INVALID_SYMBOL_NAME)
    return executable.symbols[scope, name]


def hsa_executable_get_symbol_by_name(
    c: HsaCall, executable: Executable, name: Pointer, agent: int
) -> Symbol:
    scope = c.session.find_each(Agent, 1, agent)[0] if agent else None
    return _symbol(executable, scope, c.program.text(name))


def hsa_executable_get_symbol(
    c: HsaCall, executable: Executable, module: int, name: Pointer, agent: int, convention: int
) -> Symbol:
    """The agent is ignored if the whole program has the symbol."""
    text = full_name(c, module, name)
    scope = None if (None, text) in executable.symbols else c.session.find(Agent, agent)
    return _symbol(executable, scope, text)


def _symbols_of(executable: Executable, scope: Agent | None) -> list[Symbol]:
    return [symbol for symbol in executable.symbols.values() if symbol.agent is scope]


def hsa_executable_iterate_symbols(executable: Executable) -> Iteration:
    return Iteration(list(executable.symbols.values()), [executable])


def hsa_executable_iterate_program_symbols(executable: Executable) -> Iteration:
    return Iteration(_symbols_of(executable, None), [executable])


def hsa_executable_iterate_agent_symbols(executable: Executable, agent: Agent) -> Iteration:
    return Iteration(_symbols_of(executable, agent), [executable, agent])


def _loaded_at(c: HsaCall, address: int) -> Loaded:
    allocation = c.runtime.memory.find(address)
    for executable in c.session.all(Executable):
        for loaded in executable.loaded:
            if loaded.image.allocation is allocation:
                return loaded
    raise HsaError(f"no code object is loaded at {address:#x}", Status.INVALID_ARGUMENT)


def hsa_ven_amd_loader_query_host_address(c: HsaCall, address: Pointer) -> Value:
    """Code is always loaded where the host can read it."""
    _loaded_at(c, address)
    return Value("Q", address)


def hsa_ven_amd_loader_query_segment_descriptors(c: HsaCall, array: int, count: Pointer) -> None:
    """As in ROCr, a code object is one segment. Only one that was read from memory has storage."""
    (room,) = c.program.get(count, "Q")
    require(bool(room) == bool(array))
    records = []
    for executable in c.session.all(Executable):
        for loaded in executable.loaded:
            base, size = (
                loaded.storage.get(f"CODE_OBJECT_STORAGE_MEMORY_{part}", ("Q", 0))[1]
                for part in ("BASE", "SIZE")
            )
            handles = map(c.session.handle, (loaded.agent, executable))
            place = loaded.image.allocation.address, loaded.image.code.memory_bytes
            records.append(_SEGMENT.pack(*handles, base and _IN_MEMORY, base, size, 0, *place))
    if not room:
        return c.program.put(count, "Q", len(records))
    require(room == len(records), Status.INCOMPATIBLE_ARGUMENTS)
    c.program.memory.write(array, b"".join(records))


def hsa_ven_amd_loader_query_executable(c: HsaCall, address: Pointer) -> Executable:
    return _loaded_at(c, address).executable


def hsa_ven_amd_loader_iterate_executables(c: HsaCall) -> Iteration:
    return Iteration(c.session.all(Executable))


def hsa_ven_amd_loader_executable_iterate_loaded_code_objects(executable: Executable) -> Iteration:
    return Iteration(list(executable.loaded), [executable])


def hsa_ven_amd_loader_loaded_code_object_get_info(c: HsaCall, loaded: Loaded) -> Info:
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
    return Info("LOADED_CODE_OBJECT", answers)
