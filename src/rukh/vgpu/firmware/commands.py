"""What the SDMA and PM4 command sets have in common."""

from collections.abc import Sequence
from enum import IntFlag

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
