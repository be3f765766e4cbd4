"""The copy engine, driven with packets laid out by hand."""

import time

import numpy as np
import pytest

from rukh.kfd import abi
from tests.vgpu.bare import PAGE, Device, Ring, barrier, until

RING_BYTES = 1024


def halves(address):
    return address % 2**32, address >> 32


def copy(to, source, size):
    return 1, size - 1, 0, *halves(source), *halves(to)


def fence(address, value):
    return 5, *halves(address), value


def poll(address, function, reference, mask=0xFFFFFFFF):
    return 1 << 31 | function << 28 | 8, *halves(address), reference, mask, 0xFFF0004


class Sdma:
    def __init__(self, device):
        self.device, self.client = device, device.client
        self.ring, self.indices = device.allocate().address, device.allocate().address
        made = device.call(
            "CREATE_QUEUE",
            ring_base_address=self.ring,
            ring_size=RING_BYTES,
            read_pointer_address=self.indices,
            write_pointer_address=self.indices + 8,
            gpu_id=device.gpu_id,
            queue_type=abi.KFD_IOC_QUEUE_TYPE_SDMA,
            queue_percentage=100,
        )
        self.id, self.written = made.queue_id, 0
        page, slot = device.reserve(8192), made.doorbell_offset % 8192
        self.client.map(page, 8192, self.client.kfd, made.doorbell_offset - slot)
        self.doorbell = page + slot

    @property
    def is_idle(self):
        return self.client.load64(self.indices) == self.written

    def submit(self, *words):
        for word in words:
            self.client.store32(self.ring + self.written % RING_BYTES, word)
            self.written += 4
        self.client.store64(self.doorbell, self.written)

    def run(self, *words):
        self.submit(*words)
        until(lambda: self.is_idle)


@pytest.fixture
def sdma(device):
    return Sdma(device)


def filled(device, size=4 * PAGE):
    address, data = device.allocate(size).address, np.random.default_rng(size).bytes(size)
    device.client.write(address, data)
    return address, bytearray(data)


def test_copies_fills_and_padding_around_the_ring(device, sdma):
    address, expected = filled(device)
    for step in range(40):  # packets come to straddle the ring's end
        sdma.run(*copy(address + 9000 + 3 * step, address + step, 1001), 2 << 16, 99, 99, 0)
        expected[9000 + 3 * step : 10001 + 3 * step] = expected[step : step + 1001]
    sdma.run(2 << 30 | 11, *halves(address + 16), 0x04030201, 8)
    sdma.run(11, *halves(address + 101), 0x04030201, 4)
    expected[16:28], expected[101:106] = b"\1\2\3\4" * 3, b"\1" * 5
    assert device.client.read(address, len(expected)) == expected


@pytest.mark.parametrize("distance", [1000, 2000, 8000])
def test_a_copy_sees_what_the_one_before_it_wrote(device, sdma, distance):
    address, expected = filled(device)
    starts = range(0, 5000, 1000)
    sdma.run(*(word for at in starts for word in copy(address + at + distance, address + at, 1000)))
    for at in starts:
        expected[at + distance : at + distance + 1000] = expected[at : at + 1000]
    assert device.client.read(address, len(expected)) == expected


@pytest.mark.parametrize(("target", "pitch_shift"), [("gfx90a", 13), ("gfx1201", 16)])
def test_copies_a_box(open_machine, target, pitch_shift):
    device = Device(open_machine(target))
    source, data = filled(device)
    to = device.allocate().address
    Sdma(device).run(
        *(1 << 29 | 0x401, *halves(source), 3 | 2 << 16, 1 | 31 << pitch_shift, 32 * 16 - 1),
        *(*halves(to), 1 | 4 << 16, 2 | 15 << pitch_shift, 16 * 8 - 1),
        *(9 | 2 << 16, 3),
    )
    expected = np.zeros((16, 8, 16), np.uint16)
    expected[2:6, 4:7, 1:11] = np.frombuffer(data, np.uint16).reshape(-1, 16, 32)[1:5, 2:5, 3:13]
    assert device.client.read(to, PAGE) == expected.tobytes()


@pytest.mark.parametrize(
    ("function", "blocks", "passes"),
    [(1, 5, 4), (2, 6, 5), (3, 4, 5), (4, 5, 6), (5, 4, 5), (6, 5, 6)],
)
def test_a_poll_waits_for_its_comparison_under_the_mask(device, sdma, function, blocks, passes):
    word = device.allocate().address
    device.client.store32(word, 0x100 | blocks)
    sdma.submit(*poll(word, function, 5, mask=0xFF))
    time.sleep(0.02)
    assert not sdma.is_idle
    device.client.store32(word, 0x100 | passes)
    until(lambda: sdma.is_idle)


def test_completes_a_signal_that_a_compute_queue_waits_for(device, sdma, ring):
    signal, stamps = device.signal(), device.allocate().address
    waiting = ring.start(barrier(signal))
    before = device.call("GET_CLOCK_COUNTERS", gpu_id=device.gpu_id).gpu_clock_counter
    sdma.run(0x20D, *halves(stamps), 47 << 25 | 10, *halves(signal.handle + 8), -1, -1, 0, 0, 0)
    ring.finish(waiting)
    after = device.call("GET_CLOCK_COUNTERS", gpu_id=device.gpu_id).gpu_clock_counter
    assert signal.value == 0 and before <= device.client.load64(stamps) <= after


def test_a_trap_raises_the_event_whose_mailbox_was_written(device):
    page = device.allocate(abi.EVENT_PAGE_BYTES)
    first = device.call("CREATE_EVENT", event_page_offset=page.handle).event_id
    second = device.event()
    Sdma(device).run(*fence(page.address + 8 * second, second), 6, second)
    assert device.wait(second) and not device.wait(first, milliseconds=0)


def test_a_waiting_queue_can_be_destroyed(device, sdma):
    sdma.submit(*poll(device.allocate().address, 3, 1))
    device.call("DESTROY_QUEUE", queue_id=sdma.id)
    Ring(device).run(barrier())
    assert not sdma.is_idle


def test_an_overrun_is_a_memory_fault(device, sdma):
    event = device.event(abi.KFD_IOC_EVENT_MEMORY)
    source, to = device.allocate(2 * PAGE).address, device.allocate().address
    sdma.submit(*copy(to, source, PAGE + 1))
    assert device.wait(event)[0].memory_exception_data.va == to + PAGE
    assert f"{to + PAGE:#x}" in device.client.process.failure(sdma.id).reason


def test_an_unknown_packet_is_a_hardware_exception(device, sdma):
    event = device.event(abi.KFD_IOC_EVENT_HW_EXCEPTION)
    sdma.submit(0x63)
    assert device.wait(event)[0].hw_exception_data.gpu_id == device.gpu_id
    assert "0x00000063 is not supported" in device.client.process.failure(sdma.id).reason


def test_a_broadcast_has_two_targets(device, sdma):
    source, data = filled(device)
    first, second = device.allocate().address, device.allocate().address
    sdma.run(1 << 27 | 1, *copy(first, source, 1000)[1:], *halves(second))
    assert (
        device.client.read(first, 1001) == device.client.read(second, 1001) == data[:1000] + b"\0"
    )


def test_a_write_may_be_longer_than_the_ring(device, sdma):
    to, packet = device.allocate().address, [*range(1, 401)]
    packet[:0] = 2, *halves(to), 399
    sdma.run(*packet[:200])
    sdma.run(*packet[200:])
    until(lambda: device.client.read(to, 1604) == np.array([*range(1, 401), 0], "<u4").tobytes())


def test_a_condition_skips_packets(device, sdma):
    word = device.allocate().address
    for reference, offset in (0, 4), (1, 8):
        sdma.run(
            9, *halves(word), reference, 4, *fence(word + offset, 7), *fence(word + 12, offset)
        )
    assert np.frombuffer(device.client.read(word, 16), "<u4").tolist() == [0, 7, 0, 8]


def test_an_mi300_swaps_ranges_and_copies_large_rectangles(open_machine):
    device = Device(open_machine("gfx942"))
    (address, data), sdma, to = filled(device), Sdma(device), device.allocate().address
    sdma.run(0x901, *copy(address + 640, address + 64, 300)[1:])
    data[64:364], data[640:940] = data[640:940], data[64:364]
    assert device.client.read(address, len(data)) == data
    sdma.run(
        0x2401, *halves(address), 3, 2, 1, 63, 1023, 0, *halves(to), 1, 4, 2, 15, 255, 0, 9, 2, 3
    )
    expected = np.zeros((16, 16, 16), np.uint8)
    expected[2:6, 4:7, 1:11] = np.frombuffer(data, np.uint8).reshape(16, 16, 64)[1:5, 2:5, 3:13]
    assert device.client.read(to, PAGE) == expected.tobytes()


def test_atomics(device, sdma):
    """The numbers are Linux's TC_OP_ATOMIC_*, without a result. Only 0x6n and 0x7n have 64 bits."""
    word, high = device.allocate().address, 9 << 32
    for operation, operand, compared, expected in [
        (0x47, 3, 0, high | 3),
        (0x48, 3, 5, high | 3),
        (0x48, 3, 4, high | 5),
        (0x4F, 0xFFFFFFFF, 0, high | 4),
        (0x51, 0xFFFFFFFF, 0, high | 0xFFFFFFFF),
        (0x52, 0xFFFFFFFF, 0, high | 5),
        (0x53, 0xFFFFFFFF, 0, high | 5),
        (0x57, 3, 0, high | 6),
        (0x58, 5, 0, high),
        (0x59, 4, 0, high | 4),
        (0x70, 6, 0, high - 1),
    ]:
        device.client.store64(word, high | 5)
        sdma.run(operation << 25 | 10, *halves(word), operand, 0, compared, 0, 0)
        assert device.client.load64(word) == expected, hex(operation)


@pytest.mark.parametrize(("header", "options"), [(1, 2 << 16), (1 << 25 | 1, 0), (0x901, 0)])
def test_what_a_copy_cannot_do_is_not_ignored(device, sdma, header, options):
    event, address = device.event(abi.KFD_IOC_EVENT_HW_EXCEPTION), device.allocate().address
    sdma.submit(header, 63, options, *halves(address), *halves(address + 64))
    assert device.wait(event)
    assert "swap" in device.client.process.failure(sdma.id).reason
