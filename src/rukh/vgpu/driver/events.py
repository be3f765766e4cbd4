"""The ioctls that create, set and wait for events."""

import errno
import struct
from ctypes import sizeof

from rukh.kfd import abi
from rukh.kfd.local import failure, require
from rukh.vgpu.driver.caller import IoctlCaller
from rukh.vgpu.driver.process import MMAP_EVENTS, Process, kfd_ioctl
from rukh.vgpu.resources.events import SIGNAL_TYPES

_MAX_AWAITED = 1 << 16
_RECORD = struct.Struct("Q32xI4x")  # a `kfd_event_data`'s last_event_age and event_id
assert _RECORD.size == sizeof(abi.kfd_event_data)


@kfd_ioctl(abi.AMDKFD_IOC_CREATE_EVENT)
def create_event(process: Process, args: abi.kfd_ioctl_create_event_args) -> None:
    if args.event_page_offset:  # on the way in, it is the handle of a page of the caller's
        page = process.allocations.get(args.event_page_offset)
        if process.event_page or MMAP_EVENTS in process.kfd_pages or not (page and page.block):
            raise failure(errno.EINVAL)
        require(page.size >= abi.EVENT_PAGE_BYTES)
        process.event_page = page
        process.events.set_page(page.host_address)
    is_signal = args.event_type in SIGNAL_TYPES
    if is_signal and not process.event_page and MMAP_EVENTS not in process.kfd_pages:
        process.events.set_page(process.kfd_page(MMAP_EVENTS, abi.EVENT_PAGE_BYTES).host_address)
    args.event_id = process.events.create(args.event_type, bool(args.auto_reset))
    args.event_trigger_data = args.event_id
    if is_signal:
        args.event_page_offset, args.event_slot_index = MMAP_EVENTS, args.event_id


@kfd_ioctl(abi.AMDKFD_IOC_DESTROY_EVENT)
def destroy_event(process: Process, args: abi.kfd_ioctl_destroy_event_args) -> None:
    process.events.destroy(args.event_id)


@kfd_ioctl(abi.AMDKFD_IOC_SET_EVENT)
def set_event(process: Process, args: abi.kfd_ioctl_set_event_args) -> None:
    process.events.set(args.event_id)
    process.parts.processor.wake()  # a queue may be waiting on the signal that changed


@kfd_ioctl(abi.AMDKFD_IOC_RESET_EVENT)
def reset_event(process: Process, args: abi.kfd_ioctl_reset_event_args) -> None:
    process.events.reset(args.event_id)


@kfd_ioctl(abi.AMDKFD_IOC_WAIT_EVENTS, locked=False)
def wait_events(
    process: Process, args: abi.kfd_ioctl_wait_events_args, caller: IoctlCaller
) -> None:
    process.parts.processor.wake()  # who waits has probably rung a doorbell
    args.wait_result = abi.KFD_IOC_WAIT_RESULT_FAIL
    require(args.num_events <= _MAX_AWAITED, errno.ENOMEM)
    data = caller.read(args.events_ptr, args.num_events * _RECORD.size)
    news = process.events.wait(
        list(_RECORD.iter_unpack(data)), args.wait_for_all != 0, args.timeout
    )
    if news is None:
        args.wait_result = abi.KFD_IOC_WAIT_RESULT_TIMEOUT
        return
    for index, record in news.items():
        caller.write(args.events_ptr + index * _RECORD.size, record)
    args.wait_result = abi.KFD_IOC_WAIT_RESULT_COMPLETE
