import errno
import os
from contextlib import suppress
from ctypes import c_uint32
from pathlib import Path

import pytest

from rukh.kfd import abi
from tests.vgpu.bare import GTT, PAGE, USERPTR, VRAM, Device, Ring, barrier, fails_with, until

MIB, GIB = 2**20, 2**30


def arenas():
    """The descriptors of this process's virtual machines' memory."""
    found = []
    for link in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):  # the listing's own descriptor
            if "rukh-memory" in os.readlink(link):
                found.append(int(link.name))
    return found


def resident_bytes():
    return sum(os.fstat(descriptor).st_blocks * 512 for descriptor in arenas())


def resources():
    mappings = Path("/proc/self/maps").read_text().count("rukh-memory")
    return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task")), mappings


def available(device):
    return device.call("AVAILABLE_MEMORY", gpu_id=device.gpu_id).available


def test_a_whole_card_can_be_allocated_for_nothing(open_machine):
    device = Device(open_machine("mi300x"))
    before, size = resident_bytes(), available(device)
    assert size == 206141652992
    buffer = device.allocate(size, VRAM)
    device.client.write(buffer.address + size - 4, b"last")
    assert device.client.read(buffer.address + size - 8, 8) == b"\0\0\0\0last"
    assert resident_bytes() - before <= 4 * MIB
    with fails_with(errno.ENOMEM):
        device.create(PAGE, VRAM)
    device.free(buffer)
    assert available(device) == size


@pytest.mark.parametrize("flags", [VRAM, GTT])
@pytest.mark.parametrize("size", [2**50, 2**64 - 1])
def test_more_than_there_is(device, flags, size):
    with fails_with(errno.ENOMEM):
        device.create(size, flags)


def test_processes_share_the_cards_memory(machine):
    first, second = Device(machine), Device(machine)
    first.create(6 * GIB, VRAM)
    with fails_with(errno.ENOMEM):
        second.create(3 * GIB, VRAM)
    first.client.close()
    assert available(second) == 8 * GIB


def test_freeing_returns_the_pages_and_new_memory_is_zero(device):
    kept = device.allocate(PAGE, VRAM)
    device.client.write(kept.address, b"kept")
    before = resident_bytes()
    buffer = device.allocate(8 * MIB, VRAM)
    device.client.write(buffer.address, b"\xff" * buffer.size)
    assert resident_bytes() - before >= 6 * MIB
    device.free(buffer)
    assert resident_bytes() - before <= 0
    assert device.client.read(device.allocate(8 * MIB, VRAM).address, MIB) == bytes(MIB)
    assert device.client.read(kept.address, 4) == b"kept"


def test_thousands_of_allocations_need_no_descriptors(device):
    descriptors, _, mappings = resources()
    buffers = [device.allocate() for _ in range(3000)]
    for number, buffer in enumerate(buffers):
        device.client.store32(buffer.address, number)
    assert [device.client.load32(buffer.address) for buffer in buffers] == list(range(3000))
    assert resources()[0] == descriptors
    for buffer in buffers:
        device.free(buffer)
    assert resources()[2] == mappings


def test_allocating_and_freeing_does_not_pile_up_mappings(device):
    mappings = resources()[2]
    for size in [20 * MIB, 100 * MIB] * 20:
        device.free(device.allocate(size, VRAM))
    assert resources()[2] <= mappings + 1


def test_nothing_outlives_the_machine(open_machine):
    def use():
        machine = open_machine("mi210:2")
        device = Device(machine)
        device.allocate(GIB, VRAM)
        Ring(device).run(barrier())
        machine.close()
        device.release_all()

    use()  # libraries may keep something from their first use
    before = resources()
    for _ in range(3):
        use()
    # Linux lists a thread for a moment after it has been joined.
    until(lambda: all(now <= then for now, then in zip(resources(), before, strict=True)))
    assert not arenas()


def test_the_device_sees_memory_that_the_host_has_not_mapped(device, ring):
    address = device.reserve(PAGE)
    made = device.create(PAGE, VRAM, va_addr=address)
    device.map(made.handle)
    packet = barrier()
    packet.completion_signal = address
    ring.submit(packet)
    ring.run(barrier())
    elsewhere = device.reserve(PAGE)
    device.client.map(elsewhere, PAGE, device.render, made.mmap_offset)
    assert device.client.load64(elsewhere + 8) == 2**64 - 1


def test_pinned_memory_has_an_address_of_its_own_on_the_gpu(device, ring):
    pages, address = device.reserve(PAGE), device.reserve(PAGE)
    device.client.map_anonymous(pages, PAGE)
    device.client.store64(pages + 8, 5)
    device.map(device.create(PAGE, USERPTR, va_addr=address, mmap_offset=pages).handle)
    packet = barrier()
    packet.completion_signal = address
    ring.submit(packet)
    ring.run(barrier())
    assert device.client.load64(pages + 8) == 4


def test_only_real_pages_can_be_pinned(device):
    pages = device.reserve(2 * PAGE)
    device.client.map_anonymous(pages, PAGE)
    with fails_with(errno.EFAULT):
        device.create(2 * PAGE, USERPTR, mmap_offset=pages)
    with fails_with(errno.EINVAL):
        device.create(PAGE, USERPTR, mmap_offset=pages + 8)


def test_doorbell_and_register_pages_have_fixed_sizes(device):
    registers = device.create(PAGE, abi.KFD_IOC_ALLOC_MEM_FLAGS_MMIO_REMAP)
    address = device.reserve(PAGE)
    device.client.map(address, PAGE, device.client.kfd, registers.mmap_offset)
    device.client.store32(address, 1)
    device.create(2 * PAGE, abi.KFD_IOC_ALLOC_MEM_FLAGS_DOORBELL)
    with fails_with(errno.EINVAL):
        device.create(PAGE, abi.KFD_IOC_ALLOC_MEM_FLAGS_DOORBELL)
    with fails_with(errno.EINVAL):
        device.create(2 * PAGE, abi.KFD_IOC_ALLOC_MEM_FLAGS_MMIO_REMAP)


@pytest.mark.parametrize("changes", [{"size": 0}, {"flags": 0}, {"gpu_id": 7}])
def test_bad_allocations(device, changes):
    with fails_with(errno.EINVAL):
        device.create(**{"size": PAGE} | changes)


@pytest.mark.parametrize("address", [0, 0x100008, 2**47 - PAGE, 2**64 - PAGE])
def test_bad_gpu_addresses(device, address):
    handle = device.create(2 * PAGE, va_addr=address).handle
    with fails_with(errno.EINVAL):
        device.map(handle)


def test_mappings_may_not_overlap(device):
    buffer = device.allocate(2 * PAGE)
    with fails_with(errno.EINVAL):
        device.map(device.create(PAGE, va_addr=buffer.address + PAGE).handle)


def test_an_allocations_life_has_an_order(device):
    handle = device.allocate().handle
    device.map(handle)  # twice is allowed
    with fails_with(errno.EBUSY):
        device.call("FREE_MEMORY_OF_GPU", handle=handle)
    device.unmap(handle)
    with fails_with(errno.EINVAL):
        device.unmap(handle)
    device.call("FREE_MEMORY_OF_GPU", handle=handle)
    with fails_with(errno.EINVAL):
        device.call("FREE_MEMORY_OF_GPU", handle=handle)
    with fails_with(errno.ENOMEM):
        device.map(handle)


def test_a_failed_map_says_how_far_it_got(device):
    args = abi.kfd_ioctl_map_memory_to_gpu_args(device.allocate().handle, n_devices=2)
    ids = (c_uint32 * 2)(device.gpu_id, 7)
    with fails_with(errno.EINVAL):
        device.client.ioctl(abi.AMDKFD_IOC_MAP_MEMORY_TO_GPU, args, device_ids_array_ptr=ids)
    assert args.n_success == 1


def test_a_process_can_mmap_only_what_it_was_given(machine, device):
    offset, address = device.create(PAGE).mmap_offset, device.reserve(2 * PAGE)
    stranger = Device(machine)
    with fails_with(errno.EINVAL):
        stranger.client.map(address, PAGE, stranger.render, offset)
    with fails_with(errno.EINVAL):
        device.client.map(address, 2 * PAGE, device.render, offset)
    with fails_with(errno.EINVAL):
        device.client.map(address, PAGE, device.client.kfd, offset)
