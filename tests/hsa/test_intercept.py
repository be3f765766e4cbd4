import threading
from contextlib import nullcontext

import pytest

from rukh.hsa import Condition, HsaError, Status
from rukh.kfd import aql
from tests.hsa.dispatch import PATIENCE

Barrier = aql.hsa_barrier_and_packet_t


def barrier(tag=0, done=None, after=None):
    packet = Barrier(header=0x0103, reserved2=tag, completion_signal=done.handle if done else 0)
    packet.dep_signal[0] = after.handle if after else 0
    return bytes(packet)


class Rig:
    """`tags` are those of the packets that reach the GPU's queue. A retry barrier's is zero."""

    def __init__(self, runtime):
        self.runtime, self.tags = runtime, []
        self.queue = runtime.create_intercept_queue(runtime.gpus[0], 64)
        client, hardware, store = runtime.client, self.queue.hardware, runtime.client.store64

        def note(address, value):
            if address == hardware.doorbell:
                for index in range(len(self.tags), value + 1):
                    packet = client.read(hardware.ring + index % 64 * 64, 64)
                    self.tags.append(Barrier.from_buffer_copy(packet).reserved2)
            store(address, value)

        client.store64 = note

    def finished(self, done):
        assert done.wait(Condition.EQ, 0, PATIENCE)
        return [tag for tag in self.tags if tag]


@pytest.fixture
def rig(start):
    return Rig(start("gfx90a"))


def appending(base, digits):
    """A rewriter that writes each packet once for each digit, which it appends to the tag."""

    def rewrite(packets, _, write):
        for packet in map(Barrier.from_buffer_copy, packets):
            tag = packet.reserved2
            for digit in digits:
                packet.reserved2 = tag * base + digit
                write([bytes(packet)])

    return rewrite


def test_bad_sizes_and_packets_are_refused(rig):
    for size in (2, 48):
        with pytest.raises(HsaError) as raised:
            rig.runtime.create_intercept_queue(rig.runtime.gpus[0], size)
        assert raised.value.status == Status.INVALID_ARGUMENT
    with pytest.raises(HsaError, match="type 200 is unknown"):
        rig.queue.submit(bytes([200]) * 64)
    rig.queue.destroy()
    with pytest.raises(HsaError, match="stopped"):
        rig.queue.submit(barrier())


def test_a_header_is_published_last_and_read_before_its_packet(start, monkeypatch):
    """A client's loads acquire and its stores release, unlike `read` and `write`."""
    runtime, steps, rings = start("gfx90a"), [], {}
    client = runtime.client
    for name in ("read_into", "write", "load32", "store32"):

        def note(address, *rest, name=name, method=getattr(client, name)):  # noqa: B008
            steps.extend(
                [(rings[address & ~63], name, address & 63)] if address & ~63 in rings else []
            )
            return method(address, *rest)

        monkeypatch.setattr(client, name, note)
    queue = runtime.create_intercept_queue(runtime.gpus[0], 64)
    rings |= {queue.ring: "front", queue.hardware.ring: "hardware"}
    queue.submit(barrier())
    assert steps == [
        *(("front", "write", 4), ("front", "store32", 0)),
        *(("front", "load32", 0), ("front", "read_into", 0), ("front", "store32", 0)),
        *(("hardware", "write", 4), ("hardware", "store32", 0)),
    ]


def test_rewriters_run_newest_first(rig):
    rig.queue.add_rewriter(appending(10, (1, 2)))
    rig.queue.add_rewriter(appending(10, (7, 8)))
    done = rig.runtime.signals.create(4)
    rig.queue.submit(barrier(5, done))
    assert rig.finished(done) == [571, 572, 581, 582]


def test_dropped_packets_are_each_seen_once_and_an_error_stops_nothing(rig):
    seen = []

    def drop(packets, index, write):
        seen.append(1 / (index - 3) and index)

    rig.queue.add_rewriter(drop)
    for index in range(128):
        with pytest.raises(ZeroDivisionError) if index == 3 else nullcontext():
            rig.queue.submit(barrier(1))
    assert seen == [0, 1, 2, *range(4, 128)] and rig.tags == []


def test_one_pass_reads_a_ring_at_most_and_stops_at_an_invalid_header(rig):
    client, queue, seen = rig.runtime.client, rig.queue, []

    def refill(packets, index, write):
        """Drops the packet. A producer has the slot valid again at once, but for index 70."""
        seen.append(index)
        client.write(queue.ring + index % 64 * 64, bytes([200]) if index == 6 else barrier())

    queue.add_rewriter(refill)
    client.write(queue.ring, barrier() * 64)
    client.store64(queue.address + aql.amd_queue_t.write_dispatch_id.offset, 128)
    for end in (64, 70, 70):
        queue.resume()
        assert seen == list(range(end))
        assert client.load64(queue.address + aql.amd_queue_t.read_dispatch_id.offset) == end


def test_a_rewrite_larger_than_the_ring_goes_in_pieces(rig):
    done = rig.runtime.signals.create(400)

    def many(packets, index, write):
        write([barrier(1000 * (index + 1) + n, done) for n in range(200)])

    rig.queue.add_rewriter(many)
    for tag in (1, 2):
        rig.queue.submit(barrier(tag, done))
    assert rig.finished(done) == [*range(1000, 1200), *range(2000, 2200)]


def test_a_rewrite_waits_whole_and_a_ring_blocked_on_a_handler_drains(rig):
    signals, rewritten = rig.runtime.signals, []
    gate, done = signals.create(1), signals.create(120)

    def forty(packets, index, write):
        write([barrier(100 * (index + 1) + n, done, after=gate) for n in range(40)])

    rig.queue.add_rewriter(forty)
    rig.queue.add_rewriter(lambda packets, index, write: rewritten.append(index) or write(packets))
    for tag in (1, 2, 3):
        rig.queue.submit(barrier(tag, done, after=gate))
    assert rig.tags == [*range(100, 140), 0] and rewritten == [0, 1]
    rig.runtime.handlers.watch(gate, Condition.EQ, 1, lambda _: gate.store(0))
    assert rig.finished(done) == [100 * tag + n for tag in (1, 2, 3) for n in range(40)]


def test_a_marker_takes_no_slot_and_comes_before_its_packet(rig):
    calls, done = [], rig.runtime.signals.create(2)
    rig.queue.submit(barrier(1, done))
    marker = rig.queue.marker(lambda *given: calls.append((*given, list(rig.tags))), 8, 9)
    assert (marker[:3], marker[16:25]) == (b"\0\0\xfe", bytes([8, *[0] * 7, 9]))
    rig.queue.add_rewriter(lambda packets, _, write: write([marker, *packets]))
    rig.queue.submit(barrier(2, done))
    assert rig.finished(done) == [1, 2] and rig.queue.hardware.indices()[1] == 2
    assert calls == [((8, 9, 0, 0, 0, 0), rig.queue.hardware, 1, [1])]


@pytest.mark.parametrize("each", [50, pytest.param(5000, marks=pytest.mark.conformance)])
def test_eight_producers_lose_double_and_reorder_nothing(rig, each):
    rig.queue.add_rewriter(appending(5, range(5)))
    done = rig.runtime.signals.create(8 * each * 5)

    def produce(producer):
        for number in range(each):
            rig.queue.submit(barrier(producer * each + number, done))

    threads = [threading.Thread(target=produce, args=(n,), daemon=True) for n in range(1, 9)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(10 * PATIENCE)
    tags = rig.finished(done)
    for producer in range(1, 9):
        own = range(producer * each * 5, (producer + 1) * each * 5)
        assert [tag for tag in tags if tag in own] == list(own)
