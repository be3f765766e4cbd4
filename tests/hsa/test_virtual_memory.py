import os
import queue

import pytest

from rukh.hsa import HsaError, Status
from rukh.hsa.monitor import FaultReason
from rukh.hsa.virtual_memory import Access
from tests.hsa.dispatch import PATIENCE, Dispatcher
from tests.support.toolchain import compile_opencl

PAGE, BOTH = 4096, Access.READ | Access.WRITE
SOURCE = "kernel void move(global uint *to, global uint *from) { *to = *from; }"


@pytest.fixture
def runtime(start):
    return start("gfx90a:2")


def test_parts_of_a_backing_are_mapped_with_their_own_access(runtime):
    virtual, (gpu, peer), (cpu,) = runtime.virtual_memory, runtime.gpus, runtime.cpus
    backing, base = virtual.create(peer.pools[0], 4 * PAGE), virtual.reserve(8 * PAGE)
    window = base + 4 * PAGE
    virtual.map(base, 4 * PAGE, backing)
    virtual.map(window, PAGE, backing, 2 * PAGE)
    virtual.set_access(base, 4 * PAGE, {peer: BOTH})
    virtual.set_access(window, PAGE, {gpu: Access.READ, cpu: Access.READ})
    runtime.copies.fill(base + 2 * PAGE, 0x64636261, 1)
    assert runtime.client.read(window, 5) == b"abcd\0"

    faults, dispatcher = queue.SimpleQueue(), Dispatcher(runtime, compile_opencl(SOURCE, "gfx90a"))
    runtime.fault_handlers.append(lambda fault: not faults.put(fault))
    out = dispatcher.buffer()
    dispatcher.run("move", out, window)
    assert dispatcher.words(out, 1) == [0x64636261]
    with pytest.raises(HsaError, match="no agent has access"):
        runtime.copies.copy(window, out, 4)
    dispatcher.queue.submit(dispatcher.packet("move", window, out))
    fault = faults.get(timeout=PATIENCE)
    assert (fault.address, fault.reason) == (window, FaultReason.READ_ONLY)


def test_an_import_of_its_own_export_outlives_the_original(runtime):
    virtual, gpu = runtime.virtual_memory, runtime.gpus[0]
    first, base = virtual.create(gpu.pools[0], PAGE), virtual.reserve(2 * PAGE)
    descriptor = runtime.memory.export_dma_buf(first.allocation)
    second = virtual.adopt(descriptor)
    os.close(descriptor)
    for address, backing in ((base, first), (base + PAGE, second)):
        virtual.map(address, PAGE, backing)
        virtual.release(backing)
    virtual.set_access(base, 2 * PAGE, {gpu: BOTH})
    runtime.copies.fill(base, 7, 1)
    virtual.unmap(base, PAGE)
    out = runtime.memory.allocate(runtime.cpus[0].pools[0], 4).address
    runtime.copies.copy(out, base + PAGE, 4)
    assert runtime.client.load32(out) == 7


def test_a_refused_change_of_access_changes_nothing(runtime):
    virtual, (gpu, peer) = runtime.virtual_memory, runtime.gpus
    base, really_call = virtual.reserve(PAGE), runtime.client.render_ioctl
    virtual.map(base, PAGE, virtual.create(gpu.pools[0], PAGE))
    virtual.set_access(base, PAGE, {gpu: Access.READ})
    runtime.client.render_ioctl = lambda node, *rest: really_call(
        -1 if node == peer.render_descriptor else node, *rest
    )
    with pytest.raises(HsaError) as raised:
        virtual.set_access(base, PAGE, {gpu: BOTH, peer: BOTH})
    assert raised.value.status == Status.ERROR and virtual.find(base).access == {gpu: Access.READ}
