"""What translated code and the host share. C's structures are in `native/layouts.h`."""

from ctypes import Structure, c_uint32, c_uint64, sizeof
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from rukh.analysis import hints
from rukh.engine.cuda._native import ffi, lib
from rukh.ir.block import Space

WARP: int = lib.RUKH_WARP
PIECE_BYTES: int = lib.RUKH_PIECE_BYTES  # the most that one lane moves at a time
MAX_TLB_ENTRIES: int = lib.RUKH_MAX_SPECULATIONS
ARGUMENTS: int = ffi.sizeof("rukh_parameters")  # where the parameters have their copy
ENTRY_BYTES: int = ffi.sizeof("rukh_entry")
RECIPROCAL_BITS = 20  # enough to divide any of 1024 work-items' numbers exactly


@cache
def offsets(structure: str) -> dict[str, int]:
    """Those of a C structure's fields."""
    return {name: field.offset for name, field in ffi.typeof(structure).fields}


def offset_of(field: str) -> int:
    return offsets("rukh_parameters")[field]


class Request(IntEnum):
    """What a wave wants done. An entry's `requests` has a bit for each of the first three."""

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
        ("frames", c_uint32),  # the address of the first
        ("unused", c_uint32),  # so that the next is aligned to 16 bytes too
    )


FRAME_OFFSETS = {name: getattr(Frame, name).offset for name, *_ in Frame._fields_}


def local_scratch(half: int, lane_bytes: int) -> int:
    """Where a half's scratch is in local memory, after the frames. Two spare pieces follow each."""
    return 2 * sizeof(Frame) + half * (lane_bytes + 2 * PIECE_BYTES)


def offset_of_root(root: int) -> int:
    """Where the parameters have a root of `rukh.analysis.hints`."""
    if root == hints.ENTRY:
        return offset_of("entry")
    return root - hints.ARGUMENTS + ARGUMENTS if root >= hints.ARGUMENTS else root
