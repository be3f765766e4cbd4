import queue
from concurrent.futures import ThreadPoolExecutor

import pytest

from rukh.hsa import Condition, HsaError
from rukh.hsa.context_save import ContextSaveLayout
from rukh.hsa.monitor import FaultReason
from tests.hsa.dispatch import PATIENCE, Dispatcher
from tests.support.records import allocations
from tests.support.toolchain import compile_opencl

SOURCE = """
kernel void count(global uint *total) { *total += 1; }
kernel void trap() { __builtin_trap(); }
kernel void illegal() { __asm volatile(".long 0xffffffff"); }
"""


@pytest.fixture
def dispatcher(start):
    return Dispatcher(start("gfx90a"), compile_opencl(SOURCE, "gfx90a"))


def test_many_producers_on_a_small_ring(dispatcher):
    total, done = dispatcher.buffer(), dispatcher.runtime.signals.create(1000)
    packet = dispatcher.packet("count", total, done=done, group_size=1)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(dispatcher.queue.submit, [packet] * 1000))
    assert done.wait(Condition.EQ, 0, PATIENCE)
    assert dispatcher.words(total, 1) == [1000]


@pytest.mark.parametrize(
    ("kernel", "fields", "status"),
    [
        ("trap", {}, 0x1016),
        ("illegal", {}, 42),
        ("count", {"header": 200}, 0x1009),
        ("count", {"setup": 0}, 0x100D),
        ("count", {"group_size": 2048}, 0x1001),
        ("count", {"group_segment_size": 1 << 20}, 0x1003),
        ("count", {"kernel_object": 0}, 0x1010),
    ],
)
def test_errors_reach_the_callback(dispatcher, kernel, fields, status):
    assert dispatcher.error_from(kernel, dispatcher.buffer(), **fields).status == status
    with pytest.raises(HsaError) as caught:
        dispatcher.queue.submit(bytes(64))
    assert caught.value.status == 0x1007


@pytest.mark.parametrize("handled", [True, False])
def test_memory_fault_reaches_the_handlers(dispatcher, capsys, handled):
    runtime, faults = dispatcher.runtime, queue.SimpleQueue()
    runtime.fault_handlers.append(lambda fault: faults.put(fault) or handled)
    past_the_end = dispatcher.buffer(4096) + 4096
    dispatcher.queue.submit(dispatcher.packet("count", past_the_end))
    fault = faults.get(timeout=PATIENCE)
    assert (fault.agent, fault.address) == (dispatcher.agent, past_the_end)
    assert fault.reason == FaultReason.NOT_PRESENT
    runtime.close()
    assert (f"node 1 at {past_the_end:#x}: not present" in capsys.readouterr().err) != handled


def test_a_callback_that_raises_does_not_stop_delivery(dispatcher, capsys):
    other = dispatcher.runtime.create_queue(dispatcher.agent, 64)
    called = queue.SimpleQueue()
    other.on_error = lambda *_: called.put(True) or 1 / 0
    other.submit(dispatcher.packet("trap"))
    assert called.get(timeout=PATIENCE)
    assert dispatcher.error_from("trap").status == 0x1016
    assert "ZeroDivisionError" in capsys.readouterr().err


@pytest.mark.parametrize("size", [0, 100, 1 << 20])
def test_bad_size(start, size):
    runtime = start("gfx90a")
    with pytest.raises(HsaError, match="power of two"):
        runtime.create_queue(runtime.gpus[0], size)


def test_destroying_frees_all_that_the_queue_held(dispatcher):
    runtime = dispatcher.runtime
    before = allocations(runtime.memory)
    extra = runtime.create_queue(dispatcher.agent, 1024)
    assert len(allocations(runtime.memory)) > len(before)
    extra.destroy()
    assert allocations(runtime.memory) == before
    with pytest.raises(HsaError, match="already destroyed"):
        extra.destroy()


@pytest.mark.parametrize(
    ("target", "geometry", "expected"),
    [
        # `cwsr_size` and `ctl_stack_size` as Linux reported them for a Polaris 12 and a gfx1201.
        ("gfx803", (32, 4, 2, 1), (2789376, 4096)),
        ("gfx1201", (128, 2, 8, 2), (30699520, 28672)),
    ],
)
def test_context_save_area_is_the_size_that_linux_expects(start, target, geometry, expected):
    names = ("simd_count", "simd_per_cu", "array_count", "simd_arrays_per_engine")
    figures = dict(zip(names, geometry, strict=True), cwsr_size=0, ctl_stack_size=0)
    (gpu,) = start(target, lambda nodes: nodes[1].properties.update(figures)).gpus
    layout = ContextSaveLayout(gpu)
    assert (layout.area_bytes, layout.control_stack_bytes) == expected


def test_a_doorbells_low_bits_are_its_number(start):
    """Profilers match a PC sample to its queue by them."""
    runtime = start("gfx90a:8")
    for gpu in runtime.gpus:
        spacer = runtime.client.reserve(4096)  # moves the next mapping by a page
        assert runtime.create_queue(gpu, 64).doorbell % 8192 < 4096
        runtime.client.release(spacer, 4096)
