"""An APU's VRAM is the system's memory, as in Linux's `amdgpu_amdkfd_reserve_mem_limit`."""

import errno

import pytest

from tests.vgpu.bare import GTT, VRAM, Device, fails_with

GIB = 1 << 30


def available(device):
    return device.call("AVAILABLE_MEMORY", gpu_id=device.gpu_id).available


@pytest.mark.parametrize("name", ["mi300a", "strixhalo"])
def test_vram_and_gtt_come_from_one_memory(open_machine, name):
    device = Device(open_machine(name))
    whole = available(device)
    host = device.allocate(100 * GIB, GTT)
    assert 25 * GIB < available(device) < 28 * GIB
    with fails_with(errno.ENOMEM):
        device.create(30 * GIB, VRAM)
    device.free(host)
    assert available(device) == whole
    device.allocate(60 * GIB, VRAM)
    with fails_with(errno.ENOMEM):
        device.create(100 * GIB, GTT)
