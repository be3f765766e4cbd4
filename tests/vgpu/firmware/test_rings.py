"""Queues, and the packets that run no kernel."""

import errno
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rukh.kfd import abi, aql
from rukh.kfd.local import LocalMemory
from tests.support.records import failures
from tests.vgpu.bare import (
    PAGE,
    Device,
    Ring,
    barrier,
    dispatch,
    fails_with,
    flush_caches,
    pm4,
    until,
)


def test_a_finished_packet_frees_its_slot_and_decrements_its_signal(device, ring):
    done, packet = device.signal(5), barrier()
    packet.completion_signal = done.handle
    ring.submit(packet)
    assert device.wait(done.event_id)
    assert (done.value, ring.read_index) == (4, 1)
    assert device.client.read(ring.ring.address, 1) == b"\1"


def test_nothing_runs_before_the_doorbell_and_a_plain_store_of_zero_rings_it(ring):
    ring.publish(ring.claim(), barrier())
    ring.settle()
    assert ring.read_index == 0
    LocalMemory().store64(ring.doorbell, 0)  # as another process would, unseen by the client
    until(lambda: ring.read_index == 1)


def test_a_packet_waits_for_an_earlier_one_that_is_still_being_written(ring):
    first = ring.claim()
    done = ring.start(barrier())
    ring.settle()
    assert ring.read_index == 0
    ring.publish(first, barrier())
    ring.ring_doorbell(first)
    ring.finish(done)
    assert ring.read_index == 2


def test_many_producers_wrap_the_ring(device, ring):
    done, packet = device.signal(1000), barrier()
    packet.completion_signal = done.handle
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ring.submit, [packet] * 1000))
    until(lambda: done.value == 0)
    assert ring.read_index == 1000


def test_barrier_and_waits_for_each_signal_to_have_been_zero(device, ring):
    first, second = device.signal(), device.signal()
    done = ring.start(barrier(first, second))
    first.store(0)
    ring.settle()
    assert done.value == 1
    first.store(1)
    second.store(0)
    ring.finish(done)


def test_barrier_or_waits_for_one(device, ring):
    first, second = device.signal(), device.signal()
    done = ring.start(barrier(first, second, kind=aql.HSA_PACKET_TYPE_BARRIER_OR))
    ring.settle()
    assert done.value == 1
    second.store(0)
    ring.finish(done)


@pytest.mark.parametrize(
    ("condition", "mask", "blocks", "passes"),
    [
        (aql.HSA_SIGNAL_CONDITION_EQ, 0xF, 0x14, 0x15),
        (aql.HSA_SIGNAL_CONDITION_NE, 0xF, 0x15, 0x14),
        (aql.HSA_SIGNAL_CONDITION_LT, -1, 5, -1),
        (aql.HSA_SIGNAL_CONDITION_GTE, -1, -1, 5),
    ],
)
def test_barrier_value_compares_with_five(device, ring, condition, mask, blocks, passes):
    watched = device.signal(blocks)
    fields = {"signal": watched.handle, "value": 5, "mask": mask, "cond": condition}
    done = ring.start(aql.hsa_amd_barrier_value_packet_t(header=(0, 2), **fields))
    ring.settle()
    assert done.value == 1
    watched.store(passes)
    ring.finish(done)


def test_queues_on_two_gpus_wait_for_each_other(open_machine):
    machine = open_machine("gfx90a,gfx1100", threads=1)
    near = Device(machine)
    far = Device(machine, 1, near.client)
    page = near.allocate()
    near.map(page.handle, far.gpu_id)
    near.client.store64(page.address + 8, 1)
    waiting, opening = Ring(far), barrier()
    done = waiting.start(aql.hsa_barrier_and_packet_t(header=3, dep_signal=(page.address,)))
    waiting.settle()
    assert done.value == 1
    opening.completion_signal = page.address
    Ring(near).submit(opening)
    waiting.finish(done)


def test_a_cache_flush_completes(device, ring):
    ring.run(flush_caches(device))
    ring.run(pm4(device, 0xFFFF1000, 0xC0001000, 0xDEADBEEF))  # one- and two-word no-ops
    assert ring.read_index == 2


def test_profiling_stamps_the_signal(device, ring):
    ring.set(queue_properties=aql.AMD_QUEUE_PROPERTIES_ENABLE_PROFILING)
    before = time.monotonic_ns() // 10
    done = ring.start(barrier())
    ring.finish(done)
    stamped = aql.amd_signal_t.from_buffer_copy(device.client.read(done.handle, 64))
    assert before <= stamped.start_ts <= stamped.end_ts <= time.monotonic_ns() // 10


def test_a_queue_can_be_suspended(device, ring):
    fields = {"queue_id": ring.id, "ring_base_address": ring.ring.address, "ring_size": 1024}
    device.call("UPDATE_QUEUE", queue_percentage=0, **fields)
    done = ring.start(barrier())
    ring.settle()
    assert done.value == 1
    device.call("UPDATE_QUEUE", queue_percentage=100, **fields)
    ring.finish(done)


@pytest.mark.parametrize(
    ("make", "code", "reason"),
    [
        (lambda _: barrier(kind=200), 32, "type 200"),
        (lambda _: barrier(kind=4), 32, "type 4"),
        (lambda _: aql.amd_aql_pm4_ib(ven_hdr=9), 256, "format 9"),
        (lambda _: aql.hsa_amd_barrier_value_packet_t(header=(0, 2), cond=4), 256, "format 2"),
        (lambda device: pm4(device, 0xC0001500, 0), 256, "0xc0001500"),
        (lambda _: dispatch(0), 8, "null"),
        (lambda _: dispatch(0, setup=0), 2, "dimensions"),
        (lambda _: dispatch(0, group=0), 64, "(0, 1, 1)"),
        (lambda _: dispatch(0, group=513, workgroup_size_y=2), 64, "(513, 2, 1)"),
        (lambda _: dispatch(0, group_segment_size=65537), 4, "65537 bytes of LDS"),
    ],
)
def test_a_bad_packet_stops_its_queue_alone(device, ring, make, code, reason):
    ring.run(barrier())
    done = ring.start(make(device))
    assert ring.stopped() == code
    assert reason in ring.failure.reason
    assert ring.failure.packet_id == 1
    ring.inactive.store(0)
    ring.settle()
    assert (done.value, ring.read_index) == (1, 1)
    ring.destroy()
    assert not failures(device.client)


@pytest.mark.parametrize("field", ["completion_signal", "dep_signal", "kernel_object"])
def test_a_packet_that_points_nowhere_is_a_memory_fault(device, ring, field):
    faults, buffer = device.event(abi.KFD_IOC_EVENT_MEMORY), device.allocate(4 * PAGE)
    nowhere = buffer.address + buffer.size + 64
    packet = dispatch(0) if field == "kernel_object" else barrier()
    setattr(packet, field, (nowhere,) if field == "dep_signal" else nowhere)
    ring.submit(packet)
    data = device.wait(faults)[0].memory_exception_data
    assert (data.va, data.gpu_id, data.failure.NotPresent) == (nowhere - 64, device.gpu_id, 1)
    assert hex(nowhere) in ring.failure.reason
    assert ring.failure.nearest.address == buffer.address


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"ring_size": 3072}, errno.EINVAL),
        ({"metadata_ring_size": 3072}, errno.EINVAL),
        ({"metadata_ring_size": 4096}, errno.EINVAL),
        ({"ring_size": 8192}, errno.EINVAL),
        ({"ring_base_address": 0x100000}, errno.EINVAL),
        ({"read_pointer_address": 0}, errno.EINVAL),
        ({"queue_percentage": 101}, errno.EINVAL),
        ({"queue_priority": 16}, errno.EINVAL),
        ({"gpu_id": 3}, errno.EINVAL),
        ({"queue_type": 9}, errno.ENOTSUP),
    ],
)
def test_a_refused_queue_leaves_nothing_behind(device, changes, code):
    ring = Ring(device, create=False)
    with fails_with(code):
        ring.create(**changes)
    ring.create()
    assert ring.id == 0


def test_a_queues_memory_stays_mapped_while_it_lives(device, ring):
    for buffer in (ring.ring, ring.shared):
        with fails_with(errno.EBUSY):
            device.unmap(buffer.handle)
    ring.destroy()
    device.free(ring.ring)
    with fails_with(errno.EINVAL):
        ring.destroy()
