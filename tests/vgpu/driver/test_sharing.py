"""Memory that outlives its owner, through IPC handles and dma-bufs."""

import errno
import os

import pytest

from tests.vgpu.bare import PAGE, USERPTR, VRAM, Device, fails_with

SIZE = 16 * PAGE


def available(device):
    return device.call("AVAILABLE_MEMORY", gpu_id=device.gpu_id).available


@pytest.fixture
def other(machine):
    return Device(machine)


def test_an_ipc_handle_lasts_while_anyone_has_the_memory(device, other):
    before, buffer = available(other), device.allocate(SIZE, VRAM)
    device.client.write(buffer.address + 5, b"shared")
    exported = device.call("IPC_EXPORT_HANDLE", handle=buffer.handle, gpu_id=device.gpu_id, flags=9)
    fields = {"share_handle": exported.share_handle, "gpu_id": other.gpu_id}
    address = other.reserve(SIZE)
    first, second = (other.call("IPC_IMPORT_HANDLE", va_addr=address, **fields) for _ in range(2))
    device.client.close()
    other.call("FREE_MEMORY_OF_GPU", handle=first.handle)

    other.client.map(address, SIZE, other.render, second.mmap_offset)
    assert other.client.read(address + 5, 6) == b"shared" and second.flags == 9
    assert available(other) == before - SIZE
    other.call("FREE_MEMORY_OF_GPU", handle=second.handle)
    assert available(other) == before
    with fails_with(errno.EINVAL):
        other.call("IPC_IMPORT_HANDLE", va_addr=address, **fields)


def test_a_dma_buf_keeps_its_memory_until_it_is_closed(device, other):
    before, buffer = available(other), device.allocate(SIZE, VRAM)
    descriptor = device.call("EXPORT_DMABUF", handle=buffer.handle).dmabuf_fd
    device.client.close()
    found = other.call("GET_DMABUF_INFO", dmabuf_fd=descriptor)
    assert (found.size, found.gpu_id, found.flags & 1) == (SIZE, device.gpu_id, 1)

    fields = {"va_addr": other.reserve(SIZE), "gpu_id": other.gpu_id}
    imported = other.call("IMPORT_DMABUF", dmabuf_fd=descriptor, **fields)
    other.call("FREE_MEMORY_OF_GPU", handle=imported.handle)
    assert available(other) == before - SIZE
    os.close(descriptor)
    assert available(other) == before


def test_what_cannot_be_shared_is_refused(device):
    pinned = device.create(PAGE, USERPTR, mmap_offset=device.allocate().address)
    with fails_with(errno.EPERM):
        device.call("EXPORT_DMABUF", handle=pinned.handle)
    with fails_with(errno.EINVAL):
        device.call("IPC_IMPORT_HANDLE", gpu_id=device.gpu_id)
    with open(os.devnull) as file, fails_with(errno.EINVAL):
        device.call("GET_DMABUF_INFO", dmabuf_fd=file.fileno())
    with fails_with(errno.EBADF):
        device.call("GET_DMABUF_INFO", dmabuf_fd=1 << 29)
