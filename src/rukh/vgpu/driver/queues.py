"""The ioctls that create, change and destroy queues."""

import errno
import itertools

from rukh.kfd import abi
from rukh.kfd.local import failure, require
from rukh.vgpu.driver.caller import IoctlCaller
from rukh.vgpu.driver.process import MMAP_DOORBELLS, MMAP_GPU_SHIFT, Process, kfd_ioctl
from rukh.vgpu.firmware.aql import AqlQueue
from rukh.vgpu.firmware.pm4_queue import Pm4Queue
from rukh.vgpu.firmware.queue import Queue
from rukh.vgpu.firmware.sdma import SdmaQueue
from rukh.vgpu.resources.process_device import DOORBELL_BYTES

_MAX_QUEUES = abi.DOORBELL_PAGE_BYTES // DOORBELL_BYTES
_MAX_CU_MASK_BITS = 1024
_QUEUE_TYPES: dict[int, type[Queue]] = {
    abi.KFD_IOC_QUEUE_TYPE_COMPUTE: Pm4Queue,
    abi.KFD_IOC_QUEUE_TYPE_COMPUTE_AQL: AqlQueue,
    abi.KFD_IOC_QUEUE_TYPE_SDMA: SdmaQueue,
    abi.KFD_IOC_QUEUE_TYPE_SDMA_XGMI: SdmaQueue,
}


@kfd_ioctl(abi.AMDKFD_IOC_CREATE_QUEUE)
def create_queue(process: Process, args: abi.kfd_ioctl_create_queue_args) -> None:
    require(args.queue_type in _QUEUE_TYPES, errno.ENOTSUP)
    device = process.device(args.gpu_id, errno.ESRCH)
    require(len(process.queues) < _MAX_QUEUES, errno.ENOMEM)
    queue_id = next(free for free in itertools.count() if free not in process.queues)
    queue = _QUEUE_TYPES[args.queue_type](queue_id, device, args, process.debugger)
    process.queues[queue_id], args.queue_id = queue, queue_id
    process.debugger.add_queue(queue, args)
    queue.start()
    page = MMAP_DOORBELLS | args.gpu_id << MMAP_GPU_SHIFT
    args.doorbell_offset = page + queue_id * DOORBELL_BYTES


@kfd_ioctl(abi.AMDKFD_IOC_UPDATE_QUEUE)
def update_queue(process: Process, args: abi.kfd_ioctl_update_queue_args) -> None:
    require(args.queue_id in process.queues, errno.EFAULT)  # sic
    process.queues[args.queue_id].update(args)
    process.debugger.update_queue(args)


@kfd_ioctl(abi.AMDKFD_IOC_SET_CU_MASK)
def set_cu_mask(
    process: Process, args: abi.kfd_ioctl_set_cu_mask_args, caller: IoctlCaller
) -> None:
    """Only checks the mask, since waves run on the host's cores and not on compute units."""
    require(args.num_cu_mask and args.num_cu_mask % 32 == 0)
    caller.read(args.cu_mask_ptr, min(args.num_cu_mask, _MAX_CU_MASK_BITS) // 8)
    require(args.queue_id in process.queues, errno.EFAULT)


@kfd_ioctl(abi.AMDKFD_IOC_ALLOC_QUEUE_GWS)
def allocate_gws(process: Process, args: abi.kfd_ioctl_alloc_queue_gws_args) -> None:
    """Gives the counters to one of a process's queues on a GPU. Asking for none frees them."""
    queue = process.queues.get(args.queue_id)
    if not isinstance(queue, AqlQueue):
        raise failure(errno.EINVAL)
    require(queue.device.gpu.node.properties["num_gws"], errno.ENODEV)
    require(not (args.num_gws and any(other.has_gws for other in queue.device.queues)))
    queue.native.has_gws, args.first_gws = bool(args.num_gws), 0


@kfd_ioctl(abi.AMDKFD_IOC_DESTROY_QUEUE)
def destroy_queue(process: Process, args: abi.kfd_ioctl_destroy_queue_args) -> None:
    require(args.queue_id in process.queues)
    process.remove_queue(args.queue_id)
