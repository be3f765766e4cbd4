import pytest

from tests.hsa.dispatch import Dispatcher
from tests.support.toolchain import compile_opencl

SOURCE = """
#define SUM(name, N) kernel void name(global uint *out) { \\
  uint id = __builtin_amdgcn_workgroup_id_x() * 64 + __builtin_amdgcn_workitem_id_x(), sum = 0; \\
  volatile uint private_words[N]; \\
  _Pragma("nounroll") for (uint i = 0; i < N; i++) private_words[i] = id + i; \\
  _Pragma("nounroll") for (uint i = 0; i < N; i++) sum += private_words[i]; \\
  out[id] = sum; \\
}
SUM(small, 10)
SUM(large, 100)
"""
GROUPS = 16


def dispatcher_for(start, name, **variables):
    runtime = start(name, **variables)
    return Dispatcher(runtime, compile_opencl(SOURCE, runtime.gpus[0].name))


def check(dispatcher, kernel, **options):
    words, items = {"small": 10, "large": 100}[kernel], 64 * GROUPS
    out = dispatcher.buffer(4 * items)
    dispatcher.run(kernel, out, groups=GROUPS, **options)
    assert dispatcher.words(out, items) == [sum(range(i, i + words)) for i in range(items)]
    dispatcher.drain()
    return dispatcher.queue.scratch.allocation


@pytest.mark.parametrize("name", ["gfx90a", "gfx942", "gfx1100"])
def test_scratch_grows_and_is_kept(start, name):
    dispatcher = dispatcher_for(start, name)
    assert dispatcher.queue.scratch.allocation is None
    first = check(dispatcher, "small")
    assert check(dispatcher, "small") is first
    second = check(dispatcher, "large")
    assert second.size > first.size
    assert first not in dispatcher.runtime.memory.allocations()
    assert check(dispatcher, "small") is second


@pytest.mark.parametrize(("name", "wave_bytes"), [("gfx90a", 5120), ("gfx1100", 2304)])
def test_a_wave_gets_whole_granules(start, name, wave_bytes):
    dispatcher = dispatcher_for(start, name)
    node = dispatcher.agent.node
    slots = node.compute_units * node.properties["max_slots_scratch_cu"]
    assert check(dispatcher, "small", private_segment_size=68).size == slots * wave_bytes


@pytest.mark.parametrize("name", ["gfx90a", "mi300x", "rx7900xtx"])
def test_single_use(start, name):
    dispatcher = dispatcher_for(start, name, HSA_SCRATCH_SINGLE_LIMIT="1")
    scratch, grown = dispatcher.queue.scratch, []
    really_grow = scratch.grow
    scratch.grow = lambda packet, lanes: grown.append(really_grow(packet, lanes))
    assert [check(dispatcher, "small") for _ in range(3)] == [None] * 3
    assert len(grown) == 3


def test_reclaim_can_be_turned_off(start):
    variables = {"HSA_SCRATCH_SINGLE_LIMIT": "1", "HSA_NO_SCRATCH_RECLAIM": "1"}
    assert check(dispatcher_for(start, "gfx90a", **variables), "small") is not None


def test_the_most_that_a_wave_can_have(start):
    dispatcher = dispatcher_for(start, "gfx90a")
    check(dispatcher, "small", private_segment_size=131056)
    error = dispatcher.error_from("small", dispatcher.buffer(), private_segment_size=131072)
    assert error.status == 0x1008


def test_fewer_waves_run_when_memory_is_short(start):
    dispatcher = dispatcher_for(start, "gfx90a")
    memory, pool = dispatcher.runtime.memory, dispatcher.agent.local_pool
    used = sum(-(-a.size // 4096) * 4096 for a in memory.allocations() if a.pool is pool)
    memory.allocate(pool, pool.size - used - (1 << 20))
    assert check(dispatcher, "large") is None  # which needs 6 MiB for all wave slots
    error = dispatcher.error_from("small", dispatcher.buffer(), private_segment_size=65536)
    assert error.status == 0x1008 and "no room for scratch" in str(error)
