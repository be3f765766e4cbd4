"""The copy engine, from Vega on. The packets are those of Linux's `*_sdma_pkt_open.h`."""

import time
from collections.abc import Callable
from typing import NamedTuple

from rukh.vgpu._native import lib
from rukh.vgpu.firmware.commands import WAIT_FUNCTIONS, BadCommand, bits, pair
from rukh.vgpu.firmware.ring import CommandQueue

_NOP, _COPY, _COPY_WORDS = 0, 1, 7
_ATOMIC_ADD_64 = 47
_FILL_PIECE = 1 << 20


class _Box(NamedTuple):
    """One side of a rectangle's copy, in bytes."""

    start: int
    row_pitch: int
    slice_pitch: int


class SdmaQueue(CommandQueue):
    INDEX_BYTES = 1

    def length(self, header: int) -> int:
        if header & 0xFF == _NOP:
            return 1 + bits(header, 16, 14)
        if header & 0xFFFF not in _PACKETS:
            raise BadCommand(f"the SDMA packet {header:#010x} is not supported")
        return _PACKETS[header & 0xFFFF][0]

    def execute(self, words: list[int]) -> None:
        if words[0] & 0xFF != _NOP:
            _PACKETS[words[0] & 0xFFFF][1](self, words)

    def _count(self, word: int) -> int:
        return bits(word, 0, self.device.gpu.profile.target.sdma_count_bits) + 1

    def _copied(self, words: list[int]) -> int:
        return sum(map(self._count, words[1::_COPY_WORDS]))

    def continues(self, words: list[int], following: list[int]) -> bool:
        """Joins the packets that a runtime cut a large copy into, which threads can then share."""
        if words[0] & 0xFFFF != _COPY or following[0] != words[0]:
            return False
        source, target, size = pair(words, 3), pair(words, 5), self._copied(words)
        are_apart = abs(target - source) >= size + self._copied(following)
        ends = source + size, target + size
        return are_apart and ends == (pair(following, 3), pair(following, 5))

    def _copy(self, words: list[int]) -> None:
        size, start = self._copied(words), time.monotonic_ns()
        self.device.space.move(pair(words, 5), pair(words, 3), size)
        self._transferred("copy", size, start)

    def _transferred(self, kind: str, size: int, start: int) -> None:
        self.device.tracer.after_transfer(self.device, self.queue_id, kind, size, start)

    def _copy_rectangle(self, words: list[int]) -> None:
        element = 1 << bits(words[0], 29, 3)
        is_wide = self.device.gpu.profile.target.has_wide_sdma_rectangles
        xy_bits, z_bits, pitch_shift, slice_bits = (16, 14, 16, 32) if is_wide else (14, 11, 13, 28)

        def corner(xy: int, z: int) -> tuple[int, int, int]:
            return bits(xy, 0, xy_bits), bits(xy, 16, xy_bits), bits(z, 0, z_bits)

        def box(index: int) -> _Box:
            x, y, z = corner(words[index + 2], words[index + 3])
            row = ((words[index + 3] >> pitch_shift) + 1) * element
            layer = (bits(words[index + 4], 0, slice_bits) + 1) * element
            return _Box(pair(words, index) + x * element + y * row + z * layer, row, layer)

        source, target = box(1), box(6)
        width, height, depth = (last + 1 for last in corner(words[11], words[12]))
        width *= element
        if width == source.row_pitch == target.row_pitch:
            width, height = width * height, 1
        start = time.monotonic_ns()
        for z in range(depth):
            for y in range(height):
                self.device.space.move(
                    target.start + y * target.row_pitch + z * target.slice_pitch,
                    source.start + y * source.row_pitch + z * source.slice_pitch,
                    width,
                )
        self._transferred("rectangle copy", width * height * depth, start)

    def _fill(self, words: list[int]) -> None:
        unit = 1 << bits(words[0], 30, 2)
        size, start = self._count(words[4]), time.monotonic_ns()
        size += -size % unit
        pattern = words[3].to_bytes(4, "little")[:unit] * (min(size, _FILL_PIECE) // unit)
        for done in range(0, size, _FILL_PIECE):
            self.device.space.write(pair(words, 1) + done, pattern[: size - done])
        self._transferred("fill", size, start)

    def _fence(self, words: list[int]) -> None:
        self.device.space.write(pair(words, 1), words[3].to_bytes(4, "little"))
        self.device.processor.wake()  # another queue may be waiting for it

    def _trap(self, _: list[int]) -> None:
        self.device.events.interrupt()

    def _poll(self, words: list[int]) -> None:
        """Waits on memory. Polls of registers are for cache flushes, and end at once."""
        function = bits(words[0], 28, 3)
        if function >= len(WAIT_FUNCTIONS):
            raise BadCommand(f"an SDMA poll has no comparison {function}")
        if words[0] >> 31:
            self.wait_for_memory(pair(words, 1), 4, words[4], WAIT_FUNCTIONS[function], words[3])

    def _atomic(self, words: list[int]) -> None:
        if (operation := words[0] >> 25) != _ATOMIC_ADD_64:
            raise BadCommand(f"the SDMA atomic operation {operation} is not supported")
        self.device.space.add64(pair(words, 1), pair(words, 3))
        self.device.processor.wake()

    def _timestamp(self, words: list[int]) -> None:
        self.device.space.write(pair(words, 1), lib.vgpu_clock().to_bytes(8, "little"))

    def _control_caches(self, _: list[int]) -> None:
        """Does nothing, since memory is always coherent."""


# By sub-opcode and opcode: the length in words, and what it does.
_PACKETS: dict[int, tuple[int, Callable[[SdmaQueue, list[int]], None]]] = {
    _COPY: (_COPY_WORDS, SdmaQueue._copy),
    0x0401: (13, SdmaQueue._copy_rectangle),
    0x0005: (4, SdmaQueue._fence),
    0x0006: (2, SdmaQueue._trap),
    0x0008: (6, SdmaQueue._poll),
    0x000A: (8, SdmaQueue._atomic),
    0x000B: (5, SdmaQueue._fill),
    0x020D: (3, SdmaQueue._timestamp),
    0x0111: (5, SdmaQueue._control_caches),
}
