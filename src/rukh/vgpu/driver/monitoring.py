"""The ioctls of tools that watch a GPU: its management events, and a profiler's claim on it."""

import errno

from rukh.kfd import abi
from rukh.kfd.local import failure, require
from rukh.vgpu.driver.caller import Capability, IoctlCaller, capabilities_of
from rukh.vgpu.driver.process import Process, kfd_ioctl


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
