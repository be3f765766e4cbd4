"""The ioctls that describe a process's GPUs and set them up."""

import errno
import time

from rukh.kfd import abi
from rukh.kfd.local import require
from rukh.vgpu._native import lib
from rukh.vgpu.driver.caller import TOO_OLD, IoctlCaller, NotModelled
from rukh.vgpu.driver.process import MMAP_DOORBELLS, MMAP_GPU_SHIFT, Process, kfd_ioctl
from rukh.vgpu.resources.process_device import ProcessDevice


@kfd_ioctl(abi.AMDKFD_IOC_GET_VERSION)
def get_version(args: abi.kfd_ioctl_get_version_args) -> None:
    args.major_version = abi.KFD_IOCTL_MAJOR_VERSION
    args.minor_version = abi.KFD_IOCTL_MINOR_VERSION


@kfd_ioctl(abi.AMDKFD_IOC_GET_PROCESS_APERTURES_NEW)
def get_apertures(
    process: Process, args: abi.kfd_ioctl_get_process_apertures_new_args, caller: IoctlCaller
) -> None:
    gpus = list(process.parts.gpus.values())
    if args.num_of_nodes:
        gpus = gpus[: args.num_of_nodes]
        entries = (abi.kfd_process_device_apertures(*gpu.apertures, gpu.gpu_id) for gpu in gpus)
        caller.write(args.kfd_process_device_apertures_ptr, b"".join(map(bytes, entries)))
    args.num_of_nodes = len(gpus)


@kfd_ioctl(abi.AMDKFD_IOC_ACQUIRE_VM)
def acquire_vm(process: Process, args: abi.kfd_ioctl_acquire_vm_args, caller: IoctlCaller) -> None:
    gpu_id, gpu = args.gpu_id, process.gpu(args.gpu_id)
    require(caller.render_minor(args.drm_fd) == gpu.render_minor)
    if gpu_id in process.devices:
        require(process.render_descriptors[gpu_id] == args.drm_fd, errno.EBUSY)
        return
    require(not process.primary or args.drm_fd not in process.primary.render_descriptors.values())
    doorbells = process.kfd_page(MMAP_DOORBELLS | gpu_id << MMAP_GPU_SHIFT, abi.DOORBELL_PAGE_BYTES)
    device = ProcessDevice(caller.pid, gpu, process.parts, process.events, doorbells, process.svm)
    if not process.primary:
        process.debugger.join(caller.pid)
    process.debugger.add_device(device)
    for listener in process.device_listeners:
        listener(device)
    process.devices[gpu_id] = device
    process.render_descriptors[gpu_id] = args.drm_fd


@kfd_ioctl(abi.AMDKFD_IOC_GET_CLOCK_COUNTERS)
def get_clock_counters(process: Process, args: abi.kfd_ioctl_get_clock_counters_args) -> None:
    args.gpu_clock_counter = lib.vgpu_clock() if args.gpu_id in process.parts.gpus else 0
    args.cpu_clock_counter = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
    args.system_clock_counter = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    args.system_clock_freq = 1_000_000_000


@kfd_ioctl(abi.AMDKFD_IOC_GET_TILE_CONFIG)
def get_tile_config(process: Process, args: abi.kfd_ioctl_get_tile_config_args) -> None:
    """Gives empty tables, as from gfx900 on. Tiling is for images, which these GPUs lack."""
    if process.gpu(args.gpu_id).profile.target.has_tile_tables:
        raise NotModelled(TOO_OLD)
    args.num_tile_configs = args.num_macro_tile_configs = 0
    args.gb_addr_config = args.num_banks = args.num_ranks = 0


# The next two change nothing that a program could see: memory is always coherent, and a queue's
# descriptor says where its scratch is.


@kfd_ioctl(abi.AMDKFD_IOC_SET_MEMORY_POLICY)
def set_memory_policy(process: Process, args: abi.kfd_ioctl_set_memory_policy_args) -> None:
    policies = {abi.KFD_IOC_CACHE_POLICY_COHERENT, abi.KFD_IOC_CACHE_POLICY_NONCOHERENT}
    require({args.default_policy, args.alternate_policy} <= policies)
    target = process.device(args.gpu_id, errno.ESRCH).gpu.profile.target
    if (
        args.misc_process_flag & abi.KFD_PROC_FLAG_MFMA_HIGH_PRECISION
        and target.has_precise_mfma_mode
    ):
        process.parts.notices.say("a process asks for MFMA's high precision, which changes nothing")


@kfd_ioctl(abi.AMDKFD_IOC_SET_SCRATCH_BACKING_VA)
def set_scratch_va(process: Process, args: abi.kfd_ioctl_set_scratch_backing_va_args) -> None:
    process.device(args.gpu_id)


@kfd_ioctl(abi.AMDKFD_IOC_SET_TRAP_HANDLER)
def set_trap_handler(process: Process, args: abi.kfd_ioctl_set_trap_handler_args) -> None:
    process.device(args.gpu_id, errno.ESRCH).set_trap_handler(args.tba_addr, args.tma_addr)
