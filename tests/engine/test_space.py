import os

import numpy as np
import pytest

from rukh.engine.cpu.engine import CpuEngine
from rukh.engine.cpu.remote import RemoteMemory
from rukh.memory.space import Permission, Unmapped
from rukh.settings import Settings

BOTH = Permission.READ | Permission.WRITE


@pytest.fixture
def space():
    engine = CpuEngine(Settings(threads=3))
    yield engine.address_space()
    engine.close()


def test_copies_cross_neighbouring_mappings(space):
    first, second = np.zeros(16, np.uint8), np.zeros(16, np.uint8)
    space.map(0x1000, 16, first.ctypes.data, BOTH)
    space.map(0x1010, 16, second.ctypes.data, BOTH)
    space.write(0x100E, b"abcd")
    assert (first[14:].tobytes(), second[:2].tobytes()) == (b"ab", b"cd")
    assert space.read(0x100F, 2) == b"bc"


@pytest.mark.parametrize("remote", ["neither", "source", "target", "both"])
@pytest.mark.parametrize("shift", [0, 16, -16])
def test_threads_share_a_large_move(space, remote, shift):
    size, other = (3 << 20) + 5, RemoteMemory(os.getpid(), -1)
    memory = np.random.default_rng(1).integers(0, 256, 8 << 20, np.uint8)
    expected, start = memory.copy(), (4 << 20) + shift
    expected[start : start + size] = memory[:size]
    for address, offset, side in ((1 << 32, 0, "source"), (2 << 32, start, "target")):
        owner = other if remote in (side, "both") else None
        space.map(address, size, memory.ctypes.data + offset, BOTH, owner)
    space.move(2 << 32, 1 << 32, size)
    assert np.array_equal(memory, expected)
    with pytest.raises(Unmapped, match=f"{(2 << 32) + size:#x}"):
        space.move((2 << 32) + 9, 1 << 32, 2 * size)


def test_the_first_bad_address_is_named(space):
    memory = np.zeros(16, np.uint8)
    space.map(0x1000, 16, memory.ctypes.data, Permission.READ)
    with pytest.raises(Unmapped, match="0x1010"):
        space.read(0x1008, 16)
    with pytest.raises(Unmapped, match="0x1000"):
        space.write(0x1000, b"x")
    space.unmap(0x1000)
    with pytest.raises(Unmapped, match="0x1000"):
        space.read(0x1000, 1)


@pytest.mark.parametrize(
    ("address", "size"), [(0xFF1, 16), (0x100F, 1), (0, 2**20), (2**64 - 1, 2)]
)
def test_a_mapping_cannot_overlap_or_wrap(space, address, size):
    memory = np.zeros(16, np.uint8)
    space.map(0x1000, 16, memory.ctypes.data, BOTH)
    with pytest.raises(ValueError, match="cannot map"):
        space.map(address, size, memory.ctypes.data, BOTH)
