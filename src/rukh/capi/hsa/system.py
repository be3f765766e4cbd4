"""The system's attributes, extensions and events."""

from importlib import metadata

from rukh.capi.hsa.constants import LOADER_TABLE, NAMES
from rukh.capi.hsa.session import Answers, HsaCall, Info, Value, require
from rukh.hsa import Status
from rukh.hsa.agent import Agent
from rukh.hsa.clock import SYSTEM_HERTZ, system_time
from rukh.rpc.foreign import Pointer

_PROFILER, _LOADER = 0x200, 0x201
_EXTENSIONS = {number: name for (subject, number), name in NAMES.items() if subject == "EXTENSION"}
EXTENSION_MASK = (1 << _PROFILER).to_bytes(128, "little")
_LOADER_ENTRIES = 3, 5, 6, 7  # by minor version


def hsa_system_get_info(c: HsaCall) -> Info:
    gpus = c.runtime.gpus
    xnack = bool(gpus) and all(gpu.xnack for gpu in gpus)
    answers: Answers = {
        "VERSION_MAJOR": ("H", 1),
        "VERSION_MINOR": ("H", 1),
        "TIMESTAMP": ("Q", system_time()),
        "TIMESTAMP_FREQUENCY": ("Q", SYSTEM_HERTZ),
        "SIGNAL_MAX_WAIT": ("q", -1),
        "ENDIANNESS": ("I", 0),
        "MACHINE_MODEL": ("I", 1),
        "EXTENSIONS": ("128s", EXTENSION_MASK),
        "BUILD_VERSION": lambda: (
            "Q",
            c.program.constant(c.thread, f"rukh {metadata.version('rukh')}"),
        ),
        "SVM_SUPPORTED": ("?", False),
        "SVM_ACCESSIBLE_BY_DEFAULT": ("?", False),
        "MWAITX_ENABLED": ("?", False),
        "DMABUF_SUPPORTED": ("?", True),
        "VIRTUAL_MEM_API_SUPPORTED": ("?", True),
        "XNACK_ENABLED": ("?", xnack),
        "EXT_VERSION_MAJOR": ("H", 1),
        "EXT_VERSION_MINOR": ("H", 6),
    }
    return Info("SYSTEM", answers)


def hsa_extension_get_name(c: HsaCall, extension: int) -> Value:
    require(extension in _EXTENSIONS)
    return Value("Q", c.program.constant(c.thread, f"HSA_EXTENSION_{_EXTENSIONS[extension]}"))


def _minor_version(extension: int, major: int) -> int | None:
    require(extension in _EXTENSIONS)
    return {_PROFILER: 0, _LOADER: len(_LOADER_ENTRIES) - 1}.get(extension) if major == 1 else None


def hsa_system_extension_supported(extension: int, major: int, minor: int) -> Value:
    latest = _minor_version(extension, major)
    return Value("?", latest is not None and minor <= latest)


def hsa_system_major_extension_supported(
    c: HsaCall, extension: int, major: int, minor: Pointer
) -> Value:
    latest = _minor_version(extension, major)
    c.program.put(minor, "H", latest or 0)
    return Value("?", latest is not None)


def hsa_agent_extension_supported(extension: int, agent: Agent, major: int, minor: int) -> Value:
    return hsa_system_extension_supported(extension, major, minor)


def hsa_agent_major_extension_supported(
    c: HsaCall, extension: int, agent: Agent, major: int, minor: Pointer
) -> Value:
    return hsa_system_major_extension_supported(c, extension, major, minor)


def hsa_system_get_major_extension_table(
    c: HsaCall, extension: int, major: int, size: int, table: Pointer
) -> None:
    require(size and extension in _EXTENSIONS)
    require((extension, major) == (_LOADER, 1), Status.ERROR)
    entries = [c.thread.find(f"hsa_ven_amd_loader_{name}") for name in LOADER_TABLE[: size // 8]]
    c.program.put(table, f"{len(entries)}Q", *entries)


def hsa_system_get_extension_table(
    c: HsaCall, extension: int, major: int, minor: int, table: Pointer
) -> None:
    require(minor < len(_LOADER_ENTRIES), Status.ERROR)
    hsa_system_get_major_extension_table(c, extension, major, 8 * _LOADER_ENTRIES[minor], table)


def hsa_amd_register_system_event_handler(c: HsaCall, callback: Pointer, data: int) -> None:
    c.session.event_handlers.append((callback, data))
