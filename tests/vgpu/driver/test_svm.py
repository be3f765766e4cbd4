"""Shared virtual memory and XNACK. The expected values are from Linux's kfd_svm.c."""

import errno
import os
import struct
from ctypes import Structure, c_uint8

import pytest

from rukh.kfd import abi
from rukh.memory.space import Permission, Unmapped
from rukh.vgpu.resources import host_memory
from tests.vgpu.bare import PAGE, Device, Ring, fails_with

SET, GET = 0, 1
PREFERRED, PREFETCHED, ACCESS, IN_PLACE, NO_ACCESS, SET_FLAGS, CLEAR_FLAGS, GRANULARITY = range(8)
HOST_ACCESS, COHERENT, READ_ONLY, NOWHERE = 1, 2, 8, 0xFFFFFFFF


def svm(device, operation, address, size, *pairs, count=None):
    count = len(pairs) if count is None else count
    data = struct.pack("<QQII", address, size, operation, count)
    data += b"".join(struct.pack("<II", *pair) for pair in pairs)
    kind = type("request", (Structure,), {"_fields_": [("bytes", c_uint8 * len(data))]})
    request = kind.from_buffer_copy(data)
    device.client.ioctl(abi.AMDKFD_IOC_SVM + (8 * len(pairs) << 16), request)
    return list(struct.iter_unpack("<II", bytes(request)[24:]))


def space_of(device):
    return device.client.process.devices[device.gpu_id].space


@pytest.fixture
def pages(device):
    address = device.reserve(4 * PAGE)
    device.client.map_anonymous(address, 4 * PAGE)
    device.client.write(address, bytes(range(256)) * 64)
    return address


def test_a_query_gives_what_all_of_the_ranges_have(device, pages):
    gpu = device.gpu_id
    asked = (PREFERRED, 0), (PREFETCHED, 0), (ACCESS, gpu), (SET_FLAGS, 0), (CLEAR_FLAGS, 0)

    def query(first, count):
        found = svm(device, GET, pages + first * PAGE, count * PAGE, *asked, (GRANULARITY, 0))
        return [kind if value == gpu and n == 2 else value for n, (kind, value) in enumerate(found)]

    usual = HOST_ACCESS | COHERENT
    assert query(0, 4) == [NOWHERE, NOWHERE, NO_ACCESS, usual, NOWHERE ^ usual, 9]
    svm(device, SET, pages, 4 * PAGE, (ACCESS, gpu), (PREFERRED, gpu), (PREFETCHED, 0))
    changes = (IN_PLACE, gpu), (PREFERRED, 0), (CLEAR_FLAGS, COHERENT), (GRANULARITY, 99)
    svm(device, SET, pages + PAGE, PAGE, *changes)
    assert query(2, 2) == [gpu, 0, ACCESS, usual, NOWHERE ^ usual, 9]
    assert query(1, 1) == [0, 0, IN_PLACE, HOST_ACCESS, NOWHERE ^ HOST_ACCESS, 0x3F]
    assert query(0, 4) == [NOWHERE, 0, NO_ACCESS, HOST_ACCESS, NOWHERE ^ usual, 9]


def test_a_gpu_reaches_the_pages_that_it_is_given(device, pages):
    space, gpu = space_of(device), device.gpu_id
    assert space.read_some(pages, 1) == b""
    svm(device, SET, pages, 4 * PAGE, (ACCESS, gpu))
    svm(device, SET, pages + PAGE, PAGE, (SET_FLAGS, READ_ONLY))
    svm(device, SET, pages + 3 * PAGE, PAGE, (NO_ACCESS, gpu))
    assert space.read_some(pages, 4 * PAGE) == bytes(range(256)) * 48
    with pytest.raises(Unmapped) as refused:
        space.write(pages + PAGE - 1, b"ab")
    assert (refused.value.address, refused.value.needed) == (pages + PAGE, Permission.WRITE)
    space.add64(pages + 2 * PAGE, 0xFF)
    assert device.client.read(pages + 2 * PAGE, 2) == b"\xff\1"


def test_a_card_that_is_opened_later_has_the_ranges_too(open_machine):
    machine = open_machine("mi210:2")
    first = Device(machine)
    address = first.reserve(PAGE)
    first.client.map_anonymous(address, PAGE)
    svm(first, SET, address, PAGE, (ACCESS, machine.gpus[1].gpu_id))
    second = Device(machine, 1, first.client)
    assert [space_of(each).read_some(address, 1) for each in (first, second)] == [b"", b"\0"]


def test_a_prefetch_is_published_as_a_migration(device, pages):
    gpu = device.gpu_id
    events = device.call("SMI_EVENTS", gpuid=gpu).anon_fd
    os.write(events, struct.pack("<Q", 1 << 4))  # MIGRATE_START, which is event 5
    for location in gpu, gpu, 0:
        svm(device, SET, pages, 2 * PAGE, (PREFETCHED, location))
    lines = [line.split(maxsplit=2)[::2] for line in os.read(events, 999).decode().splitlines()]
    os.close(events)
    what = f"-{os.getpid()} @{pages >> 12:x}(2)"
    there, back = f"{what} 0->{gpu:x} {gpu:x}:ffffffff 0", f"{what} {gpu:x}->0 0:ffffffff 0"
    assert lines == [["5", there], ["5", back]]


def test_clients_share_one_limit_on_the_services_mappings(monkeypatch):
    monkeypatch.setattr(host_memory, "_MOST_VIEWS", host_memory._views.total + 2)
    first, second = host_memory.HostMemory(), host_memory.HostMemory()
    with open(os.memfd_create("pages"), "wb") as file:
        file.truncate(8 * PAGE)
        first.share(PAGE, 3 * PAGE, file.fileno())
        first.unmap(2 * PAGE, PAGE)  # which leaves two views
        second.share(PAGE, PAGE, file.fileno())
        assert (len(first.shared), len(second.shared)) == (2, 0)
        first.close()
        second.share(PAGE, PAGE, file.fileno())
        assert (len(first.shared), len(second.shared)) == (0, 1)
        second.close()


def test_bad_requests(device, pages):
    gpu = device.gpu_id
    for address, size in (0, PAGE), (pages, 0), (pages + 8, PAGE), (pages, 8):
        with fails_with(errno.EINVAL):
            svm(device, SET, address, size)
    for pair in (8, 0), (ACCESS, 0), (ACCESS, 7), (PREFETCHED, NOWHERE), (PREFERRED, 7):
        with fails_with(errno.EINVAL):
            svm(device, SET, pages, PAGE, (ACCESS, gpu), pair)
    for operation, pair, count in (
        (GET, (NO_ACCESS, gpu), 1),
        (2, (ACCESS, gpu), 1),
        (SET, (5, 0), 2),
    ):
        with fails_with(errno.EINVAL):
            svm(device, operation, pages, PAGE, pair, count=count)
    assert space_of(device).read_some(pages, 1) == b""
    with fails_with(errno.EOVERFLOW):
        svm(device, SET, pages, 2**64 - PAGE)
    with fails_with(errno.EFAULT):
        svm(device, GET, 0x10000, PAGE)
    with fails_with(errno.EFAULT):  # it is the driver's memory
        svm(device, SET, device.allocate().address, PAGE)
    device.map(device.create(PAGE, va_addr=pages).handle)
    with fails_with(errno.EADDRINUSE):
        svm(device, SET, pages, 2 * PAGE)


@pytest.mark.parametrize("gpus", ["rx7900xtx", "mi100", "mi300x,rx7900xtx"])
def test_xnack_needs_every_card_to_have_it(open_machine, gpus):
    with fails_with(errno.EPERM):
        Device(open_machine(gpus)).call("SET_XNACK_MODE", xnack_enabled=1)


def test_xnack_opens_the_processs_memory_and_no_more(open_machine):
    device = Device(open_machine("mi300x"))
    device.call("SET_XNACK_MODE", xnack_enabled=1)
    assert device.call("SET_XNACK_MODE", xnack_enabled=-1).xnack_enabled == 1
    pages = device.reserve(2 * PAGE)
    device.client.map_anonymous(pages, 2 * PAGE)
    device.client.store64(pages + 8, 5)
    ring = Ring(device)
    space_of(device).add64(pages + 8, 2)
    assert device.client.load64(pages + 8) == 7
    assert len(space_of(device).read_some(pages, 3 * PAGE)) == 2 * PAGE  # then the guard
    with pytest.raises(Unmapped):
        space_of(device).add64(pages + 2 * PAGE, 1)
    with fails_with(errno.EBUSY):
        device.call("SET_XNACK_MODE", xnack_enabled=0)
    ring.destroy()
    device.call("SET_XNACK_MODE", xnack_enabled=0)
    assert space_of(device).read_some(pages, 1) == b""
