"""Rukh's one addition: a record, in a failed queue's context-save area, of why it stopped.

The area is memory that every dump includes, so the record is in stock ROCr's too. Its own header
points past this, so other readers pass over it.

    offset  field
    0       `RUKHFAIL`
    8       the version, 1; this and the next six are 32 bits each
    12      the length of the text, at most 16,384
    16      the wave's lanes; 0 if no wave failed, or on a PM4 queue
    20, 24  the numbers of VGPRs and AGPRs
    28, 32  MODE, and whether the registers are exact
    40      the pc, in 64 bits
    48      Rukh's message, in UTF-8

A wave follows as 192 scalar words (`s0` on, `vcc` at 106, `ttmp` at 108, `m0` at 124, `exec` at
126, `scc` at 162), each VGPR's lanes, and each AGPR's.
"""

import struct
from dataclasses import dataclass

OFFSET = 64  # in the area
MAGIC, VERSION = b"RUKHFAIL", 1
SCALAR_WORDS = 192
MAX_TEXT_BYTES = 1 << 14
# After the magic and version: the sizes of the text, the wave, its VGPRs and its AGPRs; its mode
# and whether its registers are exact; and its pc. The text, scalars and vectors follow.
HEADER = struct.Struct("<8sI6I4xQ")


@dataclass(frozen=True)
class Wave:
    """Registers are little-endian words, and those of the lanes go register by register."""

    pc: int
    wave_size: int
    mode: int
    scalars: bytes  # numbered as in `rukh.ir.locations`
    vectors: bytes
    accumulators: bytes
    is_exact: bool


@dataclass(frozen=True)
class Failure:
    text: str
    wave: Wave | None

    def __bytes__(self) -> bytes:
        text = self.text.encode()[:MAX_TEXT_BYTES]
        if (wave := self.wave) is None:
            return HEADER.pack(MAGIC, VERSION, len(text), 0, 0, 0, 0, 0, 0) + text
        counts = (len(bank) // (4 * wave.wave_size) for bank in (wave.vectors, wave.accumulators))
        fields = len(text), wave.wave_size, *counts, wave.mode, wave.is_exact, wave.pc
        header = HEADER.pack(MAGIC, VERSION, *fields)
        return header + text + wave.scalars + wave.vectors + wave.accumulators
