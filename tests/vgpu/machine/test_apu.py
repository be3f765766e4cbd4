"""An APU's VRAM is the system's memory, as in Linux's `amdgpu_amdkfd_reserve_mem_limit`."""

import errno

from tests.vgpu.bare import GTT, VRAM, Device, fails_with

GIB = 1 << 30


def available(device):
    return device.call("AVAILABLE_MEMORY", gpu_id=device.gpu_id).available


def test_a_strix_halo_has_one_limit_for_vram_and_gtt(open_machine):
    device = Device(open_machine("strixhalo"))
    whole = available(device)
    device.allocate(60 * GIB, GTT)
    assert available(device) == whole - 60 * GIB
    for flags in (VRAM, GTT):
        with fails_with(errno.ENOMEM):
            device.create(5 * GIB, flags)


def test_an_mi300as_vram_and_gtt_come_from_one_memory(open_machine):
    device = Device(open_machine("mi300a"))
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
