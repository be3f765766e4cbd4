import ctypes
import random
import struct
from dataclasses import replace

import pytest

from rukh.hsa import Condition, HsaError, Status, sdma
from rukh.hsa.clock import system_time
from tests.hsa.dispatch import PATIENCE
from tests.support.records import kernel_runs

DATA = random.Random(6).randbytes(3000)
by_each_means = pytest.mark.parametrize("engines", ["1", "0"], ids=["sdma", "kernels"])


def buffer(runtime, data=b""):
    address = runtime.memory.allocate(runtime.cpus[0].fine_grained_pool, 4096).address
    runtime.client.write(address, data)
    return address


def copy(runtime, target, source, size, *more):
    done = runtime.signals.create(1)
    runtime.copies.start(target, source, size, (), done, *more)
    assert done.wait(Condition.EQ, 0, PATIENCE)
    return done


def status_of(call, *arguments):
    with pytest.raises(HsaError) as raised:
        call(*arguments)
    return raised.value.status


@by_each_means
def test_every_pair_of_offsets_copies_exactly_and_fills_stay_inside(start, engines):
    runtime = start("gfx90a", HSA_ENABLE_SDMA=engines)
    runs = kernel_runs(runtime.client)
    gpu, cpu, source = runtime.gpus[0], runtime.cpus[0], buffer(runtime, DATA)
    for size in (2, 2501):
        for to, origin in ((pair // 4, pair % 4) for pair in range(16)):
            target = buffer(runtime)
            copy(runtime, (target + to, gpu), (source + origin, cpu), size)
            expected = (bytes(to) + DATA[origin:][:size]).ljust(4096, b"\0")
            assert runtime.client.read(target, 4096) == expected
    runtime.copies.fill(source + 8, 0x64636261, 300)
    assert runtime.client.read(source, 3000) == DATA[:8] + b"abcd" * 300 + DATA[1208:]
    assert status_of(runtime.copies.fill, source + 2, 0, 1) == Status.INVALID_ARGUMENT
    assert status_of(runtime.copies.fill, source, 0, 1025) == Status.INVALID_ALLOCATION
    assert bool(runs) == (engines == "0")


def counts_of(monkeypatch, opcode, place):
    """Gathers the COUNT field of each such packet that is submitted."""
    counts, really_submit = [], sdma.Ring.submit

    def submit(ring, packets):
        packets = list(packets)
        counts.extend(struct.unpack_from("<I", p, place)[0] for p in packets if p[0] == opcode)
        really_submit(ring, packets)

    monkeypatch.setattr(sdma.Ring, "submit", submit)
    return counts


@pytest.mark.parametrize(
    ("names", "override", "expected"),
    [
        ("gfx906,gfx942,gfx1010", "", [0x3FFFFE, 0x3FFFFE, 1]),
        ("gfx90a,gfx1030,gfx1100,gfx1201", "", [0x7FFFFF]),
        ("gfx90a", "0", [0x3FFFDF, 0x3FFFDF, 0x3F]),
    ],
)
def test_eight_mebibytes_are_cut_to_the_limit(start, monkeypatch, names, override, expected):
    runtime, size = start(names, HSA_ENABLE_SDMA_COPY_SIZE_OVERRIDE=override), 8 << 20
    copied, filled = counts_of(monkeypatch, 1, 4), counts_of(monkeypatch, 11, 16)
    source = runtime.memory.allocate(runtime.cpus[0].pools[0], size).address
    runtime.copies.fill(source, 0x64636261, size // 4)
    assert filled == [0x3FFFDC, 0x3FFFDC, 0x3C]
    for gpu in runtime.gpus:
        target = runtime.memory.allocate(gpu.shared_pool, size).address
        copy(runtime, (target, gpu), (source, runtime.cpus[0]), size)
        assert runtime.client.read(target, size) == b"abcd" * (size // 4)
    assert copied == expected * len(runtime.gpus)


@pytest.mark.parametrize(
    ("name", "size", "engine", "by_kernel"),
    [
        ("gfx90a", (1 << 20) - 1, (), False),
        ("gfx90a", 1 << 20, (), True),
        ("gfx90a", 8, (2,), True),
        ("gfx90a", 1 << 20, (2, True), False),
        ("raven", 8, (), True),
    ],
)
def test_which_copies_within_a_gpu_are_kernels(start, name, size, engine, by_kernel):
    runtime = start(name)
    runs = kernel_runs(runtime.client)
    sides = [
        (runtime.memory.allocate(runtime.gpus[0].local_pool, size).address, runtime.gpus[0])
        for _ in "ab"
    ]
    copy(runtime, *sides, size, *engine)
    assert bool(runs) == by_kernel


def test_a_synchronous_copy_needs_no_access_and_leaves_none(start):
    runtime = start("gfx90a:2")
    memory, (near, far) = runtime.memory, runtime.gpus
    host = memory.allocate(runtime.cpus[0].pools[0], 3000, mapped=False)
    first, second = (
        memory.allocate(replace(gpu.pools[0], host_accessible=False), 3000) for gpu in (near, far)
    )
    runtime.client.write(host.address, DATA)
    back = bytearray(2990)
    runtime.copies.copy(first.address, host.address, 3000)
    runtime.copies.copy(second.address, first.address + 10, 2990)
    runtime.copies.copy(ctypes.addressof(ctypes.c_char.from_buffer(back)), second.address, 2990)
    assert back == DATA[10:] and [each.gpus for each in (host, first, second)] == [
        [],
        [near],
        [far],
    ]


def test_an_engine_is_one_bit_and_busy_until_its_copy_ends(start):
    runtime = start("mi210:2")
    runs = kernel_runs(runtime.client)
    (gpu, peer), cpu = runtime.gpus, runtime.cpus[0]
    target, source = buffer(runtime), buffer(runtime, DATA)
    idle = runtime.copies.free_engines(gpu, cpu)
    for mask, owner in ((3, gpu), (0, gpu), (1 << 15, gpu), (1, cpu), (1, peer)):
        refused = status_of(copy, runtime, (target, owner), (source, gpu), 4, mask)
        assert refused == Status.INVALID_ARGUMENT
    assert runtime.copies.free_engines(gpu, cpu) == idle and idle & 3 == 3
    assert runtime.copies.free_engines(cpu, gpu) == idle - 1

    go, done = runtime.signals.create(1), runtime.signals.create(1)
    runtime.copies.start((target, gpu), (source, gpu), 3000, [go], done, 2, True)
    assert runtime.copies.free_engines(gpu, cpu) == idle - 2
    go.store(0)
    assert done.wait(Condition.EQ, 0, PATIENCE) and runtime.client.read(target, 3000) == DATA
    assert not runs


def test_copies_are_timed_only_while_profiling(start):
    runtime = start("gfx90a", HSA_FORCE_SDMA_SIZE="16")
    runs = kernel_runs(runtime.client)
    gpu, cpu = runtime.gpus[0], runtime.cpus[0]
    for owners in ((cpu, cpu), (gpu, cpu), (gpu, gpu)):
        sides = [(buffer(runtime), owner) for owner in owners]
        runtime.copies.profiling = False
        assert status_of(runtime.copies.times, copy(runtime, *sides, 64)) == Status.ERROR
        runtime.copies.profiling, slack = True, 10**8
        before = system_time()
        began, ended = runtime.copies.times(copy(runtime, *sides, 64))
        assert before - slack < began <= ended < system_time() + slack
    assert runs  # the last pair took a kernel


def test_the_ring_wraps(start, monkeypatch):
    monkeypatch.setattr(sdma, "_RING_BYTES", 4096)
    runtime = start("gfx1100")
    target, source = buffer(runtime), buffer(runtime, DATA)
    done = runtime.signals.create(150)
    for at in range(0, 3000, 20):
        sides = (target + at, runtime.gpus[0]), (source + at, runtime.cpus[0])
        runtime.copies.start(*sides, 20, (), done)
    assert done.wait(Condition.EQ, 0, PATIENCE) and runtime.client.read(target, 3000) == DATA


def test_kernels_copy_when_the_driver_has_no_engine_queue_left(start, monkeypatch):
    def refuse(*_):
        raise HsaError("no queue is free", Status.OUT_OF_RESOURCES)

    monkeypatch.setattr(sdma.Ring, "__init__", refuse)
    runtime = start("gfx90a")
    runs = kernel_runs(runtime.client)
    source, target = buffer(runtime, DATA), buffer(runtime)
    copy(runtime, (target, runtime.gpus[0]), (source, runtime.cpus[0]), len(DATA))
    assert runtime.client.read(target, len(DATA)) == DATA and runs
