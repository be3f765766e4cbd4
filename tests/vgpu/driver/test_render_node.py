"""Mappings and sync objects at their edges. tests/run has the same ioctls under the real libdrm."""

import errno
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from rukh.kfd import drm
from rukh.vgpu.resources.render_file import RenderFile, SyncObject
from tests.vgpu.bare import PAGE, PATIENCE, Ring, fails_with

BASE = 1 << 32
READ_WRITE = drm.AMDGPU_VM_PAGE_READABLE | drm.AMDGPU_VM_PAGE_WRITEABLE


def call(device, name, args):
    device.client.render_ioctl(device.render, getattr(drm, f"DRM_IOCTL_{name}"), args)
    return args


def test_an_unmapping_that_a_queue_forbids_changes_nothing(device):
    wanted = drm.drm_amdgpu_gem_create_in(2 * PAGE, PAGE, drm.AMDGPU_GEM_DOMAIN_GTT)
    handle = call(device, "AMDGPU_GEM_CREATE", drm.drm_amdgpu_gem_create(wanted)).out.handle

    def change(operation, page):
        args = drm.drm_amdgpu_gem_va(handle, 0, operation, READ_WRITE, BASE + page * PAGE)
        args.map_size = 2 * PAGE
        call(device, "AMDGPU_GEM_VA", args)

    change(drm.AMDGPU_VA_OP_MAP, 0)
    change(drm.AMDGPU_VA_OP_MAP, 2)
    Ring(device, create=False).create(ring_base_address=BASE + 2 * PAGE)
    with fails_with(errno.EBUSY):
        change(drm.AMDGPU_VA_OP_CLEAR, 1)
    with fails_with(errno.EBUSY):
        call(device, "GEM_CLOSE", drm.drm_gem_close(handle))
    change(drm.AMDGPU_VA_OP_UNMAP, 0)


def test_a_wait_keeps_a_signal_that_is_then_reset():
    has_looked = threading.Event()

    class Watched(SyncObject):
        def has_reached(self, point):
            has_looked.set()
            return super().has_reached(point)

    file, first, second = RenderFile(), Watched(), SyncObject()
    deadline = time.monotonic_ns() + PATIENCE * 10**9
    with ThreadPoolExecutor() as pool:
        waited = pool.submit(file.wait, [(first, 0), (second, 0)], True, deadline)
        assert has_looked.wait(PATIENCE)
        file.signal(first, 0)
        first.point = None
        file.signal(second, 0)
        assert waited.result() == 0


def test_a_core_dump_has_the_part_of_a_buffer_that_is_mapped(device):
    wanted = drm.drm_amdgpu_gem_create_in(3 * PAGE, PAGE, drm.AMDGPU_GEM_DOMAIN_VRAM)
    handle = call(device, "AMDGPU_GEM_CREATE", drm.drm_amdgpu_gem_create(wanted)).out.handle
    args = drm.drm_amdgpu_gem_va(handle, 0, drm.AMDGPU_VA_OP_MAP, READ_WRITE, BASE, PAGE, 2 * PAGE)
    call(device, "AMDGPU_GEM_VA", args)
    process = device.client.process
    (on_gpu,) = process.devices.values()
    on_gpu.space.write(BASE + PAGE, b"kept")
    (dumped,) = (found for found in process.mappings() if found.address == BASE)
    assert dumped.size == 2 * PAGE
    assert list(dumped.contents) == [(PAGE, b"kept".ljust(PAGE, b"\0"))]
