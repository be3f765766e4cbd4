"""The compute commands of PM4, from Vega on. The layouts are those of Linux's soc15d.h and nvd.h.

They reach the GPU on a queue of their own, or in a buffer that an AQL packet points to. Each kind
of queue has its own way to wait, so whatever takes time is handed back to it as a `Step`.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rukh.vgpu._native import lib
from rukh.vgpu.firmware.commands import WAIT_FUNCTIONS, BadCommand, Relation, atomic, bits, pair
from rukh.vgpu.resources.process_device import ProcessDevice

_FILLER = 2  # a header's type; commands are of type 3
_PRED_EXEC = 0x23
_INDIRECT_BUFFER = 0x3F
_CHAIN = 1 << 20
_TO_MEMORY = (2, 5)  # WRITE_DATA's destinations, through the L2 cache or not
_FROM_MEMORY, _FROM_COMMAND, _FROM_ATOMIC, _FROM_CLOCK = (1, 2), 5, 6, 9  # COPY_DATA's sources
_DMA_MEMORY, _DMA_WORD = (0, 3), 2  # DMA_DATA's sources, of which the first are its targets too
_PIECE = 1 << 20


class Wait(NamedTuple):
    address: int
    size: int
    mask: int
    relations: Relation
    reference: int


class Launch(NamedTuple):
    """A dispatch of whatever the registers describe."""

    dimensions: Sequence[int]
    initiator: int


Step = Wait | Launch


def command_length(header: int) -> int:
    if header >> 30 == _FILLER:
        return 1
    if header >> 30 != 3 or bits(header, 8, 8) not in _COMMANDS:
        raise BadCommand(f"the PM4 command {header:#010x} is not supported")
    # The count is of the words after the header, less one; all ones means none.
    return (bits(header, 16, 14) + 1) % (1 << 14) + 1


class Interpreter:
    """Runs commands, or raises `BadCommand` or `Unmapped`. `dies` masks the XCCs that listen."""

    def __init__(self, device: ProcessDevice, dies: int) -> None:
        self._device, self.dies = device, dies
        self.registers: dict[int, int] = {}  # by their offset in SET_SH_REG
        self._returned = 0  # by the latest ATOMIC_MEM

    def run(self, command: Sequence[int], in_buffer: bool = False) -> Iterator[Step]:
        header, *body = command
        if header >> 30 == _FILLER:
            return
        opcode = bits(header, 8, 8)
        name, least, method = _COMMANDS[opcode]
        if len(body) < least:
            raise BadCommand(f"the PM4 command {header:#010x} is too short for a {name}")
        if opcode == _INDIRECT_BUFFER:
            if in_buffer:
                raise BadCommand("nested PM4 buffers are not supported")
            yield from self.run_buffer(body)
        elif opcode == _PRED_EXEC and not in_buffer:
            raise BadCommand("PRED_EXEC works only in an indirect buffer")
        elif method and (step := method(self, body)):
            yield step

    def run_buffer(self, body: Sequence[int]) -> Iterator[Step]:
        """Runs the buffer that an INDIRECT_BUFFER names. `body` is what follows its header."""
        if body[2] & _CHAIN:
            raise BadCommand("chained PM4 buffers are not supported")
        address, count = pair(body, 0) & ~3, bits(body[2], 0, 20)
        words = struct.unpack(f"<{count}I", self._device.space.read(address, 4 * count))
        position = 0
        while position < count:
            length = command_length(words[position])
            command = words[position : position + length]
            if len(command) < length:
                raise BadCommand("a PM4 command runs past the end of its buffer")
            yield from self.run(command, in_buffer=True)
            position += length
            is_predicate = length > 1 and bits(command[0], 8, 8) == _PRED_EXEC
            if is_predicate and not command[1] >> 24 & self.dies:
                position += bits(command[1], 0, 14)

    def _set_registers(self, body: list[int]) -> None:
        self.registers.update(enumerate(body[1:], bits(body[0], 0, 16)))

    def _dispatch(self, body: list[int]) -> Launch:
        return Launch(body[:3], body[3])

    def _dispatch_indirect(self, body: list[int]) -> Launch:
        return Launch(struct.unpack("<3I", self._device.space.read(pair(body, 0), 12)), body[2])

    def _acquire(self, _: list[int]) -> None:
        """Drops translated code, which may be stale. Data is always coherent."""
        self._device.forget_code()

    def _release(self, body: list[int]) -> None:
        data, interrupt = bits(body[1], 29, 3), bits(body[1], 24, 3)
        if data > 3 or interrupt > 4 or bits(body[1], 16, 2) > 1:
            raise BadCommand(f"RELEASE_MEM with the selectors {body[1]:#010x} is not supported")
        if data:
            value = lib.vgpu_clock() if data == 3 else pair(body, 4)
            self._store(pair(body, 2), value.to_bytes(8, "little")[: 4 if data == 1 else 8])
        if interrupt in (1, 2, 4):
            self._device.events.interrupt()

    def _write(self, body: list[int]) -> None:
        if bits(body[0], 8, 4) not in _TO_MEMORY:
            raise BadCommand("WRITE_DATA to anything but memory is not supported")
        words = body[-1:] if bits(body[0], 16, 1) else body[3:]  # all to one address, or not
        self._store(pair(body, 1), struct.pack(f"<{len(words)}I", *words))

    def _atomic(self, body: list[int]) -> None:
        if bits(body[0], 8, 4):
            raise BadCommand("an ATOMIC_MEM that loops until it succeeds is not supported")
        self._returned = atomic(self._device.space, bits(body[0], 0, 7), body[1:])
        self._device.processor.wake()

    def _copy_word(self, body: list[int]) -> None:
        source, size = bits(body[0], 0, 4), 8 if bits(body[0], 16, 1) else 4
        values = {
            _FROM_COMMAND: pair(body, 1),
            _FROM_ATOMIC: self._returned,
            _FROM_CLOCK: lib.vgpu_clock(),
        }
        if bits(body[0], 8, 4) not in _TO_MEMORY or source not in (*values, *_FROM_MEMORY):
            raise BadCommand("COPY_DATA with registers, counters or GDS is not supported")
        if source in values:
            self._store(pair(body, 3), values[source].to_bytes(8, "little")[:size])
        else:
            self._store(pair(body, 3), self._device.space.read(pair(body, 1) & ~3, size))

    def _copy(self, body: list[int]) -> None:
        """Copies a range, or fills it with a word."""
        source, size, target = bits(body[0], 29, 2), bits(body[5], 0, 26), pair(body, 3)
        is_plain = bits(body[0], 20, 2) in _DMA_MEMORY and not bits(body[5], 26, 4)
        if not is_plain or source not in (*_DMA_MEMORY, _DMA_WORD):
            raise BadCommand("DMA_DATA with registers, GDS or a fixed address is not supported")
        if source == _DMA_WORD:
            pattern = body[1].to_bytes(4, "little") * (min(size + 3, _PIECE) // 4)
            for done in range(0, size, _PIECE):
                self._device.space.write(target + done, pattern[: size - done])
        else:
            self._device.space.move(target, pair(body, 1), size)
        self._device.processor.wake()

    def _store(self, address: int, data: bytes) -> None:
        self._device.space.write(address & ~3, data)
        self._device.processor.wake()  # another queue may be waiting for it

    def _wait(self, body: list[int]) -> Wait | None:
        return _wait(body, 4, reference=body[3], mask=body[4])

    def _wait64(self, body: list[int]) -> Wait | None:
        return _wait(body, 8, reference=pair(body, 3), mask=pair(body, 5))


def _wait(body: list[int], size: int, reference: int, mask: int) -> Wait | None:
    """A wait on memory. Waits on registers are for cache flushes, and end at once."""
    function = bits(body[0], 0, 3)
    if function >= len(WAIT_FUNCTIONS):
        raise BadCommand(f"WAIT_REG_MEM has no comparison {function}")
    if not bits(body[0], 4, 2):
        return None
    return Wait(pair(body, 1) & ~3, size, mask, WAIT_FUNCTIONS[function], reference)


# By opcode: the name, the least words after the header, and what it does. Commands run one after
# another, so the flushes of EVENT_WRITE have nothing to do.
_COMMANDS: dict[int, tuple[str, int, Callable[[Interpreter, list[int]], Step | None] | None]] = {
    0x10: ("NOP", 0, None),
    0x15: ("DISPATCH_DIRECT", 4, Interpreter._dispatch),
    0x16: ("DISPATCH_INDIRECT", 3, Interpreter._dispatch_indirect),
    0x1E: ("ATOMIC_MEM", 8, Interpreter._atomic),
    _PRED_EXEC: ("PRED_EXEC", 1, None),
    0x37: ("WRITE_DATA", 4, Interpreter._write),
    0x3C: ("WAIT_REG_MEM", 6, Interpreter._wait),
    _INDIRECT_BUFFER: ("INDIRECT_BUFFER", 3, None),
    0x40: ("COPY_DATA", 5, Interpreter._copy_word),
    0x46: ("EVENT_WRITE", 1, None),
    0x49: ("RELEASE_MEM", 6, Interpreter._release),
    0x50: ("DMA_DATA", 6, Interpreter._copy),
    0x58: ("ACQUIRE_MEM", 6, Interpreter._acquire),
    0x76: ("SET_SH_REG", 2, Interpreter._set_registers),
    0x93: ("WAIT_REG_MEM64", 8, Interpreter._wait64),
}
