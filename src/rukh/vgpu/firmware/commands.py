"""What the SDMA and PM4 command sets have in common."""

import operator
from collections.abc import Callable, Sequence
from enum import IntFlag

from rukh.engine import AddressSpace
from rukh.vgpu._native import lib


class Relation(IntFlag):
    """How a word may compare with a reference."""

    LESS = lib.VGPU_IF_LESS
    EQUAL = lib.VGPU_IF_EQUAL
    GREATER = lib.VGPU_IF_GREATER


# What each value of a waiting command's `function` field accepts.
WAIT_FUNCTIONS = (
    Relation.LESS | Relation.EQUAL | Relation.GREATER,
    Relation.LESS,
    Relation.LESS | Relation.EQUAL,
    Relation.EQUAL,
    Relation.LESS | Relation.GREATER,
    Relation.EQUAL | Relation.GREATER,
    Relation.GREATER,
)


class BadCommand(Exception):
    """The ring holds something that its engine does not take."""


def bits(word: int, first: int, count: int) -> int:
    return word >> first & (1 << count) - 1


def pair(words: Sequence[int], index: int) -> int:
    return words[index] | words[index + 1] << 32


# The L2 cache's atomic operations, by the low bits of Linux's TC_OP_ATOMIC_*.
_OPERATION_BITS, _IS_WIDE = 0x1F, 0x20
_COMPARE_AND_SWAP, _SIGNED = 0x08, (0x11, 0x13)
_UPDATES: dict[int, Callable[[int, int], int]] = {
    0x07: lambda _, operand: operand,
    0x0F: operator.add,
    0x10: operator.sub,
    0x11: min,
    0x12: min,
    0x13: max,
    0x14: max,
    0x15: operator.and_,
    0x16: operator.or_,
    0x17: operator.xor,
    0x18: lambda old, limit: 0 if old >= limit else old + 1,
    0x19: lambda old, limit: limit if old == 0 or old > limit else old - 1,
}


def atomic(space: AddressSpace, operation: int, words: Sequence[int]) -> int:
    """Runs an integer TC_OP_ATOMIC_*, and gives what memory held. `words` has the address, the
    operand and the value to compare with, as pairs."""
    kind, size = operation & _OPERATION_BITS, 8 if operation & _IS_WIDE else 4
    modulus = 1 << 8 * size
    address, operand, compared = pair(words, 0), pair(words, 2) % modulus, pair(words, 4) % modulus
    if kind == _COMPARE_AND_SWAP:
        return space.exchange(address, size, compared, operand)
    if kind not in _UPDATES:
        raise BadCommand(f"the atomic operation {operation} is not supported")
    bias = modulus // 2 if kind in _SIGNED else 0  # which puts signed numbers in unsigned order
    old = int.from_bytes(space.read(address, size), "little")
    while True:
        new = (_UPDATES[kind](old ^ bias, operand ^ bias) ^ bias) % modulus
        if (found := space.exchange(address, size, old, new)) == old:
            return old
        old = found
