import ctypes
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from rukh.hsa import HsaError
from rukh.kfd import abi, aql
from rukh.vgpu.machine.blueprint import describe
from tests.hsa.dispatch import PATIENCE, Dispatcher
from tests.support.records import allocations
from tests.support.toolchain import compile_opencl
from tests.vgpu.bare import until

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
kernel void wait(volatile global uint *flags, global uint *out) {
  uint id = __builtin_amdgcn_workitem_id_x();
  volatile uint kept[4];
  kept[id & 3] = id;
  flags[0] = 1;
  while (!flags[1]) __builtin_amdgcn_s_sleep(1);
  out[id] = kept[id & 3];
}
"""
GROUPS = 16


def dispatcher_for(start, name, **variables):
    runtime = start(name, **variables)
    return Dispatcher(runtime, compile_opencl(SOURCE, runtime.gpus[0].name))


def watch(dispatcher):
    """Each change's kind and flags, as `hsa_amd_tool.h` numbers them."""
    changes = []
    dispatcher.runtime.scratch.observers.append(lambda *told: changes.append((told[0], told[2])))
    return changes


def check(dispatcher, kernel, **options):
    words, items = {"small": 10, "large": 100}[kernel], 64 * GROUPS
    out = dispatcher.buffer(4 * items)
    dispatcher.run(kernel, out, groups=GROUPS, **options)
    assert dispatcher.words(out, items) == [sum(range(i, i + words)) for i in range(items)]
    dispatcher.drain()
    return dispatcher.queue.scratch.main.allocation


@pytest.mark.parametrize("name", ["gfx90a", "gfx942", "gfx1100"])
def test_scratch_grows_and_is_kept(start, name):
    dispatcher = dispatcher_for(start, name)
    assert dispatcher.queue.scratch.main.allocation is None
    first = check(dispatcher, "small")
    assert check(dispatcher, "small") is first
    second = check(dispatcher, "large")
    assert second.size > first.size
    assert first not in allocations(dispatcher.runtime.memory)
    assert check(dispatcher, "small") is second


@pytest.mark.parametrize(("name", "wave_bytes"), [("gfx90a", 5120), ("gfx1100", 2304)])
def test_a_wave_gets_whole_granules(start, name, wave_bytes):
    dispatcher = dispatcher_for(start, name)
    node = dispatcher.agent.node
    slots = node.compute_units * node.properties["max_slots_scratch_cu"]
    assert check(dispatcher, "small", private_segment_size=68).size == slots * wave_bytes


@pytest.mark.parametrize("name", ["gfx90a", "mi300x", "rx7900xtx"])
def test_single_use(start, name):
    dispatcher = dispatcher_for(
        start, name, HSA_SCRATCH_SINGLE_LIMIT="1", HSA_SCRATCH_SINGLE_LIMIT_ASYNC="1"
    )
    changes = watch(dispatcher)
    assert [check(dispatcher, "small") for _ in range(3)] == [None] * 3
    assert changes == [(1, 0), (2, 1), (3, 0), (4, 0)] * 3


def test_scratch_is_kept_up_to_140_mib(start):
    dispatcher = dispatcher_for(start, "gfx90a")
    node = dispatcher.agent.node
    slots = node.compute_units * node.properties["max_slots_scratch_cu"]
    most = (140 << 20) // slots // 1024 * 1024 // 64
    assert check(dispatcher, "small", private_segment_size=most + 16) is None
    assert check(dispatcher, "small", private_segment_size=most) is not None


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
    used = sum(-(-a.size // 4096) * 4096 for a in allocations(memory) if a.pool is pool)
    memory.allocate(pool, pool.size - used - (1 << 20))
    assert check(dispatcher, "large") is None  # which needs 6 MiB for all wave slots
    error = dispatcher.error_from("small", dispatcher.buffer(), private_segment_size=65536)
    assert error.status == 0x1008 and "no room for scratch" in str(error)


# ---- Asynchronous reclaim ----

CAPS, TMPRING, ALT_TMPRING = 40, 140, 248  # in amd_queue_v2_t


def with_firmware(name, version):
    blueprint = describe(name)
    blueprint.topology.nodes[1].properties["fw_version"] = version
    return blueprint


def word(dispatcher, offset):
    return dispatcher.runtime.client.load32(dispatcher.queue.address + offset)


def reclaiming(start, **variables):
    """A small card with the firmware for it."""
    runtime = start(with_firmware("gfx942", 177), **variables)
    return Dispatcher(runtime, compile_opencl(SOURCE, "gfx942"))


def test_the_second_layout_of_a_queue():
    """The offsets are those that a C compiler gives for amd_hsa_queue.h of August 2025."""
    offsets = [getattr(aql.amd_queue_v2_t, name).offset for name, _ in aql.amd_queue_v2_t._fields_]
    assert offsets[1:3] == [40, 44]
    assert offsets[-12:] == [184, 192, 200, 208, 224, 232, 236, 240, 244, 248, 252, 256]
    assert ctypes.sizeof(aql.amd_queue_v2_t) == 2304


@pytest.mark.parametrize(
    ("name", "version", "setting", "caps"),
    [
        ("gfx942", 176, "", 0),
        ("gfx942", 177, "", 3),
        ("gfx942", 177, "0", 1),
        ("gfx950", 23, "", 0),
        ("gfx950", 24, "", 3),
        ("gfx90a", 999, "", 0),
        ("gfx1100", 2140, "", 0),
    ],
)
def test_who_has_asynchronous_reclaim(start, name, version, setting, caps):
    runtime = start(with_firmware(name, version), HSA_ENABLE_SCRATCH_ASYNC_RECLAIM=setting)
    queue = runtime.create_queue(runtime.gpus[0], 64)
    assert runtime.client.load32(queue.address + CAPS) == caps
    if caps != 3:
        with pytest.raises(HsaError) as caught:
            runtime.limit_scratch(runtime.gpus[0], 1 << 20)
        assert caught.value.status == 0x1001


def test_the_threshold_is_three_gib_for_each_xcc(start):
    dispatcher = dispatcher_for(start, "mi300x", HSA_SCRATCH_SINGLE_LIMIT="1")
    slots = 32 * 10 * 32  # each shader engine counts as having as many units as the fullest
    most = (24 << 30) // slots // 1024 * 16
    assert check(dispatcher, "small", private_segment_size=most).size == slots * 64 * most
    assert check(dispatcher, "small", private_segment_size=most + 1) is None


def test_lowering_the_limit_frees_scratch(start):
    dispatcher = reclaiming(start)
    runtime, held = dispatcher.runtime, check(dispatcher, "large")
    runtime.limit_scratch(dispatcher.agent, held.size)
    assert held in allocations(runtime.memory)
    changes = watch(dispatcher)
    runtime.limit_scratch(dispatcher.agent, held.size - 1)
    assert held not in allocations(runtime.memory) and word(dispatcher, TMPRING) == 0
    assert changes == [(5, 0), (3, 0), (4, 0), (6, 0)]
    assert check(dispatcher, "large") is None  # it is now used once
    assert check(dispatcher, "small") is not None

    runtime.limit_scratch(dispatcher.agent, 4 << 30)
    with pytest.raises(HsaError) as caught:
        runtime.limit_scratch(dispatcher.agent, (4 << 30) + 1)
    assert caught.value.status == 0x1001


def all_that_is_left(dispatcher):
    request = abi.kfd_ioctl_get_available_memory_args(gpu_id=dispatcher.agent.node.gpu_id)
    dispatcher.runtime.client.ioctl(abi.AMDKFD_IOC_AVAILABLE_MEMORY, request)
    return request.available


def test_a_failed_allocation_waits_for_the_last_user_of_scratch(start):
    dispatcher = reclaiming(start)
    runtime, pool = dispatcher.runtime, dispatcher.agent.local_pool
    flags, out, done = dispatcher.buffer(), dispatcher.buffer(), runtime.signals.create(1)
    dispatcher.drain()  # so that the user is not packet 0, which the indices start at
    dispatcher.queue.submit(dispatcher.packet("wait", flags, out, done=done))
    until(lambda: dispatcher.words(flags, 1) == [1])
    held = dispatcher.queue.scratch.main.allocation
    with ThreadPoolExecutor() as threads:
        large = threads.submit(runtime.memory.allocate, pool, all_that_is_left(dispatcher) + 4096)
        max_use = dispatcher.queue.address + 184
        until(lambda: runtime.client.load64(max_use) == 1)
        is_kept = held in allocations(runtime.memory) and not wait([large], 0.05).done
        runtime.client.store32(flags + 4, 1)
        large = large.result(PATIENCE)
    assert is_kept and held not in allocations(runtime.memory)
    assert done.load() == 0 and dispatcher.words(out, 64) == list(range(64))
    runtime.memory.free(large)
    assert check(dispatcher, "small") is not None


def test_firmware_asks_again_for_scratch_that_was_withdrawn(start):
    dispatcher = reclaiming(start)
    held = check(dispatcher, "small")
    assert dispatcher.queue.scratch.withdraw(dispatcher.queue.scratch.main) == 0
    assert check(dispatcher, "small") is not held


def test_one_queue_takes_anothers_idle_scratch(start):
    first = reclaiming(start)
    second = Dispatcher(first.runtime, compile_opencl(SOURCE, "gfx942"))
    check(first, "large")
    first.runtime.memory.allocate(first.agent.local_pool, all_that_is_left(first))
    assert check(second, "large") and first.queue.scratch.main.allocation is None


def test_without_reclaim_scratch_stays_when_memory_is_short(start):
    dispatcher = reclaiming(start, HSA_ENABLE_SCRATCH_ASYNC_RECLAIM="0")
    check(dispatcher, "small")
    with pytest.raises(HsaError) as caught:
        size = all_that_is_left(dispatcher) + 4096
        dispatcher.runtime.memory.allocate(dispatcher.agent.local_pool, size)
    assert caught.value.status == 0x1008


# ---- Alternate scratch ----


def one_wave(dispatcher, **options):
    out = dispatcher.buffer()
    dispatcher.run("large", out, **options)
    assert dispatcher.words(out, 64) == [sum(range(i, i + 100)) for i in range(64)]
    return dispatcher.queue.scratch.alternate.allocation


def test_a_small_dispatch_with_a_large_stack_gets_the_alternate(start):
    dispatcher = reclaiming(start, HSA_ENABLE_SCRATCH_ALT="1")
    dispatcher.run("small", dispatcher.buffer(1 << 16), groups=256)  # which fills every slot
    main, tmpring = dispatcher.queue.scratch.main.allocation, word(dispatcher, TMPRING)
    alternate = one_wave(dispatcher)
    assert (dispatcher.queue.scratch.main.allocation, word(dispatcher, TMPRING)) == (main, tmpring)
    assert tmpring & 0xFFF == 256 and word(dispatcher, ALT_TMPRING) & 0xFFF == 1
    assert one_wave(dispatcher) is alternate
    assert one_wave(dispatcher, groups=2).size == 2 * alternate.size  # past the grid that it had

    dispatcher.run("large", dispatcher.buffer(1 << 16), groups=256)
    assert dispatcher.queue.scratch.alternate.allocation is None
    assert word(dispatcher, ALT_TMPRING) == 0 and one_wave(dispatcher) is None


def test_the_alternate_is_under_a_quarter_of_the_threshold(start):
    wave_bytes = 64 << 10
    dispatcher = reclaiming(start, HSA_ENABLE_SCRATCH_ALT="1")
    dispatcher.runtime.limit_scratch(dispatcher.agent, 4 * wave_bytes + 4)
    assert one_wave(dispatcher, private_segment_size=1024).size == wave_bytes
    dispatcher.runtime.limit_scratch(dispatcher.agent, 4 * wave_bytes - 4)
    assert dispatcher.queue.scratch.alternate.allocation is None
    assert one_wave(dispatcher, private_segment_size=1024) is None


@pytest.mark.parametrize(
    "variables", [{}, {"HSA_ENABLE_SCRATCH_ALT": "1", "HSA_ENABLE_SCRATCH_ASYNC_RECLAIM": "0"}]
)
def test_the_alternate_is_off_by_default_and_without_reclaim(start, variables):
    assert one_wave(reclaiming(start, **variables)) is None
