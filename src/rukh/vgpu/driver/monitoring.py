"""The ioctls of tools that watch a GPU: management events, a profiler's lock, and PC sampling."""

import errno
from ctypes import sizeof

from rukh.kfd import abi
from rukh.kfd.local import failure, require
from rukh.vgpu.driver.caller import Capability, IoctlCaller, NotModelled, capabilities_of
from rukh.vgpu.driver.process import Process, kfd_ioctl
from rukh.vgpu.resources.process_device import ProcessDevice

_SAMPLING_VERSION = 1 << 16 | 2  # the first with host traps on all of gfx90a, gfx942 and gfx950
_HOST_TRAPS = abi.kfd_pc_sample_info(
    interval_min=1,
    interval_max=(1 << 64) - 1,
    method=abi.KFD_IOCTL_PCS_METHOD_HOSTTRAP,
    type=abi.KFD_IOCTL_PCS_TYPE_TIME_US,
)


@kfd_ioctl(abi.AMDKFD_IOC_SMI_EVENTS)
def open_events(process: Process, args: abi.kfd_ioctl_smi_events_args, caller: IoctlCaller) -> None:
    process.gpu(args.gpuid)
    hears_all = Capability.SYS_ADMIN in capabilities_of(caller)
    descriptor = process.parts.smi.listen(args.gpuid, None if hears_all else caller.pid)
    args.anon_fd = caller.give(descriptor, abi.kfd_ioctl_smi_events_args.anon_fd.offset)


@kfd_ioctl(abi.AMDKFD_IOC_PROFILER)
def control_profiler(
    process: Process, args: abi.kfd_ioctl_profiler_args, caller: IoctlCaller
) -> None:
    match args.op:
        case abi.KFD_IOC_PROFILER_VERSION:
            args.version = abi.KFD_IOC_PROFILER_VERSION_NUM
        case abi.KFD_IOC_PROFILER_PMC:
            require(capabilities_of(caller), errno.EPERM)
            _claim_counters(process, args.pmc)
        case abi.KFD_IOC_PROFILER_PTL_CONTROL:  # of a limit on peak TOPS, which these cards lack
            process.gpu(args.ptl.gpu_id)
            raise failure(errno.EOPNOTSUPP)
        case _:
            raise failure(errno.EINVAL)


def _claim_counters(process: Process, args: abi.kfd_ioctl_pmc_settings) -> None:
    """Lets one process at a time lock a GPU for profiling, until it unlocks it or ends."""
    owners, gpu = process.parts.profilers, process.gpu(args.gpu_id)
    if args.lock == 1:
        require(owners.get(gpu) is not process, errno.EALREADY)
        require(owners.setdefault(gpu, process) is process, errno.EBUSY)
    else:
        require(args.lock == 0 and owners.get(gpu) is process)
        del owners[gpu]
    if args.perfcount_enable:
        process.parts.notices.say("a profiler asks for performance counters, and there are none")


@kfd_ioctl(abi.AMDKFD_IOC_PC_SAMPLE)
def sample(process: Process, args: abi.kfd_ioctl_pc_sample_args, caller: IoctlCaller) -> None:
    """An ioctl of AMD's own build of the driver. The runtime's trap handler writes the samples."""
    device = process.device(args.gpu_id)
    sampling, traps = device.pc_sampling, device.native.traps
    match args.op:
        case abi.KFD_IOCTL_PCS_OP_QUERY_CAPABILITIES | abi.KFD_IOCTL_PCS_OP_CREATE:
            args.version = _SAMPLING_VERSION
            require(not process.debugger.session, errno.EBUSY)
            if not device.gpu.profile.target.has_pc_sampling:
                raise NotModelled("only gfx90a, gfx942 and gfx950 have PC sampling")
            is_query = args.op == abi.KFD_IOCTL_PCS_OP_QUERY_CAPABILITIES
            (_describe_sampling if is_query else _create_sampling)(device, args, caller)
        case abi.KFD_IOCTL_PCS_OP_START | abi.KFD_IOCTL_PCS_OP_STOP:
            sampling.switch(traps, args.trace_id, starts=args.op == abi.KFD_IOCTL_PCS_OP_START)
        case abi.KFD_IOCTL_PCS_OP_DESTROY:
            sampling.destroy(traps, args.trace_id)
        case _:
            raise failure(errno.EINVAL)


def _describe_sampling(
    device: ProcessDevice, args: abi.kfd_ioctl_pc_sample_args, caller: IoctlCaller
) -> None:
    """Gives the one method that there is, or the settings that are in use."""
    in_use = args.flags != abi.KFD_IOCTL_PCS_QUERY_TYPE_FULL and device.pc_sampling.settings
    if args.sample_info_ptr and args.num_sample_info:
        caller.write(args.sample_info_ptr, bytes(in_use or _HOST_TRAPS))
    args.num_sample_info = 1


def _create_sampling(
    device: ProcessDevice, args: abi.kfd_ioctl_pc_sample_args, caller: IoctlCaller
) -> None:
    require(args.num_sample_info == 1)
    kind = abi.kfd_pc_sample_info
    wanted = kind.from_buffer_copy(caller.read(args.sample_info_ptr, sizeof(kind)))
    if wanted.method == abi.KFD_IOCTL_PCS_METHOD_STOCHASTIC:
        raise NotModelled("PC sampling has no stochastic method")
    is_offered = (wanted.method, wanted.type) == (_HOST_TRAPS.method, _HOST_TRAPS.type)
    require(is_offered and wanted.interval, errno.EOPNOTSUPP)
    args.trace_id = device.pc_sampling.create(device.native.traps, wanted)
