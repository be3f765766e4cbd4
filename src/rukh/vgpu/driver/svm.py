"""The ioctls of shared virtual memory and XNACK."""

import errno
import time
from collections.abc import Iterable
from ctypes import sizeof
from functools import partial, reduce
from operator import and_, or_

from rukh.kfd import abi
from rukh.kfd.local import failure, require
from rukh.vgpu.driver.caller import IoctlCaller
from rukh.vgpu.driver.process import Process, kfd_ioctl
from rukh.vgpu.resources.svm import NOWHERE, Attributes

_ACCESSES = (
    abi.KFD_IOCTL_SVM_ATTR_ACCESS,
    abi.KFD_IOCTL_SVM_ATTR_ACCESS_IN_PLACE,
    abi.KFD_IOCTL_SVM_ATTR_NO_ACCESS,
)
_ANY_VALUE = (
    abi.KFD_IOCTL_SVM_ATTR_SET_FLAGS,
    abi.KFD_IOCTL_SVM_ATTR_CLR_FLAGS,
    abi.KFD_IOCTL_SVM_ATTR_GRANULARITY,
)


@kfd_ioctl(abi.AMDKFD_IOC_SET_XNACK_MODE)
def set_xnack_mode(process: Process, args: abi.kfd_ioctl_set_xnack_mode_args) -> None:
    """A negative mode only asks."""
    svm = process.svm
    if args.xnack_enabled < 0:
        args.xnack_enabled = svm.xnack
        return
    require(not process.queues, errno.EBUSY)
    if args.xnack_enabled:
        gpus = [gpu for gpu in process.parts.gpus.values() if gpu.target.has_svm]
        able = {gpu.gpu_id for gpu in gpus if gpu.target.has_xnack_per_process} & svm.gpu_ids
        require(able and len(able) == len(gpus), errno.EPERM)
    svm.set_xnack(bool(args.xnack_enabled))


@kfd_ioctl(abi.AMDKFD_IOC_SVM)
def svm_attributes(
    process: Process, args: abi.kfd_ioctl_svm_args, data: memoryview, caller: IoctlCaller
) -> None:
    """The attributes follow the structure, in `data`."""
    require(process.svm.gpu_ids, errno.EPERM)
    address, size = args.start_addr, args.size
    require(address and size and address % abi.PAGE_BYTES == size % abi.PAGE_BYTES == 0)
    require(sizeof(args) + args.nattr * sizeof(abi.kfd_ioctl_svm_attribute) <= len(data))
    attributes = (abi.kfd_ioctl_svm_attribute * args.nattr).from_buffer(data[sizeof(args) :])
    if args.op == abi.KFD_IOCTL_SVM_OP_SET_ATTR:
        _set(process, caller.pid, address, size, [(each.type, each.value) for each in attributes])
        return
    require(args.op == abi.KFD_IOCTL_SVM_OP_GET_ATTR)
    _require_valid(process, address, size)
    ranges = process.svm.attributes(address, size)
    for attribute in attributes:
        _answer(process, attribute, ranges)


def _require_valid(process: Process, address: int, size: int) -> None:
    require(address + size < 1 << 64, errno.EOVERFLOW)
    process.svm.host.require_ordinary(address, size)
    for device in process.devices.values():
        require(not device.has_any_of(address, size), errno.EADDRINUSE)


def _set(
    process: Process, pid: int, address: int, size: int, changes: list[tuple[int, int]]
) -> None:
    svm = process.svm
    locations = {abi.KFD_IOCTL_SVM_LOCATION_SYSMEM, *svm.gpu_ids}
    for kind, value in changes:
        if kind == abi.KFD_IOCTL_SVM_ATTR_PREFERRED_LOC:
            require(value in locations or value == NOWHERE)
        elif kind == abi.KFD_IOCTL_SVM_ATTR_PREFETCH_LOC:
            require(value in locations)
        else:
            require(value in svm.gpu_ids if kind in _ACCESSES else kind in _ANY_VALUE)
    require(process.devices)
    _require_valid(process, address, size)
    # Without XNACK every page must be able to stay resident.
    require(svm.xnack or size <= process.parts.system_memory.size, errno.ENOMEM)
    for start, length, before, after in svm.set_attributes(address, size, changes):
        if before.prefetched != after.prefetched:
            _announce_migration(process, pid, start, length, before, after)


def _announce_migration(
    process: Process, pid: int, address: int, size: int, before: Attributes, after: Attributes
) -> None:
    """Publishes the events of a prefetch: out of the VRAM that had the range, then into another.

    An APU has only the system's memory, so nothing moves to or from it."""
    pages = f"-{pid} @{address // abi.PAGE_BYTES:x}({size // abi.PAGE_BYTES:x})"
    locations, trigger = (
        f"{after.prefetched:x}:{after.preferred:x}",
        abi.KFD_MIGRATE_TRIGGER_PREFETCH,
    )
    for gpu_id, way in (before.prefetched, "{:x}->0"), (after.prefetched, "0->{:x}"):
        if gpu_id in process.parts.gpus and not process.gpu(gpu_id).profile.integrated:
            what = f"{time.clock_gettime_ns(time.CLOCK_BOOTTIME)} {pages} {way.format(gpu_id)}"
            publish = partial(process.parts.smi.publish, gpu_id, pid=pid)
            publish(abi.KFD_SMI_EVENT_MIGRATE_START, f"{what} {locations} {trigger}")
            publish(abi.KFD_SMI_EVENT_MIGRATE_END, f"{what} {trigger} 0")


def _answer(process: Process, asked: abi.kfd_ioctl_svm_attribute, ranges: list[Attributes]) -> None:
    """Fills in what holds for all of the ranges."""
    match asked.type:
        case abi.KFD_IOCTL_SVM_ATTR_PREFERRED_LOC:
            asked.value = _common(each.preferred for each in ranges)
        case abi.KFD_IOCTL_SVM_ATTR_PREFETCH_LOC:
            asked.value = _common(each.prefetched for each in ranges)
        case abi.KFD_IOCTL_SVM_ATTR_SET_FLAGS:
            asked.value = reduce(and_, (each.flags for each in ranges))
        case abi.KFD_IOCTL_SVM_ATTR_CLR_FLAGS:
            asked.value = ~reduce(or_, (each.flags for each in ranges))
        case abi.KFD_IOCTL_SVM_ATTR_GRANULARITY:
            asked.value = min(each.granularity for each in ranges)
        case abi.KFD_IOCTL_SVM_ATTR_ACCESS:
            gpu_id = process.gpu(asked.value).gpu_id
            if all(gpu_id in each.access_in_place for each in ranges):
                asked.type = abi.KFD_IOCTL_SVM_ATTR_ACCESS_IN_PLACE
            elif not all(gpu_id in each.access for each in ranges):
                asked.type = abi.KFD_IOCTL_SVM_ATTR_NO_ACCESS
        case _:
            raise failure(errno.EINVAL)


def _common(locations: Iterable[int]) -> int:
    first, *others = set(locations)
    return NOWHERE if others else first
