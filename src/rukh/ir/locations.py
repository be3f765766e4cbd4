"""The numbers by which operations name registers: scalar slots, then VGPRs, then AGPRs."""

from collections.abc import Iterator

# Scalar registers have one numbering on all generations, that of gfx10, with the two that older
# encodings keep among the SGPRs moved past the end. Each pair's high half follows its low half.
VCC = 106
TTMP0 = 108
M0 = 124
NULL = 125
EXEC = 126
FLAT_SCRATCH = 128
XNACK_MASK = 130

# These are not registers of the hardware.
ZERO = 160  # a pair that always reads zero
SCC = 162
SINK = 164  # where writes to `null` go
GWS_REQUEST = 184  # a pair that only the scheduler reads: a counter's number, and a count
# For a semaphore, what is to be done follows the counter's number.
GWS_ADDS, GWS_TAKES, GWS_RELEASES_ALL = 0 << 8, 1 << 8, 2 << 8
TRAP_REQUEST = GWS_REQUEST  # or a trap's number, an interrupt's data, or a handler's way back
TRAP_CAUSES = 186  # what a trap handler reads in TRAPSTS
HALTED = 187  # whether a trap handler has asked for the wave to stop

FIRST_VECTOR = 256
FIRST_ACCUMULATOR = 512

EXEC_SLOTS = 0b11 << EXEC  # as a set of locations, which has a bit for each


def members(bits: int) -> Iterator[int]:
    """The numbers of the set bits, lowest first."""
    while bits:
        yield (bits & -bits).bit_length() - 1
        bits &= bits - 1
