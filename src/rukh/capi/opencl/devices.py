"""What a device says about itself. Where a figure is a runtime's choice, it is AMD's."""

import struct
from collections.abc import Iterable
from importlib import metadata

from rukh.capi.opencl.session import Answers, ClCall, text, u32, u64
from rukh.hsa import GpuAgent
from rukh.hsa.clock import GPU_HERTZ, SYSTEM_HERTZ, system_time
from rukh.hsa.image_layout import LONGEST_SIDE, MOST_SLICES
from rukh.hsa.launch import MAX_GROUP_SIZE
from rukh.opencl import cl, compiler
from rukh.opencl.buffer import ALIGNMENT
from rukh.opencl.errors import OpenClError
from rukh.opencl.image import LONGEST_BUFFER
from rukh.opencl.kernel import PRINTF_BYTES
from rukh.opencl.platform import DEFAULT_GROUP_SIZE, Device
from rukh.opencl.queue import PROPERTIES
from rukh.rpc.foreign import Pointer

VERSION = "OpenCL 3.0 Rukh"

_MAX_VARIABLE_BYTES = 1 << 30  # code reaches a variable by an offset of 32 bits
_FLOAT = cl.FP_DENORM | cl.FP_INF_NAN | cl.FP_FMA
_FLOAT |= cl.FP_ROUND_TO_NEAREST | cl.FP_ROUND_TO_ZERO | cl.FP_ROUND_TO_INF
_ATOMICS = (
    cl.DEVICE_ATOMIC_ORDER_RELAXED
    | cl.DEVICE_ATOMIC_ORDER_ACQ_REL
    | cl.DEVICE_ATOMIC_ORDER_SEQ_CST
    | cl.DEVICE_ATOMIC_SCOPE_WORK_GROUP
    | cl.DEVICE_ATOMIC_SCOPE_DEVICE
    | cl.DEVICE_ATOMIC_SCOPE_ALL_DEVICES
)
_VECTOR_WIDTHS = {
    (cl.DEVICE_PREFERRED_VECTOR_WIDTH_CHAR, cl.DEVICE_NATIVE_VECTOR_WIDTH_CHAR): 4,
    (cl.DEVICE_PREFERRED_VECTOR_WIDTH_SHORT, cl.DEVICE_NATIVE_VECTOR_WIDTH_SHORT): 2,
    (cl.DEVICE_PREFERRED_VECTOR_WIDTH_INT, cl.DEVICE_NATIVE_VECTOR_WIDTH_INT): 1,
    (cl.DEVICE_PREFERRED_VECTOR_WIDTH_LONG, cl.DEVICE_NATIVE_VECTOR_WIDTH_LONG): 1,
    (cl.DEVICE_PREFERRED_VECTOR_WIDTH_HALF, cl.DEVICE_NATIVE_VECTOR_WIDTH_HALF): 1,
    (cl.DEVICE_PREFERRED_VECTOR_WIDTH_FLOAT, cl.DEVICE_NATIVE_VECTOR_WIDTH_FLOAT): 1,
    (cl.DEVICE_PREFERRED_VECTOR_WIDTH_DOUBLE, cl.DEVICE_NATIVE_VECTOR_WIDTH_DOUBLE): 1,
}

# Pipes, images that view a buffer's rows, queues on the device, sub-devices, and the like.
_ABSENT: Answers = {
    **dict.fromkeys(
        (
            cl.DEVICE_IMAGE_PITCH_ALIGNMENT,
            cl.DEVICE_IMAGE_BASE_ADDRESS_ALIGNMENT,
            cl.DEVICE_PIPE_SUPPORT,
            cl.DEVICE_MAX_PIPE_ARGS,
            cl.DEVICE_PIPE_MAX_ACTIVE_RESERVATIONS,
            cl.DEVICE_PIPE_MAX_PACKET_SIZE,
            cl.DEVICE_QUEUE_ON_DEVICE_PREFERRED_SIZE,
            cl.DEVICE_QUEUE_ON_DEVICE_MAX_SIZE,
            cl.DEVICE_MAX_ON_DEVICE_QUEUES,
            cl.DEVICE_MAX_ON_DEVICE_EVENTS,
            cl.DEVICE_PARTITION_MAX_SUB_DEVICES,
            cl.DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT,
        ),
        u32(0),
    ),
    **dict.fromkeys(
        (
            cl.DEVICE_QUEUE_ON_DEVICE_PROPERTIES,
            cl.DEVICE_DEVICE_ENQUEUE_CAPABILITIES,
            cl.DEVICE_PARENT_DEVICE,
            cl.DEVICE_PARTITION_PROPERTIES,
            cl.DEVICE_PARTITION_AFFINITY_DOMAIN,
        ),
        u64(0),
    ),
    cl.DEVICE_PARTITION_TYPE: b"",
    cl.DEVICE_BUILT_IN_KERNELS: text(""),
    cl.DEVICE_BUILT_IN_KERNELS_WITH_VERSION: b"",
    cl.DEVICE_IL_VERSION: text(""),
    cl.DEVICE_ILS_WITH_VERSION: b"",
    cl.DEVICE_LATEST_CONFORMANCE_VERSION_PASSED: text("v0000-01-01-00"),
}


def numeric_version(major: int, minor: int) -> bytes:
    return u32(major << 22 | minor << 12)


def versioned(names: Iterable[str], major: int, minor: int) -> bytes:
    """An array of `cl_name_version`."""
    version = numeric_version(major, minor)
    return b"".join(version + struct.pack("64s", name.encode()) for name in names)


def _identity(agent: GpuAgent, product: str) -> Answers:
    node, place = agent.node, agent.node.number("location_id")
    return {
        cl.DEVICE_TYPE: u64(cl.DEVICE_TYPE_GPU),
        cl.DEVICE_NAME: text(str(agent.isa)),
        cl.DEVICE_BOARD_NAME_AMD: text(product),
        cl.DEVICE_VENDOR: text("Advanced Micro Devices, Inc."),
        cl.DEVICE_VENDOR_ID: u32(node.number("vendor_id")),
        cl.DEVICE_PCI_BUS_INFO_KHR: u32(
            node.number("domain"), place >> 8, place >> 3 & 31, place & 7
        ),
        cl.DEVICE_PROFILE: text("FULL_PROFILE"),
        cl.DEVICE_VERSION: text(VERSION),
        cl.DEVICE_NUMERIC_VERSION: numeric_version(3, 0),
        cl.DRIVER_VERSION: lambda: text(metadata.version("rukh")),
        cl.DEVICE_REFERENCE_COUNT: u32(1),
        cl.DEVICE_AVAILABLE: u32(True),
    }


def _execution(agent: GpuAgent) -> Answers:
    wave = agent.target.wave_size
    # On RDNA, a workgroup runs on a pair of compute units.
    units = agent.node.compute_units // (2 if agent.target.has_workgroup_processors else 1)
    return {
        cl.DEVICE_MAX_COMPUTE_UNITS: u32(max(units, 1)),
        cl.DEVICE_MAX_CLOCK_FREQUENCY: u32(agent.node.number("max_engine_clk_fcompute")),
        cl.DEVICE_MAX_WORK_ITEM_DIMENSIONS: u32(3),
        cl.DEVICE_MAX_WORK_ITEM_SIZES: u64(*[MAX_GROUP_SIZE] * 3),
        cl.DEVICE_MAX_WORK_GROUP_SIZE: u64(DEFAULT_GROUP_SIZE),
        cl.DEVICE_PREFERRED_WORK_GROUP_SIZE_MULTIPLE: u64(wave),
        cl.DEVICE_WAVEFRONT_WIDTH_AMD: u32(wave),
        cl.DEVICE_MAX_NUM_SUB_GROUPS: u32(MAX_GROUP_SIZE // wave),
        cl.DEVICE_SUB_GROUP_INDEPENDENT_FORWARD_PROGRESS: u32(True),
        cl.DEVICE_EXECUTION_CAPABILITIES: u64(cl.EXEC_KERNEL),
        cl.DEVICE_QUEUE_ON_HOST_PROPERTIES: u64(PROPERTIES),
        cl.DEVICE_PROFILING_TIMER_RESOLUTION: u64(SYSTEM_HERTZ // GPU_HERTZ),
        cl.DEVICE_MAX_PARAMETER_SIZE: u64(1024),
        cl.DEVICE_PRINTF_BUFFER_SIZE: u64(PRINTF_BYTES),
        cl.DEVICE_PREFERRED_INTEROP_USER_SYNC: u32(True),
    }


def _memory(device: Device) -> Answers:
    agent, cache = device.agent, device.agent.cache_sizes[0]
    lines = (each.get("cache_line_size") for each in agent.node.caches)
    return {
        cl.DEVICE_ADDRESS_BITS: u32(64),
        cl.DEVICE_ENDIAN_LITTLE: u32(True),
        cl.DEVICE_GLOBAL_MEM_SIZE: u64(agent.local_pool.size),
        cl.DEVICE_MAX_MEM_ALLOC_SIZE: u64(device.max_allocation),
        cl.DEVICE_MAX_CONSTANT_BUFFER_SIZE: u64(device.max_allocation),
        cl.DEVICE_MAX_GLOBAL_VARIABLE_SIZE: u64(_MAX_VARIABLE_BYTES),
        cl.DEVICE_GLOBAL_VARIABLE_PREFERRED_TOTAL_SIZE: u64(_MAX_VARIABLE_BYTES),
        cl.DEVICE_SVM_CAPABILITIES: u64(
            cl.DEVICE_SVM_COARSE_GRAIN_BUFFER | cl.DEVICE_SVM_FINE_GRAIN_BUFFER
        ),
        cl.DEVICE_MAX_CONSTANT_ARGS: u32(8),
        cl.DEVICE_HOST_UNIFIED_MEMORY: u32(not agent.pools),
        cl.DEVICE_ERROR_CORRECTION_SUPPORT: u32(bool(agent.isa.sramecc)),
        cl.DEVICE_MEM_BASE_ADDR_ALIGN: u32(8 * ALIGNMENT),
        cl.DEVICE_MIN_DATA_TYPE_ALIGN_SIZE: u32(128),
        cl.DEVICE_GLOBAL_MEM_CACHE_TYPE: u32(cl.READ_WRITE_CACHE if cache else cl.NONE),
        cl.DEVICE_GLOBAL_MEM_CACHE_SIZE: u64(cache),
        cl.DEVICE_GLOBAL_MEM_CACHELINE_SIZE: u32(next(filter(None, lines), 64)),
        cl.DEVICE_LOCAL_MEM_TYPE: u32(cl.LOCAL),
        cl.DEVICE_LOCAL_MEM_SIZE: u64(agent.target.lds_bytes),
        cl.DEVICE_ATOMIC_MEMORY_CAPABILITIES: u64(_ATOMICS),
        cl.DEVICE_ATOMIC_FENCE_CAPABILITIES: u64(_ATOMICS | cl.DEVICE_ATOMIC_SCOPE_WORK_ITEM),
        # Zero means a type's own size.
        cl.DEVICE_PREFERRED_PLATFORM_ATOMIC_ALIGNMENT: u32(0),
        cl.DEVICE_PREFERRED_GLOBAL_ATOMIC_ALIGNMENT: u32(0),
        cl.DEVICE_PREFERRED_LOCAL_ATOMIC_ALIGNMENT: u32(0),
    }


def _images(agent: GpuAgent) -> Answers:
    """All is zero if it has none."""
    answers = {
        cl.DEVICE_IMAGE_SUPPORT: u32(True),
        cl.DEVICE_MAX_READ_IMAGE_ARGS: u32(128),
        cl.DEVICE_MAX_WRITE_IMAGE_ARGS: u32(64),
        cl.DEVICE_MAX_READ_WRITE_IMAGE_ARGS: u32(64),
        cl.DEVICE_MAX_SAMPLERS: u32(16),
        cl.DEVICE_IMAGE2D_MAX_WIDTH: u64(LONGEST_SIDE),
        cl.DEVICE_IMAGE2D_MAX_HEIGHT: u64(LONGEST_SIDE),
        cl.DEVICE_IMAGE3D_MAX_WIDTH: u64(LONGEST_SIDE),
        cl.DEVICE_IMAGE3D_MAX_HEIGHT: u64(LONGEST_SIDE),
        cl.DEVICE_IMAGE3D_MAX_DEPTH: u64(MOST_SLICES),
        cl.DEVICE_IMAGE_MAX_ARRAY_SIZE: u64(MOST_SLICES),
        cl.DEVICE_IMAGE_MAX_BUFFER_SIZE: u64(LONGEST_BUFFER),
    }
    if agent.target.image_descriptors:
        return answers
    return {name: bytes(len(answer)) for name, answer in answers.items()}


def _language(target: str) -> Answers:
    extensions = sorted((*compiler.extensions(target), "cl_khr_pci_bus_info"))
    features = compiler.features(target)
    return {
        cl.DEVICE_COMPILER_AVAILABLE: lambda: u32(compiler.available()),
        cl.DEVICE_LINKER_AVAILABLE: u32(True),
        cl.DEVICE_OPENCL_C_VERSION: text("OpenCL C 1.2 Rukh"),
        cl.DEVICE_OPENCL_C_ALL_VERSIONS: b"".join(
            versioned(["OpenCL C"], *version) for version in compiler.VERSIONS
        ),
        cl.DEVICE_OPENCL_C_FEATURES: versioned(features, 3, 0),
        cl.DEVICE_EXTENSIONS: text(" ".join(extensions)),
        cl.DEVICE_EXTENSIONS_WITH_VERSION: versioned(extensions, 1, 0),
        cl.DEVICE_GENERIC_ADDRESS_SPACE_SUPPORT: u32(
            "__opencl_c_generic_address_space" in features
        ),
        cl.DEVICE_WORK_GROUP_COLLECTIVE_FUNCTIONS_SUPPORT: u32(
            "__opencl_c_work_group_collective_functions" in features
        ),
        cl.DEVICE_HALF_FP_CONFIG: u64(_FLOAT),
        cl.DEVICE_SINGLE_FP_CONFIG: u64(_FLOAT | cl.FP_CORRECTLY_ROUNDED_DIVIDE_SQRT),
        cl.DEVICE_DOUBLE_FP_CONFIG: u64(_FLOAT),
        **{name: u32(width) for names, width in _VECTOR_WIDTHS.items() for name in names},
    }


def describe(device: Device, product: str) -> Answers:
    agent = device.agent
    parts = _identity(agent, product), _execution(agent), _memory(device), _language(agent.name)
    return {
        name: answer for part in (*parts, _images(agent), _ABSENT) for name, answer in part.items()
    }


def clGetDeviceInfo(call: ClCall, device: Device) -> Answers:
    session = call.session
    if device not in session.device_answers:
        session.device_answers[device] = {
            cl.DEVICE_PLATFORM: call.handles(session.platform),
            **describe(device, session.products[device.agent.node.gpu_id]),
        }
    return session.device_answers[device]


def clRetainDevice(device: Device) -> None:
    """Only sub-devices are counted, and there are none."""


clReleaseDevice = clRetainDevice


def clCreateSubDevices(device: Device) -> None:
    raise OpenClError(cl.INVALID_VALUE)  # no way to partition it is supported


def clGetHostTimer(call: ClCall, device: Device, host: Pointer) -> None:
    call.program.put(host, "Q", system_time())


def clGetDeviceAndHostTimer(call: ClCall, device: Device, own: Pointer, host: Pointer) -> None:
    """Events' times are by the host's clock too."""
    now = system_time()
    call.program.put(own, "Q", now)
    call.program.put(host, "Q", now)
