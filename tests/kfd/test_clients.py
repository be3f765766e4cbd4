import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rukh.kfd import LinuxClient, NoDriver, abi
from rukh.kfd.local import LocalMemory

memory = LocalMemory()


@pytest.fixture
def page():
    address = memory.reserve(4096)
    memory.map_anonymous(address, 4096)
    yield address
    memory.release(address, 4096)


def test_reservations_are_aligned():
    addresses = [memory.reserve(5000, alignment=2**21) for _ in range(3)]
    assert len(set(addresses)) == 3
    for address in addresses:
        assert address % 2**21 == 0
        memory.release(address, 5000)


@pytest.mark.parametrize("size", [2**60, 2**70])
def test_an_impossible_reservation(size):
    with pytest.raises(OSError) as caught:
        memory.reserve(size)
    assert caught.value.errno == errno.ENOMEM


def test_copies_count_bytes_and_not_elements(page):
    values, back = np.arange(12, dtype=np.float64).reshape(3, 4), np.zeros((3, 4))
    memory.write(page, values.data)
    memory.read_into(page, back.data)
    assert (back == values).all()
    assert memory.read(page, 97) == values.tobytes() + b"\0"


def test_words_wrap(page):
    memory.store64(page, -1)
    memory.store32(page, -2)
    assert (memory.load32(page + 4), memory.add64(page, 5)) == (2**32 - 1, 2**64 - 2)
    assert memory.compare_exchange64(page, 4, 9) == 3
    assert memory.compare_exchange64(page, 3, 9) == 3
    assert memory.load64(page) == 9


def test_additions_are_atomic(page):
    with ThreadPoolExecutor(4) as pool:
        batches = pool.map(lambda _: [memory.add64(page, 1) for _ in range(2000)], range(4))
    assert sorted(earlier for batch in batches for earlier in batch) == list(range(8000))


def test_spinning_ends_with_a_change_or_in_time(page):
    assert memory.spin_while(page, 0, 1000) == 0
    threading.Timer(0.01, memory.store64, [page, 6]).start()
    assert memory.spin_while(page, 0, 60 * 10**9) == 6


def test_a_machine_without_the_driver(tmp_path):
    with pytest.raises(NoDriver, match="dev/kfd: No such file"):
        LinuxClient(tmp_path)


def test_the_linux_client_uses_the_files_that_linux_has(tmp_path, page):
    for path, content in {
        "dev/kfd": b"",
        "dev/dri/renderD129": bytes(4096) + b"vram".ljust(4096),
        "sys/devices/virtual/kfd/kfd/topology/generation_id": b"4\n",
    }.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(content)
    descriptors = os.listdir("/proc/self/fd")
    client = LinuxClient(tmp_path)
    assert client.read_topology("generation_id") == "4\n"
    client.map(page, 4096, client.open_render_node(129), 4096)
    assert client.read(page, 4) == b"vram"
    with pytest.raises(OSError) as caught:  # the call reaches Linux, which knows it for a file
        client.ioctl(abi.AMDKFD_IOC_GET_VERSION, abi.kfd_ioctl_get_version_args())
    assert caught.value.errno == errno.ENOTTY
    client.close()
    assert os.listdir("/proc/self/fd") == descriptors
