"""Device functions that all threads of a workgroup call together.

The workgroup has one dimension and a declared size, which is a whole number of waves. `items` is
a tuple of each thread's items, in the blocked arrangement unless another is named. Each function
has its own LDS and ends with a barrier, so it can be called in a loop.
"""

from typing import Any, NamedTuple

from rukh import lang
from rukh.lang import barrier, device, i32, lane_id, select, thread_id, unroll, wave_size
from rukh.prim import warp
from rukh.prim.items import (
    Function,
    Items,
    add,
    combine,
    equal,
    holds,
    less,
    read,
    shared_like,
    subtract,
    typed_like,
    write,
)
from rukh.prim.layout import Layout, dealt
from rukh.prim.ordering import first_where, merged_runs, radix_bits, sorted_items

__all__ = [
    "adjacent_difference",
    "broadcast",
    "discontinuity",
    "exchange",
    "exclusive_scan",
    "histogram",
    "inclusive_scan",
    "load",
    "radix_rank",
    "radix_sort",
    "reduce",
    "run_length_decode",
    "scatter",
    "shuffle",
    "sort",
    "store",
]

RADIX_BITS = 8


@device
def _threads() -> Any:
    size = lang.group_size()
    assert not lang.is_runtime(size), "block primitives need @rukh.kernel(group_size=...)"
    assert size % wave_size() == 0, f"{size} threads are not a whole number of waves"
    assert lang.group_size(1) * lang.group_size(2) == 1, "the workgroup must have one dimension"
    return size


@device
def _waves() -> Any:
    return _threads() // wave_size()


@device
def wave_id() -> Any:
    return lang.first_lane(thread_id()) // wave_size()


@device
def layout(count: int, arrangement: str = "blocked") -> Layout:
    return dealt(arrangement, count, thread_id(), _threads(), wave_size())


@device
def load(
    source: Any,
    count: int,
    start: Any = 0,
    valid: Any = None,
    default: Any = None,
    arrangement: str = "blocked",
) -> Items:
    """Items past the `valid` ones, of which there is at least one, are `default` or the last."""
    return layout(count, arrangement).load(source, start, valid, default)


@device
def store(
    sink: Any, items: Items, start: Any = 0, valid: Any = None, arrangement: str = "blocked"
) -> None:
    layout(len(items), arrangement).store(sink, items, start, valid)


@device
def scatter(items: Items, ranks: Items, arrangement: str = "blocked") -> Items:
    """Moves each item to its rank in the tile. The ranks are a permutation."""
    tile = shared_like(items[0], _threads() * len(items))
    for rank, item in zip(ranks, items, strict=True):
        write(tile, rank, item)
    barrier()
    moved = load(tile, len(items), arrangement=arrangement)
    barrier()
    return moved


@device
def exchange(items: Items, before: str, after: str) -> Items:
    """From one arrangement to another."""
    return scatter(items, layout(len(items), before).places(), after)


@device
def shuffle(item: Any, thread: Any) -> Any:
    """The item of the thread that each one names."""
    everyones = shared_like(item, _threads())
    write(everyones, thread_id(), item)
    barrier()
    item = read(everyones, thread)
    barrier()
    return item


@device
def broadcast(item: Any, thread: Any = 0) -> Any:
    """The item of one thread, which all name."""
    slot = shared_like(item, 1)
    if thread_id() == thread:
        write(slot, 0, item)
    barrier()
    item = read(slot, 0)
    barrier()
    return item


@device
def _predecessors(items: Items) -> Items:
    return (shuffle(items[-1], max(thread_id() - 1, 0)), *items[:-1])


@device
def adjacent_difference(items: Items, op: Function = subtract) -> Items:
    """`op(item, the one before)`. The tile's first item is kept."""
    changes = [combine(op, *pair) for pair in zip(items, _predecessors(items), strict=True)]
    return (select(thread_id() == 0, items[0], changes[0]), *changes[1:])


@device
def discontinuity(items: Items, same: Function = equal) -> Items:
    """Whether each item begins a run."""
    heads = [~holds(same, *pair) for pair in zip(_predecessors(items), items, strict=True)]
    return (heads[0] | (thread_id() == 0), *heads[1:])


@device
def _running(items: Items, op: Function) -> Items:
    totals = items[:1]
    for item in items[1:]:
        totals += (combine(op, totals[-1], item),)
    return totals


@device
def _fold(items: Items, op: Function, valid: Any) -> Any:
    total = items[0]
    for k, item in enumerate(items[1:], 1):
        total = select(k < valid, combine(op, total, item), total)
    return total


@device
def _of_each_wave(item: Any, lane: Any) -> Items:
    slots = shared_like(item, _waves())
    if lane_id() == lane:
        write(slots, thread_id() // wave_size(), item)
    barrier()
    items = tuple(read(slots, wave) for wave in unroll(_waves()))
    barrier()
    return items


@device
def reduce(items: Items, op: Function = add, valid: Any = None) -> Any:
    """Of the tile's first `valid` items, in order. Every thread gets the result."""
    count, lanes = len(items), wave_size()
    if valid is None or valid >= _threads() * count:
        totals = _of_each_wave(warp.inclusive_scan(_fold(items, op, count), op), lanes - 1)
        return _fold(totals, op, _waves())
    last = lang.u32(valid - 1) // count
    through = warp.inclusive_scan(_fold(items, op, valid - thread_id() * count), op)
    # The difference wraps in waves past the last valid thread, whose totals go unused.
    totals = _of_each_wave(through, min(last - lang.u32(thread_id() & -lanes), lanes - 1))
    return _fold(totals, op, last // lanes + 1)


class Scanned(NamedTuple):
    before: Items  # the first of all means nothing, unless something precedes the tile
    through: Items
    total: Any  # of the tile alone


@device
def scan(items: Items, op: Function, carry: Function) -> Scanned:
    """`carry(total)` gives whether anything precedes the tile, and the total of what does."""

    def prefixed(exists: Any, prefix: Any, follows: Any, rest: Any) -> Any:
        return select(exists, select(follows, combine(op, prefix, rest), prefix), rest)

    in_wave = warp.inclusive_scan(_fold(items, op, len(items)), op)
    totals = _running(_of_each_wave(in_wave, wave_size() - 1), op)
    wave, earlier_waves = wave_id(), totals[0]
    for k, total in enumerate(totals[1:-1], 1):
        earlier_waves = select(wave > k, total, earlier_waves)
    before = prefixed(wave > 0, earlier_waves, lane_id() > 0, lang.shuffle_up(in_wave, 1))
    preceded, earlier_tiles = carry(totals[-1])
    before = prefixed(preceded, earlier_tiles, thread_id() > 0, before)
    first = select(preceded | (thread_id() > 0), combine(op, before, items[0]), items[0])
    through = _running((first, *items[1:]), op)
    return Scanned((before, *through[:-1]), through, totals[-1])


@device
def starting_from(initial: Any) -> Function:
    """The `carry` of a tile that is scanned alone."""
    return lambda total: (False, total) if initial is None else (True, typed_like(total, initial))


@device
def inclusive_scan(items: Items, op: Function = add, initial: Any = None) -> Items:
    return scan(items, op, starting_from(initial)).through


@device
def exclusive_scan(items: Items, op: Function = add, initial: Any = 0) -> Items:
    return scan(items, op, starting_from(initial)).before


@device
def clear(counts: Any, length: Any) -> None:
    for index in range(thread_id(), length, _threads()):
        counts[index] = 0
    barrier()


@device
def histogram(items: Items, counts: Any) -> None:
    """Fills an array in LDS with how often each of its indices occurs. Other items are ignored."""
    barrier()
    clear(counts, len(counts))
    for item in items:
        if 0 <= item < len(counts):
            lang.atomic_add(counts + item, 1, scope="group")
    barrier()


@device
def run_length_decode(
    items: Items, lengths: Items, count: int, start: Any = 0
) -> tuple[Items, Any]:
    """With each item repeated its length, `count` items a thread from `start`, and the total."""
    runs = _threads() * len(items)
    ends = scan(tuple(i32(length) for length in lengths), add, starting_from(None))
    values, limits = shared_like(items[0], runs), lang.shared(i32, runs)
    store((values, limits), tuple(zip(items, ends.through, strict=True)))
    barrier()
    decoded = load(
        lambda place: read(values, first_where(lambda run: place < limits[run], 0, runs - 1)),
        count,
        start,
    )
    barrier()
    return decoded, ends.total


@device
def sort(items: Items, compare: Function = less, valid: Any = None) -> Items:
    """A stable merge sort of the tile's first `valid` items."""
    count = len(items)
    length = _threads() * count if valid is None else i32(min(valid, _threads() * count))
    start, tile = thread_id() * count, shared_like(items[0], _threads() * count)
    items, run = sorted_items(items, length - start, compare), count
    while run < length:
        store(tile, items)
        barrier()
        if start < length:
            items = merged_runs(tile, length, run, start, count, compare)
        barrier()
        run *= 2
    return items


class Ranked(NamedTuple):
    ranks: Items
    counts: Items  # of the digits that this thread looks after, and the first rank of each
    starts: Items


@device
def own_digits(bits: int) -> Items:
    """Digits are dealt to threads in order. The last threads may get some that do not exist."""
    return layout(-(-(1 << bits) // _threads())).places()


@device
def rank_digits(digits: Items, bits: int) -> Ranked:
    """Each wave counts its digits in turn, and a scan over digits and waves does the rest."""
    assert 1 <= bits <= RADIX_BITS, f"a digit has 1 to {RADIX_BITS} bits, not {bits}"
    radix, waves = 1 << bits, unroll(_waves())
    seen = lang.shared(i32, (_waves(), radix))
    own = seen[wave_id()]
    for first in unroll(0, radix, wave_size()):
        own[(first + lane_id()) % radix] = 0
    in_wave: Items = ()
    for digit in digits:
        peers = warp.match(digit, bits)
        lang.wave_barrier()
        earlier = own[digit]
        lang.wave_barrier()
        own[digit] = earlier + lang.popcount(peers)
        in_wave += (earlier + lang.count_below(peers),)
    barrier()
    by_wave = [
        [seen[wave, digit] for wave in waves] if digit < radix else [0 for _ in waves]
        for digit in own_digits(bits)
    ]
    counts = tuple(sum(column) for column in by_wave)
    starts = exclusive_scan(counts)
    for digit, column, start in zip(own_digits(bits), by_wave, starts, strict=True):
        if digit < radix:
            for wave in waves:
                seen[wave, digit] = start + sum(column[:wave])
    barrier()
    ranks = tuple(own[digit] + rank for digit, rank in zip(digits, in_wave, strict=True))
    barrier()
    return Ranked(ranks, counts, starts)


@device
def radix_rank(digits: Items, bits: int = RADIX_BITS) -> Items:
    """Where a stable sort would put each digit. They are in the warp-striped arrangement."""
    return rank_digits(tuple(i32(digit) & (1 << bits) - 1 for digit in digits), bits).ranks


@device
def radix_sort(items: Items, descending: Any = False) -> Items:
    """A stable sort of numbers, or of tuples by the number that each begins with."""

    def bits_of(item: Any) -> Any:
        return radix_bits(item[0] if isinstance(item, tuple) else item, descending)

    count = len(items)
    tile = shared_like(items[0], _threads() * count)
    store(tile, items)
    barrier()
    for shift in range(0, bits_of(items[0]).bits, RADIX_BITS):
        items = load(tile, count, arrangement="warp_striped")
        ranks = radix_rank(tuple(bits_of(item) >> shift for item in items))
        for rank, item in zip(ranks, items, strict=True):
            write(tile, rank, item)
        barrier()
    items = load(tile, count)
    barrier()
    return items
