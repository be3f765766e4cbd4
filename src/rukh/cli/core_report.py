"""Puts a core dump into words."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress

from rukh.errors import RukhError
from rukh.ir.locations import EXEC, M0, SCC, TTMP0, VCC
from rukh.isa.decode import Undecodable, decode
from rukh.isa.disasm import disassemble
from rukh.kfd import abi, debug
from rukh.kfd.core import layout
from rukh.kfd.core.failure import Wave
from rukh.kfd.core.reader import Core, NotDumped
from rukh.targets import BY_GFX_VERSION, Target
from rukh.text import printable

_QUEUE_TYPES = {
    abi.KFD_IOC_QUEUE_TYPE_COMPUTE: "PM4",
    abi.KFD_IOC_QUEUE_TYPE_SDMA: "SDMA",
    abi.KFD_IOC_QUEUE_TYPE_COMPUTE_AQL: "AQL",
    abi.KFD_IOC_QUEUE_TYPE_SDMA_XGMI: "SDMA over XGMI",
}
_LONGEST_INSTRUCTION = 20
_WORDS_PER_LINE, _BYTES_PER_LINE = 8, 16


def summary(core: Core, chosen: int | None) -> Iterator[str]:
    state = core.state
    failures = [(queue, core.failure_of(queue)) for queue in state.queues]
    waves = [
        (queue, found.wave)
        for queue, found in failures
        if found and found.wave and chosen in (None, queue.queue_id)
    ]
    if chosen is not None and not waves:
        raise RukhError(f"it has no failed wave of a queue {chosen}")

    size = sum(segment.size for segment in core.segments)
    yield "KFD {}.{}".format(*state.version) + f"; {len(core.segments)} ranges, {size:,} bytes"
    if core.omitted:
        yield f"`ulimit -c` left out {core.omitted} more"
    targets = {agent.gpu_id: BY_GFX_VERSION.get(agent.gfx_target_version) for agent in state.agents}
    for agent in state.agents:
        target = BY_GFX_VERSION.get(agent.gfx_target_version)
        yield (
            f"agent {agent.gpu_id}: {target.name if target else agent.gfx_target_version}, "
            f"device {agent.vendor_id:04x}:{agent.device_id:04x}, {agent.simd_count} SIMDs, "
            f"firmware {agent.fw_version}"
        )
    for queue, found in failures:
        yield _queue(core, queue)
        for line in found.text.split("\n") if found else ():
            yield f"  {printable(line)}"
    if waves:
        queue, wave = waves[0]
        yield f"\nThe failed wave of queue {queue.queue_id}"
        yield from _wave(core, wave, targets.get(queue.gpu_id))


def _queue(core: Core, queue: abi.kfd_queue_snapshot_entry) -> str:
    kind = _QUEUE_TYPES.get(queue.queue_type, f"type {queue.queue_type}")
    text = (
        f"queue {queue.queue_id}: {kind} on agent {queue.gpu_id}, "
        f"{queue.ring_size:,}-byte ring at {queue.ring_base_address:#x}"
    )
    with suppress(NotDumped):
        places = queue.read_pointer_address, queue.write_pointer_address
        read, written = (int.from_bytes(core.read(place, 8), "little") for place in places)
        text += f", read index {read}, write index {written}"
    raised = [str(each.name) for each in debug.Exceptions if queue.exception_status & each]
    return "; ".join([text, *(name.lower().replace("_", " ") for name in raised)])


def _wave(core: Core, wave: Wave, target: Target | None) -> Iterator[str]:
    scalars, row = _words(wave.scalars), 4 * wave.wave_size

    def mask(first: int) -> str:
        return "0x" + "".join(f"{w:08x}" for w in scalars[first:][: wave.wave_size // 32][::-1])

    if not wave.is_exact:
        yield "Compiled code ran, so some registers may be stale. With RUKH_TIER=1 none is."
    yield f"pc     {wave.pc:#x}: {_instruction(core, wave, target)}"
    yield f"exec   {mask(EXEC)}"
    yield f"vcc    {mask(VCC)}"
    yield f"m0     0x{scalars[M0]:08x}"
    yield f"scc    {int(bool(scalars[SCC]))}"
    yield f"mode   0x{wave.mode:08x}"
    for name, words in (("s", scalars[:VCC]), ("ttmp", scalars[TTMP0:M0])):
        for first in range(0, len(words), _WORDS_PER_LINE):
            yield f"{name + str(first):<7}{_row(words, first)}"
    for letter, bank in (("v", wave.vectors), ("a", wave.accumulators)):
        for number in range(len(bank) // row):
            lanes, name = _words(bank[number * row : (number + 1) * row]), f"{letter}{number}"
            if len(set(lanes)) == 1:
                yield f"{name:<7}{lanes[0]:08x} in every lane"
                continue
            for first in range(0, len(lanes), _WORDS_PER_LINE):
                yield f"{'' if first else name:<7}{_row(lanes, first)}  from lane {first}"


def _words(data: bytes) -> Sequence[int]:
    return struct.unpack(f"<{len(data) // 4}I", data)


def _row(words: Sequence[int], first: int) -> str:
    return " ".join(f"{word:08x}" for word in words[first : first + _WORDS_PER_LINE])


def _instruction(core: Core, wave: Wave, target: Target | None) -> str:
    code = b""
    with suppress(NotDumped):
        while len(code) < _LONGEST_INSTRUCTION:
            code += core.read(wave.pc + len(code), 4)
    if not code:
        return "its code is not in the dump"
    if target and wave.wave_size in (target.wave_size, 64):
        with suppress(Undecodable):
            return disassemble(target, decode(target, code, 0, wave.wave_size))
    return f".long 0x{_words(code)[0]:08x}"


def memory(core: Core) -> Iterator[str]:
    for address, size, flags, _ in core.segments:
        access = "r" + "-w"[bool(flags & layout.WRITABLE)] + "-x"[bool(flags & layout.EXECUTABLE)]
        yield f"{address:#014x} {access} {size:>12}"


def hexadecimal(core: Core, address: int, size: int) -> Iterator[str]:
    for chunk in core.chunks(address, size):
        for at in range(0, len(chunk), _BYTES_PER_LINE):
            yield f"{address + at:#014x}  {chunk[at : at + _BYTES_PER_LINE].hex(' ')}"
        address += len(chunk)
