"""The copy engine, from Vega on. The packets are those of Linux's `*_sdma_pkt_open.h`."""

import struct
import time
from collections.abc import Callable

from rukh.kfd import abi
from rukh.vgpu._native import lib
from rukh.vgpu.firmware.commands import WAIT_FUNCTIONS, BadCommand, atomic, bits, pair
from rukh.vgpu.firmware.queue import FailureHandler
from rukh.vgpu.firmware.ring import CommandQueue, Stopped
from rukh.vgpu.resources.follower import Rows
from rukh.vgpu.resources.process_device import ProcessDevice

_NOP, _COPY, _WRITE, _CONDITION = 0, 1, 2, 9
_COPY_WORDS, _WRITE_WORDS, _CONDITION_WORDS = 7, 4, 5  # the last two before what they carry
_BROADCAST, _BACKWARDS, _ENCRYPTED = 1 << 27, 1 << 25, 1 << 16 | 1 << 18  # in a copy's header
_BYTE_ORDERS = 0x03030300  # the fields of a copy that swap the bytes of each word
_ATOMIC_ADD_64 = 47
_PIECE = 1 << 20


class SdmaQueue(CommandQueue):
    INDEX_BYTES = 1

    def __init__(
        self,
        queue_id: int,
        device: ProcessDevice,
        args: abi.kfd_ioctl_create_queue_args,
        driver: FailureHandler,
    ) -> None:
        super().__init__(queue_id, device, args, driver)
        self._engine = device.sdma_slots.take(args.queue_type, args.sdma_engine_id)

    def stop(self) -> None:
        super().stop()
        self.device.sdma_slots.give_back(self._engine)

    def take_command(self, peek: Callable[[int], list[int]]) -> list[int]:
        (header,) = peek(1)
        kind = header & 0xFFFF
        if header & 0xFF == _NOP:
            return peek(1 + bits(header, 16, 14))
        if kind not in _PACKETS:
            raise BadCommand(f"the SDMA packet {header:#010x} is not supported")
        words = peek(_PACKETS[kind][0])
        if kind == _WRITE:
            return peek(_WRITE_WORDS + bits(words[3], 0, 20) + 1)
        if kind == _CONDITION and not self._holds(words):
            return peek(_CONDITION_WORDS + bits(words[4], 0, 14))
        if kind == _COPY:
            return peek(_COPY_WORDS + 2) if header & _BROADCAST else self._joined(words)
        return words

    def execute(self, words: list[int]) -> None:
        if words[0] & 0xFF != _NOP:
            _PACKETS[words[0] & 0xFFFF][1](self, words)

    def _holds(self, words: list[int]) -> bool:
        """Whether the packets after a COND_EXE are to run."""
        return self.device.space.read(pair(words, 1), 4) == words[3].to_bytes(4, "little")

    def _count(self, word: int) -> int:
        return bits(word, 0, self.device.gpu.profile.target.sdma_count_bits) + 1

    def _joined(self, words: list[int]) -> list[int]:
        """A copy and those that a runtime cut from the same one, which threads can then share."""
        source, target, size = pair(words, 3), pair(words, 5), self._count(words[1])
        while len(following := self.announced(len(words), _COPY_WORDS)) == _COPY_WORDS:
            starts = pair(following, 3), pair(following, 5)
            is_alike = (following[0], following[2]) == (words[0], words[2])
            if not is_alike or starts != (source + size, target + size):
                break
            size += self._count(following[1])
            if abs(target - source) < size:
                break
            words += following
        return words

    def _copy(self, words: list[int]) -> None:
        _refuse_options(words[0] & (_BACKWARDS | _ENCRYPTED) or words[2] & _BYTE_ORDERS, words)
        if words[0] & _BROADCAST:
            size, targets = self._count(words[1]), [pair(words, 5), pair(words, 7)]
        else:
            size, targets = sum(map(self._count, words[1::_COPY_WORDS])), [pair(words, 5)]
        for target in targets:
            self._tell_of_transfer(Rows(pair(words, 3), size), Rows(target, size))
            start = time.monotonic_ns()
            self.device.space.move(target, pair(words, 3), size)
            self._transferred("copy", size, start)

    def _swap(self, words: list[int]) -> None:
        """Exchanges the contents of two ranges, whose addresses have no low six bits."""
        if not self.device.gpu.profile.target.has_sdma_swap:
            raise BadCommand("this GPU's copy engines cannot swap two ranges")
        _refuse_options(words[2] & _BYTE_ORDERS, words)
        space, size, start = self.device.space, self._count(words[1]), time.monotonic_ns()
        first, second = pair(words, 3) & ~63, pair(words, 5) & ~63
        for done in range(0, size, _PIECE):
            piece = min(size - done, _PIECE)
            kept = space.read(first + done, piece)
            space.move(first + done, second + done, piece)
            space.write(second + done, kept)
        self._transferred("swap", size, start)

    def _write(self, words: list[int]) -> None:
        _refuse_options(words[0] & _ENCRYPTED or bits(words[3], 24, 2), words)
        data = words[_WRITE_WORDS:]
        self._tell_of_signal(pair(words, 1))
        self.device.space.write(pair(words, 1) & ~3, struct.pack(f"<{len(data)}I", *data))
        self.device.processor.wake()  # another queue may be waiting for it

    def _transferred(self, kind: str, size: int, start: int) -> None:
        self.device.tracer.after_transfer(self.device, self.queue_id, kind, size, start)

    def _tell_of_transfer(self, source: Rows | None, target: Rows) -> None:
        if self.device.follower:
            self.device.follower.transfers(self, source, target)

    def _tell_of_signal(self, address: int) -> None:
        if self.device.follower:
            self.device.follower.signals(self, address)

    def _copy_rectangle(self, words: list[int]) -> None:
        element = 1 << bits(words[0], 29, 3)
        is_wide = self.device.gpu.profile.target.has_wide_sdma_rectangles
        xy_bits, z_bits, pitch_shift, slice_bits = (16, 14, 16, 32) if is_wide else (14, 11, 13, 28)

        def corner(xy: int, z: int) -> tuple[int, int, int]:
            return bits(xy, 0, xy_bits), bits(xy, 16, xy_bits), bits(z, 0, z_bits)

        width, height, depth = (last + 1 for last in corner(words[11], words[12]))

        def side(index: int) -> Rows:
            x, y, z = corner(words[index + 2], words[index + 3])
            row = ((words[index + 3] >> pitch_shift) + 1) * element
            layer = (bits(words[index + 4], 0, slice_bits) + 1) * element
            start = pair(words, index) + x * element + y * row + z * layer
            return Rows(start, width * element, height, depth, row, layer)

        self._copy_rows(side(1), side(6))

    def _copy_large_rectangle(self, words: list[int]) -> None:
        """The same in bytes, with a word or more for each figure."""
        if not self.device.gpu.profile.target.has_large_sdma_rectangles:
            raise BadCommand("this GPU's copy engines have no packet for large rectangles")
        width, height, depth = (last + 1 for last in words[17:20])

        def side(index: int) -> Rows:
            x, y, z, last_in_row = words[index + 2 : index + 6]
            row, layer = last_in_row + 1, bits(pair(words, index + 6), 0, 48) + 1
            start = pair(words, index) + x + y * row + z * layer
            return Rows(start, width, height, depth, row, layer)

        self._copy_rows(side(1), side(9))

    def _copy_rows(self, source: Rows, target: Rows) -> None:
        if source.width == source.row_pitch == target.row_pitch:
            source = source._replace(width=source.width * source.height, height=1)
            target = target._replace(width=source.width, height=1)
        self._tell_of_transfer(source, target)
        start = time.monotonic_ns()
        for to_row, from_row in zip(target.starts(), source.starts(), strict=True):
            if self._watch.cancelled:
                raise Stopped
            self.device.space.move(to_row, from_row, source.width)
        self._transferred("rectangle copy", source.size, start)

    def _fill(self, words: list[int]) -> None:
        unit = 1 << bits(words[0], 30, 2)
        size, start = self._count(words[4]), time.monotonic_ns()
        size += -size % unit
        self._tell_of_transfer(None, Rows(pair(words, 1), size))
        pattern = words[3].to_bytes(4, "little")[:unit] * (min(size, _PIECE) // unit)
        for done in range(0, size, _PIECE):
            self.device.space.write(pair(words, 1) + done, pattern[: size - done])
        self._transferred("fill", size, start)

    def _fence(self, words: list[int]) -> None:
        self._tell_of_signal(pair(words, 1))
        self.device.space.write(pair(words, 1), words[3].to_bytes(4, "little"))
        self._written(pair(words, 1))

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
        if bits(words[0], 16, 1):
            raise BadCommand("an SDMA atomic that loops until it succeeds is not supported")
        self._tell_of_signal(pair(words, 1))
        if (operation := words[0] >> 25) == _ATOMIC_ADD_64:  # it completes each copy's signal
            self.device.space.add64(pair(words, 1), pair(words, 3))
        else:
            atomic(self.device.space, operation, words[1:])
        self._written(pair(words, 1))

    def _written(self, address: int) -> None:
        lib.vgpu_word_written(self.device.processor.native, self.device.native, address)

    def _timestamp(self, words: list[int]) -> None:
        self.device.space.write(pair(words, 1), lib.vgpu_clock().to_bytes(8, "little"))

    def _do_nothing(self, _: list[int]) -> None:
        """For requests to caches, since memory is always coherent, and for a condition."""


def _refuse_options(are_set: int, words: list[int]) -> None:
    if are_set:
        options = "encryption, byte swapping or a backward copy"
        raise BadCommand(f"the SDMA packet {words[0]:#010x} asks for {options}")


# By sub-opcode and opcode: the length in words, and what it does.
_PACKETS: dict[int, tuple[int, Callable[[SdmaQueue, list[int]], None]]] = {
    _COPY: (_COPY_WORDS, SdmaQueue._copy),
    0x0401: (13, SdmaQueue._copy_rectangle),
    0x0901: (7, SdmaQueue._swap),
    0x2401: (20, SdmaQueue._copy_large_rectangle),
    _WRITE: (_WRITE_WORDS, SdmaQueue._write),
    _CONDITION: (_CONDITION_WORDS, SdmaQueue._do_nothing),
    0x0005: (4, SdmaQueue._fence),
    0x0006: (2, SdmaQueue._trap),
    0x0008: (6, SdmaQueue._poll),
    0x000A: (8, SdmaQueue._atomic),
    0x000B: (5, SdmaQueue._fill),
    0x020D: (3, SdmaQueue._timestamp),
    0x0111: (5, SdmaQueue._do_nothing),
}
