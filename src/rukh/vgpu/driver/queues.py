"""The ioctls that create, change and destroy queues."""

import errno
import itertools

from rukh.kfd import abi
from rukh.kfd.local import failure, require
from rukh.vgpu.driver.caller import IoctlCaller, NotModelled
from rukh.vgpu.driver.process import MMAP_DOORBELLS, MMAP_GPU_SHIFT, Process, kfd_ioctl
from rukh.vgpu.firmware.aql import AqlQueue
from rukh.vgpu.firmware.pm4_queue import Pm4Queue
from rukh.vgpu.firmware.queue import ComputeQueue, Queue
from rukh.vgpu.firmware.sdma import SdmaQueue
from rukh.vgpu.resources.process_device import DOORBELL_BYTES

_MAX_QUEUES = abi.DOORBELL_PAGE_BYTES // DOORBELL_BYTES
_MAX_CU_MASK_BITS = 1024
_EVEN_BITS = (1 << _MAX_CU_MASK_BITS) // 3
_QUEUE_TYPES: dict[int, type[Queue]] = {
    abi.KFD_IOC_QUEUE_TYPE_COMPUTE: Pm4Queue,
    abi.KFD_IOC_QUEUE_TYPE_COMPUTE_AQL: AqlQueue,
    abi.KFD_IOC_QUEUE_TYPE_SDMA: SdmaQueue,
    abi.KFD_IOC_QUEUE_TYPE_SDMA_XGMI: SdmaQueue,
    abi.KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID: SdmaQueue,
}


@kfd_ioctl(abi.AMDKFD_IOC_CREATE_QUEUE)
def create_queue(process: Process, args: abi.kfd_ioctl_create_queue_args) -> None:
    require(args.queue_type in _QUEUE_TYPES, errno.ENOTSUP)
    require(args.metadata_ring_size.bit_count() <= 1)
    device = process.device(args.gpu_id, errno.ESRCH)
    require(len(process.queues) < _MAX_QUEUES, errno.ENOMEM)
    queue_id = next(free for free in itertools.count() if free not in process.queues)
    queue = _QUEUE_TYPES[args.queue_type](queue_id, device, args, process.debugger)
    process.queues[queue_id], args.queue_id = queue, queue_id
    process.debugger.add_queue(queue, args)
    try:
        queue.start()
    except RuntimeError:  # a `ulimit` leaves no room for its thread
        process.remove_queue(queue_id)
        raise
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
    """Chooses the compute units that waves say they are in, and so how many can run at once."""
    require(args.num_cu_mask and args.num_cu_mask % 32 == 0)
    data = caller.read(args.cu_mask_ptr, min(args.num_cu_mask, _MAX_CU_MASK_BITS) // 8)
    require(args.queue_id in process.queues, errno.EFAULT)
    queue, mask = process.queues[args.queue_id], int.from_bytes(data, "little")
    if queue.device.gpu.profile.target.has_workgroup_processors:  # both halves of each, or neither
        require(mask & _EVEN_BITS == mask >> 1 & _EVEN_BITS)
    if isinstance(queue, ComputeQueue):
        queue.set_cu_mask(mask)


@kfd_ioctl(abi.AMDKFD_IOC_ALLOC_QUEUE_GWS)
def allocate_gws(process: Process, args: abi.kfd_ioctl_alloc_queue_gws_args) -> None:
    """Gives the counters to one of a process's queues on a GPU. Asking for none frees them."""
    queue = process.queues.get(args.queue_id)
    if not isinstance(queue, ComputeQueue):
        raise failure(errno.EINVAL)
    require(queue.device.gpu.node.properties["num_gws"], errno.ENODEV)
    is_taken = any(
        isinstance(other, ComputeQueue) and other.device is queue.device and other.resources.has_gws
        for other in process.queues.values()
    )
    require(is_taken != bool(args.num_gws), errno.EBUSY if is_taken else errno.EINVAL)
    queue.resources.has_gws, args.first_gws = bool(args.num_gws), 0


@kfd_ioctl(abi.AMDKFD_IOC_GET_QUEUE_WAVE_STATE)
def get_wave_state(
    process: Process, args: abi.kfd_ioctl_get_queue_wave_state_args, caller: IoctlCaller
) -> None:
    """Describes what a suspended queue has saved, which is nothing: its waves run to their end."""
    require(args.queue_id in process.queues, errno.EFAULT)
    queue = process.queues[args.queue_id]
    if not isinstance(queue, ComputeQueue) or queue.is_active:
        raise failure(errno.EINVAL)
    if queue.is_running_a_kernel:
        raise NotModelled("a suspended queue's waves run on, and their state is not saved")
    state = abi.kfd_context_save_area_header().wave_state
    state.control_stack_offset = state.wave_state_offset = queue.control_stack_bytes
    caller.write(args.ctl_stack_address, bytes(state))
    args.ctl_stack_used_size = args.save_area_used_size = 0


@kfd_ioctl(abi.AMDKFD_IOC_DESTROY_QUEUE)
def destroy_queue(process: Process, args: abi.kfd_ioctl_destroy_queue_args) -> None:
    require(args.queue_id in process.queues)
    process.queues[args.queue_id].reset_if_stuck()
    process.remove_queue(args.queue_id)
