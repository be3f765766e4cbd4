"""Loads that transpose small matrices across lanes, for the matrix instructions.

The layouts are those of AMD's rocjitsu emulator. Its layouts for 4 and 6 bits have not been checked
on hardware, so those two instructions are left out.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import or_

from rukh.isa import addressing
from rukh.isa.catalog import general
from rukh.isa.dpp import ROW, pull, shuffle
from rukh.isa.operands import Operands
from rukh.isa.values import U32, lane_id, select


def _transpose(i: Operands, words: list[U32], bits: int, fetch: Callable[[U32, int], U32]) -> None:
    """Of the elements that `fetch(word, n)` brings, a lane keeps its own as its `n`th."""
    i.refuse_if((i.exec != 0) & (i.exec != -1))  # which the manuals forbid
    per_word = 32 // bits
    start = (lane_id() & (len(words) * per_word - 1)) * bits

    def element(n: int) -> U32:
        chosen = fetch(words[0], n)
        for number, word in enumerate(words[1:], 1):
            chosen = select(start >> 5 == number, fetch(word, n), chosen)
        return chosen.field(start, bits) << bits * n

    firsts = range(0, i.widths["dst"] * per_word, per_word)
    i.set_lanes("dst", *(reduce(or_, map(element, range(n, n + per_word))) for n in firsts))


@general("ds_read_b64_tr_b16", "ds_read_b64_tr_b8")
def load_columns_from_lds(i: Operands) -> None:
    """Each 16 lanes read the rows of a matrix 16 elements wide, and each gets a column."""
    bits = 16 if i.name.endswith("16") else 8
    count = 64 // bits

    def fetch(word: U32, n: int) -> U32:
        return shuffle(word, [(n * ROW + lane) // count for lane in range(ROW)])

    _transpose(i, addressing.load(i, addressing.places(i, 8), 8), bits, fetch)


@general("global_load_tr_b128", "global_load_tr_b64")
def load_columns(i: Operands) -> None:
    """Each 8 of the first 32 lanes read a square matrix. A wave64's halves share each column."""
    size, lane = 16 if i.name.endswith("128") else 8, lane_id()
    (place,) = addressing.places(i, size)
    if i.trace.wave_size == 64:
        place = replace(place, mask=(i.trace.active & (lane < 32)).node)

    def fetch(word: U32, n: int) -> U32:
        if i.trace.wave_size == 64:
            return pull(word, (lane & 24) + (lane >> 5 << 2) + n, 64)
        return shuffle(word, [(each & 8) + n for each in range(ROW)])

    _transpose(i, addressing.load(i, [place], size), size, fetch)
