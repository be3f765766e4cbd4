"""The ioctls of a render node's sync objects, by which runtimes wait for a change of mappings."""

import errno

from rukh.kfd import drm
from rukh.kfd.local import require
from rukh.vgpu.driver.caller import IoctlCaller
from rukh.vgpu.driver.process import drm_ioctl
from rukh.vgpu.resources.render_file import RenderFile, SyncObject

_MAX_HANDLES = 1 << 16
_MAY_BLOCK = drm.DRM_SYNCOBJ_WAIT_FLAGS_WAIT_FOR_SUBMIT | drm.DRM_SYNCOBJ_WAIT_FLAGS_WAIT_AVAILABLE
_WAIT_FLAGS = (
    _MAY_BLOCK | drm.DRM_SYNCOBJ_WAIT_FLAGS_WAIT_ALL | drm.DRM_SYNCOBJ_WAIT_FLAGS_WAIT_DEADLINE
)


def read_objects(
    file: RenderFile, caller: IoctlCaller, address: int, count: int
) -> list[SyncObject]:
    """Those of an array of handles, which must not be empty."""
    require(count)
    require(count <= _MAX_HANDLES, errno.ENOMEM)
    handles = memoryview(caller.read(address, 4 * count)).cast("I")
    return list(map(file.sync_objects.find, handles))


def _read_points(caller: IoctlCaller, address: int, count: int) -> list[int]:
    if not address:
        return [0] * count
    return memoryview(caller.read(address, 8 * count)).cast("Q").tolist()


@drm_ioctl(drm.DRM_IOCTL_SYNCOBJ_CREATE)
def create(file: RenderFile, args: drm.drm_syncobj_create) -> None:
    require(args.flags in (0, drm.DRM_SYNCOBJ_CREATE_SIGNALED))
    args.handle = file.sync_objects.add(SyncObject(0 if args.flags else None))


@drm_ioctl(drm.DRM_IOCTL_SYNCOBJ_DESTROY)
def destroy(file: RenderFile, args: drm.drm_syncobj_destroy) -> None:
    require(not args.pad)
    file.sync_objects.remove(args.handle)


@drm_ioctl(drm.DRM_IOCTL_SYNCOBJ_RESET)
def reset(file: RenderFile, args: drm.drm_syncobj_array, caller: IoctlCaller) -> None:
    require(not args.pad)
    for sync_object in read_objects(file, caller, args.handles, args.count_handles):
        sync_object.point = None


@drm_ioctl(drm.DRM_IOCTL_SYNCOBJ_SIGNAL)
def signal(file: RenderFile, args: drm.drm_syncobj_array, caller: IoctlCaller) -> None:
    require(not args.pad)
    for sync_object in read_objects(file, caller, args.handles, args.count_handles):
        file.signal(sync_object, 0)


@drm_ioctl(drm.DRM_IOCTL_SYNCOBJ_TIMELINE_SIGNAL)
def signal_points(
    file: RenderFile, args: drm.drm_syncobj_timeline_array, caller: IoctlCaller
) -> None:
    require(not args.flags)
    found = read_objects(file, caller, args.handles, args.count_handles)
    points = _read_points(caller, args.points, len(found))
    for sync_object, point in zip(found, points, strict=True):
        file.signal(sync_object, point)


@drm_ioctl(drm.DRM_IOCTL_SYNCOBJ_QUERY)
def query(file: RenderFile, args: drm.drm_syncobj_timeline_array, caller: IoctlCaller) -> None:
    require(args.flags in (0, drm.DRM_SYNCOBJ_QUERY_FLAGS_LAST_SUBMITTED))
    found = read_objects(file, caller, args.handles, args.count_handles)
    points = ((sync_object.point or 0).to_bytes(8, "little") for sync_object in found)
    caller.write(args.points, b"".join(points))


@drm_ioctl(drm.DRM_IOCTL_SYNCOBJ_TRANSFER)
def transfer(file: RenderFile, args: drm.drm_syncobj_transfer) -> None:
    require(not args.pad)
    source, target = map(file.sync_objects.find, (args.src_handle, args.dst_handle))
    require(source.has_reached(args.src_point))
    file.signal(target, args.dst_point)


@drm_ioctl(drm.DRM_IOCTL_SYNCOBJ_WAIT, locked=False)
def wait(file: RenderFile, args: drm.drm_syncobj_wait, caller: IoctlCaller) -> None:
    require(not args.flags & drm.DRM_SYNCOBJ_WAIT_FLAGS_WAIT_AVAILABLE)
    _wait(file, args, 0, caller)


@drm_ioctl(drm.DRM_IOCTL_SYNCOBJ_TIMELINE_WAIT, locked=False)
def wait_for_points(
    file: RenderFile, args: drm.drm_syncobj_timeline_wait, caller: IoctlCaller
) -> None:
    _wait(file, args, args.points, caller)


def _wait(
    file: RenderFile,
    args: drm.drm_syncobj_wait | drm.drm_syncobj_timeline_wait,
    points: int,
    caller: IoctlCaller,
) -> None:
    require(not args.flags & ~_WAIT_FLAGS)
    if not args.count_handles:
        return
    found = read_objects(file, caller, args.handles, args.count_handles)
    awaited = list(zip(found, _read_points(caller, points, len(found)), strict=True))
    if not args.flags & _MAY_BLOCK:
        require(all(sync_object.has_reached(point) for sync_object, point in awaited))
    for_all = bool(args.flags & drm.DRM_SYNCOBJ_WAIT_FLAGS_WAIT_ALL)
    args.first_signaled = file.wait(awaited, for_all, args.timeout_nsec)
