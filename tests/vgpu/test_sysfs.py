"""The tree under /sys, and the render node's queries that give the same values."""

import errno
import os
import re
import struct
from ctypes import addressof, c_uint32, c_uint64, memmove, sizeof
from types import SimpleNamespace

import pytest

from rukh.kfd import abi, drm
from rukh.run.paths import resolve
from rukh.vgpu import NotModelled
from rukh.vgpu.machine.blueprint import describe
from rukh.vgpu.sysfs.processes import descriptor_info
from rukh.vgpu.sysfs.tree import build_tree
from tests.support import trees
from tests.vgpu.bare import GTT, VRAM, Device, Ring, fails_with, until
from tests.vgpu.firmware.test_dispatch import SPIN, prepare

MIB, GIB = 1 << 20, 1 << 30
CARD = "/sys/class/drm/card{}/device/{}"
PROCESSES = "/sys/class/kfd/kfd/proc"


def read(machine, path):
    return resolve(build_tree(machine), path, follows=True)[1]


def query(device, name, kind, **fields):
    answer = kind()
    args = drm.drm_amdgpu_info(addressof(answer), sizeof(answer), name, **fields)
    caller = SimpleNamespace(
        render_minor=lambda _: device.gpu.render_minor,
        write=lambda address, data: memmove(address, data, len(data)),
    )
    data = memoryview(args).cast("B")
    device.client.process.ioctl(drm.DRM_IOCTL_AMDGPU_INFO, data, caller, device.render)
    return getattr(answer, "value", answer)


def sensor(device, number):
    return query(device, drm.AMDGPU_INFO_SENSOR, c_uint32, sensor_info=(number,))


def test_memory_in_use_is_counted_for_each_card_and_process(open_machine):
    machine = open_machine("mi210:2")
    device = Device(machine, 1)
    device.allocate(5 * MIB, VRAM)
    device.allocate(3 * MIB, GTT)
    names = [CARD.format(n, f"mem_info_{heap}_used") for n in (0, 1) for heap in ("vram", "gtt")]
    assert [read(machine, name) for name in names] == [0, 0, 5 * MIB, 3 * MIB]
    memory = query(device, drm.AMDGPU_INFO_MEMORY, drm.drm_amdgpu_memory_info)
    assert (memory.vram.heap_usage, memory.gtt.heap_usage) == (5 * MIB, 3 * MIB)
    assert memory.vram.total_heap_size == 68702699520
    assert query(device, drm.AMDGPU_INFO_VRAM_USAGE, c_uint64) == 5 * MIB
    assert read(machine, f"{PROCESSES}/{os.getpid()}/vram_{device.gpu_id}") == 5 * MIB
    device.client.close()
    assert [read(machine, name) for name in names] == [0] * 4
    assert read(machine, PROCESSES) == {}


def test_imported_memory_is_not_a_processs_own(open_machine):
    machine = open_machine("mi210")
    owner, other = Device(machine), Device(machine)
    other.client.process.devices[other.gpu_id].pid = 1  # as if it were another process
    buffer = owner.allocate(MIB, VRAM)
    exported = abi.kfd_ioctl_export_dmabuf_args(buffer.handle)
    owner.client.ioctl(abi.AMDKFD_IOC_EXPORT_DMABUF, exported)
    other.call("IMPORT_DMABUF", gpu_id=other.gpu_id, dmabuf_fd=exported.dmabuf_fd)
    os.close(exported.dmabuf_fd)
    held = [read(machine, f"{PROCESSES}/{pid}/vram_{owner.gpu_id}") for pid in (os.getpid(), 1)]
    assert held == [MIB, 0]


@pytest.mark.parametrize("source", ["kfd", "fdinfo"])
def test_a_processs_memory_goes_with_its_last_dma_buf(machine, device, source):
    def held():
        if source == "kfd":
            return read(machine, f"{PROCESSES}/{os.getpid()}/vram_{device.gpu_id}")
        info = descriptor_info(machine, os.getpid(), device.gpu)
        return 1024 * int(re.search(r"drm-memory-vram:\t(\d+) KiB", info)[1])

    buffer = device.allocate(MIB, VRAM)
    descriptor = device.call("EXPORT_DMABUF", handle=buffer.handle).dmabuf_fd
    device.free(buffer)
    assert held() == MIB
    os.close(descriptor)
    assert held() == 0


def test_an_apus_allocations_are_in_gtt(open_machine):
    machine = open_machine("strixhalo")
    Device(machine).allocate(GIB, VRAM)
    names = "vram_total", "vram_used", "gtt_used"
    assert [read(machine, CARD.format(0, f"mem_info_{n}")) for n in names] == [512 * MIB, 0, GIB]


def test_a_card_is_busy_while_it_runs_a_kernel(open_machine):
    machine = open_machine("gfx90a:2")
    device = Device(machine)
    ring, (spin, out) = Ring(device), prepare(device, SPIN)

    def loads():
        return [read(machine, CARD.format(n, "gpu_busy_percent")) for n in (0, 1)]

    assert loads() == [0, 0]
    done = ring.start(spin)
    until(lambda: loads() == [100, 0])
    assert sensor(device, drm.AMDGPU_INFO_SENSOR_GPU_LOAD) == 100
    device.client.write(out.address, b"\1")
    ring.finish(done)
    until(lambda: loads() == [0, 0])


def test_sensors_that_a_virtual_card_lacks_are_absent(open_machine):
    machine = open_machine("mi210")
    device = Device(machine)
    assert sensor(device, drm.AMDGPU_INFO_SENSOR_GFX_SCLK) == 1700
    with fails_with(errno.EINVAL):
        sensor(device, 3)  # AMDGPU_INFO_SENSOR_GPU_TEMP
    (monitor,) = read(machine, CARD.format(0, "hwmon")).values()
    assert not [name for name in monitor if name.startswith(("temp", "power", "fan", "in"))]
    metrics = read(machine, CARD.format(0, "gpu_metrics"))
    assert struct.unpack_from("<6H", metrics, 4) == (0xFFFF,) * 6  # the temperatures


def test_a_query_that_linux_has_is_named_and_any_other_is_invalid(device):
    with pytest.raises(NotModelled, match="AMDGPU_INFO_GPUVM_FAULT"):
        query(device, 0x23, c_uint64)
    with fails_with(errno.EINVAL):
        query(device, 0x99, c_uint64)


def test_a_card_that_does_not_open_is_listed_as_in_a_container(open_machine):
    machine = open_machine(describe("mi210,rx7900xtx", openable=[2]))
    assert [read(machine, CARD.format(n, "device")) for n in (0, 1)] == ["0x740f", "0x744c"]
    assert read(machine, CARD.format(0, "mem_info_vram_used")) == 0


def test_the_partitions_of_a_captured_card_are_one_pci_device(open_machine, tmp_path):
    """The tree's two GPUs have the locations 140 and 141: functions 4 and 5 of slot 0x11."""
    trees.as_folder(tmp_path, trees.tree())
    machine = open_machine(describe(topology=tmp_path))
    root = build_tree(machine)
    places = [resolve(root, f"/sys/class/drm/renderD{n}/device", True)[0] for n in (140, 141)]
    assert places == ["/sys/devices/pci0000:00/0000:00:11.0", "/sys/devices/platform/amdgpu_xcp_1"]
    assert read(machine, CARD.format(0, "mem_info_vram_total")) == 2 * trees.VRAM_BYTES
