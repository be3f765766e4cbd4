"""The system's attributes, extensions and events."""

from importlib import metadata

from rukh.capi.hsa.constants import IMAGES_TABLE, LOADER_TABLE, NAMES
from rukh.capi.hsa.session import Answers, HsaCall, Info, Value, require
from rukh.hsa import Status
from rukh.hsa.agent import Agent, GpuAgent
from rukh.hsa.clock import SYSTEM_HERTZ, system_time
from rukh.rpc.foreign import Pointer

_IMAGES, _PROFILER, _LOADER, _PC_SAMPLING = 1, 0x200, 0x201, 0x203
_EXTENSIONS = {number: name for (subject, number), name in NAMES.items() if subject == "EXTENSION"}
# HIP takes its alignment of pitches from the images extension, even where there are no images.
_SYSTEM_MASK = 1 << _IMAGES | 1 << _PROFILER
GPU_EXTENSIONS = (_SYSTEM_MASK | 1 << _PC_SAMPLING).to_bytes(128, "little")
_TABLES = {_IMAGES: IMAGES_TABLE, _LOADER: LOADER_TABLE}
_ENTRIES = {_IMAGES: [10], _LOADER: [3, 5, 6, 7]}  # of each table, by minor version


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
        "EXTENSIONS": ("128s", _SYSTEM_MASK.to_bytes(128, "little")),
        "BUILD_VERSION": lambda: (
            "Q",
            c.program.constant(c.thread, f"rukh {metadata.version('rukh')}"),
        ),
        "SVM_SUPPORTED": ("?", c.runtime.svm.is_supported),
        "SVM_ACCESSIBLE_BY_DEFAULT": ("?", all(gpu.xnack for gpu in gpus)),
        "MWAITX_ENABLED": ("?", False),
        "DMABUF_SUPPORTED": ("?", True),
        "VIRTUAL_MEM_API_SUPPORTED": ("?", True),
        "XNACK_ENABLED": ("?", xnack),
        "EXT_VERSION_MAJOR": ("H", 1),
        "EXT_VERSION_MINOR": ("H", 15),
    }
    return Info("SYSTEM", answers)


def hsa_extension_get_name(c: HsaCall, extension: int) -> Value:
    require(extension in _EXTENSIONS)
    return Value("Q", c.program.constant(c.thread, f"HSA_EXTENSION_{_EXTENSIONS[extension]}"))


def _minor_version(extension: int, major: int) -> int | None:
    require(extension in _EXTENSIONS)
    latest = {_PROFILER: 0} | {number: len(sizes) - 1 for number, sizes in _ENTRIES.items()}
    return latest.get(extension) if major == 1 else None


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
    on_system = hsa_system_extension_supported(extension, major, minor)
    return Value("?", on_system.value and isinstance(agent, GpuAgent))


def hsa_agent_major_extension_supported(
    c: HsaCall, extension: int, agent: Agent, major: int, minor: Pointer
) -> Value:
    on_system = hsa_system_major_extension_supported(c, extension, major, minor)
    return Value("?", on_system.value and isinstance(agent, GpuAgent))


def hsa_system_get_major_extension_table(
    c: HsaCall, extension: int, major: int, size: int, table: Pointer
) -> None:
    require(size and extension in _EXTENSIONS)
    require(extension in _TABLES and major == 1, Status.ERROR)
    entries = [c.thread.find(name) for name in _TABLES[extension][: size // 8]]
    c.program.put(table, f"{len(entries)}Q", *entries)


def hsa_system_get_extension_table(
    c: HsaCall, extension: int, major: int, minor: int, table: Pointer
) -> None:
    sizes = _ENTRIES.get(extension, [])
    require(minor < len(sizes))
    hsa_system_get_major_extension_table(c, extension, major, 8 * sizes[minor], table)


def hsa_amd_register_system_event_handler(c: HsaCall, callback: Pointer, data: int) -> None:
    c.session.event_handlers.append((callback, data))
