"""Sizes of memory, as users write them."""

import re
from fractions import Fraction

from rukh.errors import RukhError
from rukh.kfd.abi import PAGE_BYTES
from rukh.text import quoted

_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*(?:([kmgt])(?:i?b)?|b)?", re.IGNORECASE)
_LEAST, _MOST = 1 << 20, 1 << 46


def parse_size(size: object, what: str) -> int:
    """Whole pages. Every unit is a power of 1024, as a card's "16 GB" is."""
    if isinstance(size, str) and (match := _SIZE.fullmatch(size.strip())):
        size = int(Fraction(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower()))
    if not isinstance(size, int):
        raise RukhError(f"{what} is {quoted(size)}; give a size such as '512MiB' or '4GiB'")
    if not _LEAST <= size <= _MOST:
        raise RukhError(f"{what} must be from 1 MiB to 64 TiB; give a unit, as in '4GiB'")
    return size - size % PAGE_BYTES
