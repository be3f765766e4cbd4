"""ROCr's rules for what a program holds, as docs/runtime.md and hsa_ext_amd.h state them."""

import numpy as np
import pytest

from rukh.hsa import HsaError, Status
from rukh.hsa.held_memory import AllocationFlags


@pytest.mark.parametrize(("size", "is_kept"), [(4096, False), (100, True)])
def test_a_list_of_agents_replaces_the_last_except_for_a_fragment(start, size, is_kept):
    runtime = start("gfx90a")
    held = runtime.held_memory
    allocation = held.allocate(
        runtime.cpus[0].fine_grained_pool, size, AllocationFlags(0), mapped=False
    )
    held.allow_access(allocation, runtime.gpus)
    assert allocation.gpus == runtime.gpus
    held.allow_access(allocation, [])
    assert allocation.gpus == (runtime.gpus if is_kept else [])


def test_notifiers_run_before_the_memory_goes_and_only_held_memory_is_freed(start):
    runtime = start("gfx90a")
    held, pool, calls = runtime.held_memory, runtime.gpus[0].local_pool, []
    allocation = held.allocate(pool, 4096, AllocationFlags(0), mapped=True)
    for function in (1, 2):
        held.add_notifier(function, allocation.address + 8, 7)
    held.remove_notifier(1, allocation.address + 8)

    def note(function, address, data):
        calls.append((function, runtime.memory.find(address), data))

    held.free(allocation, Status.INVALID_ALLOCATION, note)
    assert calls == [(2, allocation, 7)] and not runtime.memory.find(allocation.address)
    for other in (allocation, runtime.memory.allocate(pool, 4096)):
        with pytest.raises(HsaError) as raised:
            held.free(other, Status.INVALID_ALLOCATION, note)
        assert raised.value.status == Status.INVALID_ALLOCATION


def test_pins_of_one_address_all_last_until_the_last_unlock(start):
    runtime, pages = start("gfx90a"), np.zeros(8192, np.uint8)
    host, pool = pages.ctypes.data, runtime.cpus[0].fine_grained_pool
    for size in (100, 5000):
        runtime.held_memory.add(runtime.memory.pin(pool, host, size, runtime.gpus))
    for left in (2, 0, 0):
        runtime.held_memory.unlock(host)
        assert len(runtime.memory.pins(host)) == left
