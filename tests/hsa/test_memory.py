import pytest

from rukh.hsa import HsaError, PoolFlags
from rukh.kfd import abi

KERNARG, FINE, COARSE, EXTENDED = 3, 2, 4, 8


def kinds(agent):
    return [pool.flags for pool in agent.pools]


@pytest.mark.parametrize(
    ("names", "variables", "expected"),
    [
        ("gfx1100", {}, [COARSE, EXTENDED]),
        ("gfx1201", {}, [COARSE]),
        ("gfx1100", {"HSA_FORCE_FINE_GRAIN_PCIE": "1"}, [COARSE, EXTENDED, FINE]),
        ("mi300x:2", {}, [COARSE, EXTENDED, FINE]),  # an XGMI hive
    ],
)
def test_pool_order(start, names, variables, expected):
    runtime = start(names, **variables)
    assert kinds(runtime.gpus[0]) == expected
    assert kinds(runtime.cpus[0]) == [FINE, EXTENDED, KERNARG, COARSE]


def test_only_extended_pools_ask_for_extended_coherence(start):
    runtime = start("gfx942")
    really_call, asked = runtime.client.ioctl, []

    def ioctl(request, argument, **arrays):
        if request == abi.AMDKFD_IOC_ALLOC_MEMORY_OF_GPU:
            asked.append(bool(argument.flags & 1 << 24))
        really_call(request, argument, **arrays)

    runtime.client.ioctl = ioctl
    pools = runtime.gpus[0].pools + runtime.cpus[0].pools
    for pool in pools:
        runtime.memory.allocate(pool, 1)
    assert asked == [pool.flags == PoolFlags.EXTENDED_SCOPE for pool in pools]


def test_largest_allocation(start):
    runtime = start("mi300x")
    memory, pool = runtime.memory, runtime.gpus[0].pools[0]
    with pytest.raises(HsaError, match="which has") as caught:
        memory.allocate(pool, pool.max_allocation + 4096)
    assert caught.value.status == 0x1003

    # Most of 192 GiB, which is possible only because untouched pages cost nothing.
    most = memory.allocate(pool, pool.max_allocation * 99 // 100)
    runtime.client.write(most.address + most.size - 3, b"end")
    assert runtime.client.read(most.address + most.size - 4, 4) == b"\0end"
    with pytest.raises(HsaError) as caught:
        memory.allocate(pool, most.size)
    assert caught.value.status == 0x1008
    memory.free(most)
    memory.allocate(pool, most.size)


def test_empty_allocation_and_double_free(start):
    runtime = start("gfx90a")
    memory, pool = runtime.memory, runtime.gpus[0].pools[0]
    with pytest.raises(HsaError) as caught:
        memory.allocate(pool, 0)
    assert caught.value.status == 0x1001
    first = memory.allocate(pool, 10)
    memory.free(first)
    memory.allocate(pool, 10)  # which may well get the same address
    with pytest.raises(HsaError, match="already free"):
        memory.free(first)


def test_allocations_are_never_adjacent(start):
    runtime = start("gfx90a")
    pool = runtime.gpus[0].pools[0]
    starts = {runtime.memory.allocate(pool, 4096).address for _ in range(50)}
    assert not {start + 4096 for start in starts} & starts


def test_host_memory_without_a_gpu(start):
    runtime = start("gfx90a", ROCR_VISIBLE_DEVICES="")
    block = runtime.memory.allocate(runtime.cpus[0].pools[0], 5)
    runtime.client.write(block.address, b"hello")
    assert runtime.client.read(block.address, 5) == b"hello"
    runtime.memory.free(block)


def test_freed_addresses_are_given_out_again_only_later(start):
    """`hipHostFree` would otherwise free what another thread has just been given."""
    runtime = start("gfx942")
    addresses = []
    for _ in range(100):
        allocation = runtime.memory.allocate(runtime.gpus[0].local_pool, 4000)
        runtime.memory.free(allocation)
        addresses.append(allocation.address)
    assert all(len(set(addresses[n : n + 8])) == 8 for n in range(92))
    assert len(set(addresses)) < 100
