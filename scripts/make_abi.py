"""Writes the driver's and the firmware's structures and constants as ctypes, from C headers.

    python -m scripts.make_abi LINUX_INCLUDE HSA_INCLUDE ROCM_7_INCLUDE

The first folder has the headers of KFD and `drm/amdgpu_drm.h`, from Linux 7.3, and the
others have `hsa/hsa.h`, from ROCm 5 and 7. To use another ioctl, structure or constant, add its
name below.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pycparser import CParser, c_ast, c_generator

from scripts.c_headers import Headers

PACKAGE = Path(__file__).parents[1] / "src/rukh/kfd"


class Module(NamedTuple):
    """Constants are given by patterns. An ioctl brings its structure, and that those it holds."""

    file: str
    subject: str
    headers: str
    constants: str
    structures: str
    imported: str = ""  # a structure that it takes from `hsa_abi`
    exceptions: str = ""  # the codes that make up the class `Exceptions`


KFD = Module(
    "uapi.py",
    "KFD's ioctls, from Linux's `kfd_ioctl.h`. Import them from `abi`.",
    "linux/kfd_ioctl.h",
    """KFD_IOCTL_MAJOR_VERSION KFD_MAX_QUEUE_.* KFD_IOC_QUEUE_TYPE_.*
    KFD_IOC_CACHE_POLICY_.* KFD_IOC_EVENT_(SIGNAL|HW_EXCEPTION|DEBUG_EVENT|MEMORY)
    KFD_IOC_WAIT_RESULT_.* KFD_SIGNAL_EVENT_LIMIT KFD_HW_EXCEPTION_(GPU_HANG|ECC)
    KFD_MEM_ERR_SRAM_ECC KFD_IOC_ALLOC_MEM_FLAGS_.* KFD_RUNTIME_ENABLE_MODE_.*
    DEBUG_RUNTIME_STATE_ENABLED KFD_DBG_QUEUE_ERROR_MASK KFD_DBG_QUEUE_INVALID_MASK
    KFD_IOC_DBG_TRAP_.* KFD_DBG_TRAP_(OVERRIDE_.*|MASK_TRAP_ON_.*) KFD_IOCTL_MINOR_VERSION
    KFD_DBG_TRAP_(MASK_DBG_ADDRESS_WATCH|WAVE_LAUNCH_MODE_.*|ADDRESS_WATCH_MODE_.*)
    EC_(DEVICE_(QUEUE_DELETE|MEMORY_VIOLATION)|PROCESS_RUNTIME) KFD_MIN_QUEUE_RING_SIZE
    KFD_SMI_EVENT_(?!MASK|MSG).* KFD_MIGRATE_TRIGGER_.* KFD_SVM_UNMAP_TRIGGER_.*
    KFD_IOC_PROFILER_.* KFD_PROC_FLAG_.*
    AMDKFD_IOC_(GET_VERSION|GET_CLOCK_COUNTERS|GET_PROCESS_APERTURES_NEW|GET_TILE_CONFIG|ACQUIRE_VM)
    AMDKFD_IOC_SET_(MEMORY_POLICY|SCRATCH_BACKING_VA|TRAP_HANDLER|XNACK_MODE|CU_MASK)
    AMDKFD_IOC_.*(_QUEUE|_GWS|_EVENT|MEMORY.*_GPU|DMABUF.*)
    AMDKFD_IOC_(WAIT_EVENTS|AVAILABLE_MEMORY|RUNTIME_ENABLE|DBG_TRAP)
    AMDKFD_IOC_(GET_QUEUE_WAVE_STATE|SMI_EVENTS|SVM|CREATE_PROCESS|PROFILER) KFD_IOCTL_SVM_.*""",
    """kfd_process_device_apertures kfd_event_data kfd_runtime_info kfd_dbg_device_info_entry
    kfd_queue_snapshot_entry kfd_context_save_area_header kfd_ioctl_svm_attribute""",
    exceptions="EC_QUEUE_(?!PACKET_RESERVED).*",
)
SYSFS = Module(
    "sysfs_abi.py",
    "The topology's constants, from Linux's `kfd_sysfs.h`. Import them from `topology`.",
    "linux/kfd_sysfs.h",
    """HSA_CAP_(DOORBELL_TYPE_(TOTALBITS_.*|2_0)|SRAM_EDCSUPPORTED|SVMAPI_SUPPORTED)
    HSA_MEM_HEAP_TYPE_(SYSTEM|FB_.*) HSA_CACHE_TYPE_.* HSA_IOLINK_TYPE_(PCIEXPRESS|XGMI)
    HSA_IOLINK_FLAGS_(ENABLED|NON_COHERENT)""",
    "",
)
DRM = Module(
    "drm.py",
    "A render node's ioctls, from Linux's `drm.h` and `amdgpu_drm.h`.",
    "drm/amdgpu_drm.h",
    """AMDGPU_VA_OP_.* AMDGPU_VM_(PAGE_.*|DELAY_UPDATE|MTYPE_MASK)
    AMDGPU_GEM_DOMAIN_(CPU|GTT|VRAM|MASK) AMDGPU_GEM_CREATE_(?!.*(CONTIGUOUS|GFX9|PREEMPTIBLE)).*
    DRM_CAP_(TIMESTAMP_MONOTONIC|PRIME|SYNCOBJ.*)
    DRM_PRIME_CAP_.* DRM_SYNCOBJ_(CREATE|WAIT|QUERY)_.* DRM_IOCTL_(GET_CAP|PRIME_HANDLE_TO_FD)
    DRM_IOCTL_SYNCOBJ_(?!.*(_FD|FD_|EVENTFD)).* DRM_IOCTL_AMDGPU_GEM_(CREATE|WAIT_IDLE)
    AMDGPU_GEM_METADATA_OP_.* AMDGPU_GEM_OP_GET_GEM_CREATE_INFO AMDGPU_IDS_FLAGS_FUSION
    AMDGPU_INFO_(ACCEL_WORKING|READ_MMR_REG|DEV_INFO|MEMORY|VRAM_GTT|.*_USAGE|TIMESTAMP|HW_IP_INFO)
    AMDGPU_INFO_(HW_IP_COUNT|FW_VERSION|FW_GFX_MEC|FW_SDMA|SENSOR|SENSOR_(GFX_.CLK|GPU_LOAD)|VBIOS.*)
    AMDGPU_INFO_(NUM_(BYTES_MOVED|EVICTIONS|VRAM_CPU_PAGE_FAULTS)|VRAM_LOST_COUNTER|RAS_.*FEATURES)
    AMDGPU_HW_IP_(COMPUTE|DMA|NUM) AMDGPU_VRAM_TYPE_.* AMDGPU_FAMILY_(AI|RV)
    DRM_IOCTL_(VERSION|GEM_CLOSE|PRIME_FD_TO_HANDLE)
    DRM_IOCTL_AMDGPU_(INFO|GEM_(MMAP|METADATA|VA|OP))""",
    """drm_amdgpu_memory_info drm_amdgpu_info_vram_gtt drm_amdgpu_info_hw_ip drm_amdgpu_info_vbios
    drm_amdgpu_info_firmware drm_amdgpu_info_device drm_amdgpu_gem_create_in""",
)
HSA = Module(
    "hsa_abi.py",
    "Packets, queues and signals, from ROCm's HSA headers. Import them from `aql`.",
    "hsa/hsa_ext_amd.h hsa/amd_hsa_queue.h hsa/amd_hsa_signal.h",
    """HSA_PACKET_TYPE_(?!AGENT).* HSA_PACKET_HEADER_(BARRIER|SC.*) HSA_FENCE_SCOPE_SYSTEM
    HSA_SIGNAL_CONDITION_.* HSA_AMD_PACKET_TYPE_BARRIER_VALUE AMD_SIGNAL_KIND_(USER|DOORBELL)
    AMD_QUEUE_PROPERTIES_(IS_PTR64|ENABLE_PROFILING|USE_SCRATCH_ONCE)""",
    """hsa_kernel_dispatch_packet_t hsa_barrier_and_packet_t hsa_amd_barrier_value_packet_t
    amd_queue_t amd_signal_t""",
)

QUEUE = Module(
    "queue_abi.py",
    "The second layout of a queue, from ROCm 7's `amd_hsa_queue.h`. Import it from `aql`.",
    "hsa/amd_hsa_queue.h",
    "AMD_QUEUE_CAPS_(CP|SW)_ASYNC_RECLAIM",
    "amd_queue_v2_t",
    imported="hsa_queue_t",
)

# The first field that is left out, being later than the versions that the virtual driver reports.
LATER = {"drm_amdgpu_info_device": "min_engine_clock"}
_WITHOUT_GNU = (
    *(
        "-D__attribute__(x)=",
        "-D__asm__(x)=",
        "-D__extension__=",
        "-D__restrict=",
        "-D__volatile__=",
    ),
    *("-D__signed__=signed", "-D__inline__=", "-D__inline=", "-D__builtin_va_list=int"),
)
_RECORDS = c_ast.Struct, c_ast.Union
_BITS = {"char": 8, "short": 16, "long": 64}  # any other integer has 32
_SIZE_SHIFT, _SIZE_MASK = 16, 0x3FFF  # of its structure, in an ioctl's request


class Translator:
    """Turns C structures into classes. A pointer or an HSA handle becomes a 64-bit integer."""

    def __init__(self, headers: Headers) -> None:
        self._headers = headers
        self.types: dict[str, c_ast.Node] = {}  # by tag or typedef
        self.enumerators: list[str] = []
        self.classes: dict[str, str] = {}  # the text of each, in an order that Python can run
        for node in CParser().parse(headers.preprocess("-P", *_WITHOUT_GNU)).ext:
            self._collect(node)

    def _collect(self, node: c_ast.Node) -> None:
        if isinstance(node, c_ast.Typedef):
            self.types.setdefault(node.name, node.type)
        elif isinstance(node, _RECORDS) and node.name and node.decls:
            self.types[node.name] = node
        elif isinstance(node, c_ast.Enumerator):
            self.enumerators.append(node.name)
        for child in node:
            self._collect(child)

    def ctype(self, node: c_ast.Node, name: str) -> str:
        """A Python expression for a type. `name` is for its class, if it is a structure."""
        match node:
            case c_ast.TypeDecl():
                return self.ctype(node.type, name)
            case c_ast.PtrDecl():
                return "ctypes.c_uint64"
            case c_ast.Enum():
                return "ctypes.c_uint32"
            case c_ast.ArrayDecl():
                (length,) = self._headers.evaluate(
                    [c_generator.CGenerator().visit(node.dim)]
                ).values()
                return f"{self.ctype(node.type, name)} * {length}"
            case c_ast.IdentifierType(names=[alias]) if alias in self.types:
                return self.ctype(self.types[alias], alias)
            case c_ast.IdentifierType():
                bits = next((_BITS[word] for word in node.names if word in _BITS), 32)
                return f"ctypes.c_{'uint' if 'unsigned' in node.names else 'int'}{bits}"
        if not node.decls:
            return self.ctype(self.types[node.name], name if name.endswith("_t") else node.name)
        if name == "hsa_signal_t":
            return "ctypes.c_uint64"
        if name not in self.classes:
            self.classes[name] = self._class(node, name)
        return name

    def _class(self, record: c_ast.Node, name: str) -> str:
        fields = dict(self._fields(record, name))
        base = "Union" if isinstance(record, c_ast.Union) else "Structure"
        anonymous = '    _anonymous_ = ("_union",)\n' if "_union" in fields else ""
        rows = "".join(f'("{field}", {kind}),' for field, kind in fields.items())
        return f"class {name}(ctypes.{base}):\n{anonymous}    _fields_ = ({rows})\n"

    def _fields(self, record: c_ast.Node, name: str) -> Iterator[tuple[str, str]]:
        prefix = f"_{name.lstrip('_')}"
        for member in record.decls:
            if member.name and member.name == LATER.get(name):
                return
            if isinstance(member.type, c_ast.ArrayDecl) and not member.type.dim:
                return  # as many as the caller says follow the structure
            if member.name:
                yield member.name, self.ctype(member.type, f"{prefix}_{member.name}")
                continue
            members = dict(self._fields(member.type, name))
            if set(members.values()) <= {"ctypes.c_uint64", "ctypes.c_int64"}:
                yield next(iter(members.items()))  # the others are names for the same word
            else:
                yield "_union", self.ctype(member.type, f"{prefix}_union")


def _matching(patterns: str, names: list[str]) -> Iterator[str]:
    for pattern in patterns.split():
        found = [name for name in names if re.fullmatch(pattern, name)]
        if not found:
            sys.exit(f"the headers have nothing called {pattern}")
        yield from sorted(found)


def _exceptions(headers: Headers, codes: list[str]) -> str:
    masks = headers.evaluate([f"KFD_EC_MASK({code})" for code in codes]).values()
    members = "".join(
        f"    {code.removeprefix('EC_QUEUE_')} = 1 << {mask.bit_length() - 1}\n"
        for mask, code in sorted(zip(masks, codes, strict=True))
    )
    docstring = '"""`KFD_EC_MASK` of each exception code, without its prefix."""'
    return f"class Exceptions(enum.IntFlag):\n    {docstring}\n\n{members}"


def text_of(module: Module, folder: Path) -> str:
    includes = "".join(f"#include <{header}>\n" for header in module.headers.split())
    headers = Headers(folder, includes)
    translator = Translator(headers)
    macros = dict(re.findall(r"#define (\w+) (.*)", headers.preprocess("-dM")))
    values = headers.evaluate([*_matching(module.constants, [*macros, *translator.enumerators])])
    arguments = {
        name: found[1]
        for name in values
        if (found := re.search(r"(?:struct|union) (\w+)", macros.get(name, "")))
    }
    for name in (*arguments.values(), *module.structures.split()):
        translator.ctype(translator.types[name], name)

    docstring = f'"""{module.subject}\n\nMade by scripts/make_abi.py.\n"""\n'
    lines = [docstring]
    if translator.classes:
        lines.append("import ctypes")
    if module.imported:
        del translator.classes[module.imported]
        lines.append(f"\nfrom rukh.kfd.hsa_abi import {module.imported}")
    if codes := [*_matching(module.exceptions, translator.enumerators)]:
        lines += ["import enum", _exceptions(headers, codes)]
    lines += translator.classes.values()
    for name, value in values.items():
        if name in arguments:
            rest = value % (1 << 32) & ~(_SIZE_MASK << _SIZE_SHIFT)
            lines.append(
                f"{name} = 0x{rest:08X} | ctypes.sizeof({arguments[name]}) << {_SIZE_SHIFT}"
            )
        else:  # a flag in bit 31 of an `int` is no negative number
            value = 1 << 31 if value == -(1 << 31) else value
            lines.append(f"{name} = 0x{value:X}" if value > 255 else f"{name} = {value}")
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", PACKAGE / module.file]
    return subprocess.check_output(command, input="\n".join(lines), text=True)


if __name__ == "__main__":
    linux, hsa, rocm_7 = map(Path, sys.argv[1:])
    for module, folder in ((KFD, linux), (SYSFS, linux), (DRM, linux), (HSA, hsa), (QUEUE, rocm_7)):
        (PACKAGE / module.file).write_text(text_of(module, folder))
