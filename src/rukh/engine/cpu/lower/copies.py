"""Finds words that a block loads into scalar registers and makes no other use of.

A kernel begins by loading dozens of its arguments. Those that only later blocks need are best
copied at the end, several at once, and not held in the host's registers until then.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from rukh.analysis.stages import effect_of, in_order
from rukh.ir.block import Access, IrBlock
from rukh.ir.ops import Node, Op


class Run(NamedTuple):
    """Consecutive words of a load, for consecutive registers."""

    load: Access
    first_word: int
    location: int
    words: int


def copied_runs(
    ir: IrBlock, writes: dict[Node, Node], others: Sequence[Node]
) -> tuple[list[Run], dict[Node, Node]]:
    """The runs among the scalar writes, and the writes that are left. `others` are the rest of what
    the block computes."""
    if not all(access.is_load for access in ir.accesses):  # the words might change meanwhile
        return [], writes
    loaded = {
        location.constant: value
        for location, value in writes.items()
        if location.constant is not None and value.op is Op.RESULT
    }
    roots = [value for location, value in writes.items() if location.constant not in loaded]
    roots += [*others, *(node for effect in ir.effects for node in effect.inputs)]
    used, runs, copied = set(in_order(roots, set())), list[Run](), set[int]()
    used.update(value for value, count in Counter(loaded.values()).items() if count > 1)
    for location, value in sorted(loaded.items()):
        load, word = effect_of(value)
        if value in used or not isinstance(load, Access):
            continue
        if not load.is_speculative or load.size < 4:
            continue
        copied.add(location)
        last = runs[-1] if runs else None
        if last and (load, word - last.words, location - last.words) == last[:3]:
            runs[-1] = last._replace(words=last.words + 1)
        else:
            runs.append(Run(load, word, location, 1))
    return runs, {at: value for at, value in writes.items() if at.constant not in copied}
