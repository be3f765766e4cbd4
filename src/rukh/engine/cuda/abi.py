"""What translated code and the host share: a launch's parameters, the map, and the mailbox."""

from ctypes import Structure, c_uint8, c_uint32, c_uint64, sizeof
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from rukh.analysis import hints
from rukh.ir.block import Space

WARP = 32
PIECE_BYTES = 16  # the most that one lane moves at a time
MAX_TLB_ENTRIES = 64  # with the arguments, these stay within the 4 KiB that every card can pass
CONTROL_BYTES = 8  # on the card: a word that tells waves to stop, and the mailbox's lock


class Parameters(Structure):
    """After these come a copy of the kernel's arguments, and then each `TlbEntry`."""

    _fields_ = (
        ("kernarg", c_uint64),
        ("packet", c_uint64),
        ("queue", c_uint64),
        ("entry", c_uint64),
        ("scratch", c_uint64),
        ("card_scratch", c_uint64),
        ("control", c_uint64),
        ("mailbox", c_uint64),
        ("map", c_uint64),
        ("mappings", c_uint32),
        ("lds_bytes", c_uint32),
        ("scratch_wave_bytes", c_uint32),
        ("scratch_lane_bytes", c_uint32),
        ("first_group", c_uint32 * 3),
        ("items", c_uint32),  # in each workgroup
        ("shape", c_uint32 * 2),
        ("reciprocals", c_uint32 * 2),  # of `shape`, rounded up to RECIPROCAL_BITS
        ("user_scalars", c_uint32 * 32),
        ("doorbell", c_uint32),
    )


@cache
def offsets(layout: type[Structure]) -> dict[str, int]:
    return {name: getattr(layout, name).offset for name, *_ in layout._fields_}


ARGUMENTS = sizeof(Parameters)
RECIPROCAL_BITS = 20  # enough to divide any of 1024 work-items' numbers exactly


def offset_of(field: str) -> int:
    return offsets(Parameters)[field]


class TlbEntry(Structure):
    """A mapping, and where the card finds it. The map is a sorted array of these."""

    _fields_ = (
        ("start", c_uint64),
        ("size", c_uint64),
        ("pointer", c_uint64),
        ("requests", c_uint64),  # a bit for each `Request` that needs no help from the host
    )


class Request(IntEnum):
    LOAD = 0
    STORE = 1
    LOCATE = 2  # gives the pointer on which the card can do an atomic, or null if the host must
    # Only the host can answer the rest.
    EXCHANGE = 3  # compares and swaps: the data is the expected value, then the new one
    INTERRUPT = 4
    TRAP = 5
    ILLEGAL = 6
    JUMP = 7  # to an address for which there is no code


class Speculation(NamedTuple):
    """Which mapping some accesses probably reach: that of the first of these that is a pointer."""

    roots: tuple[int, ...]  # offsets in the parameters
    request: Request


class Kind(NamedTuple):
    request: Request
    space: Space = Space.GLOBAL
    half: int = 0
    size: int = 0

    def pack(self) -> int:
        return self.request | self.space << 4 | self.half << 6 | self.size << 8

    @classmethod
    def unpack(cls, word: int) -> "Kind":
        return cls(Request(word & 15), Space(word >> 4 & 3), word >> 6 & 1, word >> 8)


class Frame(Structure):
    """The arguments of `serve`. Each thread has one for each half, in its local memory."""

    _fields_ = (
        ("data", c_uint32 * 4),  # and its results
        ("parameters", c_uint64),
        ("kind", c_uint32),
        ("site", c_uint32),
        ("address", c_uint64),
        ("length", c_uint32),
        ("done", c_uint32),  # these two are its own
        ("pointer", c_uint64),
        ("unused", c_uint64),  # so that the next is aligned to 16 bytes too
    )


class State(IntEnum):
    IDLE = 0
    ASKED = 1
    ANSWERED = 2
    REFUSED = 3


class Slot(Structure):
    _fields_ = (
        ("address", c_uint64),
        ("length", c_uint32),  # zero if this thread asks for nothing
        ("unused", c_uint32),
        ("data", c_uint8 * PIECE_BYTES),
    )


class Mailbox(Structure):
    """In the host's memory. One wave at a time asks there for what the card cannot do."""

    _fields_ = (
        ("state", c_uint32),
        ("kind", c_uint32),
        ("site", c_uint32),  # the instruction's signed distance from the kernel's entry
        ("wave", c_uint32),
        ("group", c_uint32 * 4),
        ("slots", Slot * WARP),
    )


def offset_of_root(root: int) -> int:
    """Where the parameters have a root of `rukh.analysis.hints`."""
    if root == hints.ENTRY:
        return offset_of("entry")
    return root - hints.ARGUMENTS + ARGUMENTS if root >= hints.ARGUMENTS else root
