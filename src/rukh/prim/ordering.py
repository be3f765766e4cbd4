"""One thread's share of searching, merging and sorting."""

from typing import Any

from rukh import lang
from rukh.lang import device, i32, select, unroll
from rukh.prim.items import Function, Items, advanced, holds, less, map_leaves, read


@device
def first_where(test: Function, low: Any, high: Any) -> Any:
    """Bisects, for a test that is false and then true. `high` if it is never true."""
    low, high = i32(low), i32(high)
    while low < high:
        middle = (low + high) >> 1
        low, high = select(test(middle), (low, middle), (middle + 1, high))
    return low


@device
def lower_bound(source: Any, length: Any, compare: Function, item: Any) -> Any:
    return first_where(lambda i: ~holds(compare, read(source, i), item), 0, length)


@device
def upper_bound(source: Any, length: Any, compare: Function, item: Any) -> Any:
    return first_where(lambda i: holds(compare, item, read(source, i)), 0, length)


@device
def interval_of(edges: Any, count: Any, item: Any) -> Any:
    return upper_bound(edges, count, less, item) - 1


@device
def _head(columns: Any, exists: Any) -> Any:
    return read(columns, 0) if exists else map_leaves(lambda column: column.dtype(0), columns)


@device
def merged(
    a: Any, a_length: Any, b: Any, b_length: Any, start: Any, count: int, compare: Function
) -> Items:
    """Items of the stable merge of two sorted runs, from `start`, found by the merge path."""
    i = first_where(
        lambda i: holds(compare, read(b, start - 1 - i), read(a, i)),
        max(start - b_length, 0),
        min(start, a_length),
    )
    j = start - i
    x, y = _head(advanced(a, i), i < a_length), _head(advanced(b, j), j < b_length)
    result: Items = ()
    for _ in unroll(count):
        from_b = (j < b_length) & ((i >= a_length) | holds(compare, y, x))
        result += (select(from_b, y, x),)
        i, j = select(from_b, (i, j + 1), (i + 1, j))
        following = _head(
            select(from_b, advanced(b, j), advanced(a, i)),
            select(from_b, j < b_length, i < a_length),
        )
        x, y = select(from_b, (x, following), (following, y))
    return result


@device
def merged_runs(
    columns: Any, length: Any, run: Any, start: Any, count: int, compare: Function
) -> Items:
    """The same, where columns hold sorted runs of one length that are merged in pairs."""
    begin = i32(lang.u32(start) // lang.u32(2 * run)) * 2 * run
    middle = min(begin + run, length)
    a, b = advanced(columns, begin), advanced(columns, middle)
    return merged(a, middle - begin, b, min(run, length - middle), start - begin, count, compare)


@device
def sorted_items(items: Items, valid: Any, compare: Function) -> Items:
    """Odd-even transposition, which is stable. Items from `valid` on stay where they are."""
    for phase in unroll(len(items)):
        for k in unroll(phase % 2, len(items) - 1, 2):
            a, b = items[k : k + 2]
            pair = select(holds(compare, b, a) & (k + 1 < valid), (b, a), (a, b))
            items = (*items[:k], *pair, *items[k + 2 :])
    return items


@device
def radix_bits(key: Any, descending: Any) -> Any:
    """An unsigned integer that is ordered as `less` orders the key."""
    word = lang.integer_type(8 * key.itemsize)
    sign = 1 << word.bits - 1
    if key.is_float:
        raw = lang.bitcast(key, word)
        bits = select(key == 0, sign, select(raw >= sign, ~raw, raw | sign))
        if key.dtype in (lang.f8e4m3fnuz, lang.f8e5m2fnuz):
            # Their greatest number has the top place, which NaN needs, and -0's place is free.
            bits -= word(bits >= sign)
        bits = select(key != key, word.max, bits)
    else:
        bits = word(key) ^ (sign if key.signed else 0)
    return bits ^ select(descending, word(word.max), word(0))
