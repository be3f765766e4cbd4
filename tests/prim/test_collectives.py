"""The warp and block levels, called from kernels as a user would."""

import numpy as np
import pytest

import rukh
from rukh import lang
from rukh.prim import block, warp
from rukh.targets import TARGETS
from tests.prim.samples import (
    SMALL,
    TILE,
    any_bits,
    assert_same,
    composed,
    integers,
    maps,
    stable_order,
    then,
)

THREADS, ITEMS = SMALL.block_size, SMALL.items_per_thread


@rukh.kernel(group_size=THREADS)
def each_thread(function, out, count: lang.Const[int], *args):
    for k, number in enumerate(function(*args)):
        out[lang.thread_id() * count + k] = number


def run(gpu, function, count, *args):
    """A row for each thread, of the numbers that the function gives it."""
    out = gpu.empty((THREADS, count), np.int64)
    args = [gpu.to_device(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    each_thread.launch(1, THREADS, (function, out, count, *args))
    return out.numpy()


def by_tens(a, b):
    return a // 10 < b // 10


@pytest.mark.parametrize("width", [None, 1, 8, 32])
def test_warp_scans_and_sorts(gpu, rng, width):
    def function(a, b, x):
        own, key = (a[lang.thread_id()], b[lang.thread_id()]), x[lang.thread_id()]
        return (
            warp.inclusive_scan(own, then, width)[1],
            warp.exclusive_scan(own, then, (3, 4), width)[1],
            warp.reduce(own, then, width)[1],
            warp.sort(key, width=width),
            warp.sort_stable(key, by_tens, width),
        )

    (a, b), x = maps(rng, THREADS), integers(rng, THREADS)
    lanes, found = width or TARGETS[gpu.target].wave_size, run(gpu, function, 5, a, b, x)
    for section in np.arange(THREADS).reshape(-1, lanes):
        through, keys = composed(a[section], b[section])[1, 1:], x[section]
        before = composed(a[section], b[section], (3, 4))[1, :-1]
        expected = (
            through,
            before,
            [through[-1]] * lanes,
            np.sort(keys),
            keys[stable_order(keys // 10)],
        )
        np.testing.assert_array_equal(found[section].T, expected)


def test_warp_match(gpu, rng):
    x, lanes = integers(rng, THREADS), TARGETS[gpu.target].wave_size
    found = run(gpu, lambda x: [warp.match(x[lang.thread_id()], 3)], 1, x)[:, 0].view(np.uint64)
    waves = x.reshape(-1, lanes, 1) % 8
    peers = (waves == waves.transpose(0, 2, 1)).astype(np.uint64) << np.arange(lanes, dtype="u8")
    assert_same(found, peers.sum(axis=2).ravel())


def test_warp_load_exchange_and_store(gpu, rng):
    def function(x, copied, valid):
        start = lang.thread_id() // 16 * 16 * ITEMS
        items = warp.load(x, ITEMS, start, valid, -1, width=16)
        striped = warp.exchange(items, "blocked", "striped", 16)
        warp.store(copied, striped, start, valid, "striped", 16)
        return striped

    x = integers(rng, TILE).reshape(-1, 16 * ITEMS)
    for valid in 1, 20, 16 * ITEMS:
        copied, inside = gpu.zeros(x.shape, x.dtype), np.arange(16 * ITEMS) < valid
        found = run(gpu, function, ITEMS, x, copied, valid).reshape(-1, 16, ITEMS)
        np.testing.assert_array_equal(
            found.swapaxes(1, 2).reshape(x.shape), np.where(inside, x, -1)
        )
        assert_same(copied, x * inside)


def test_block_load_exchange_and_store(gpu, rng):
    def function(x, copied, valid):
        items = block.load(x, ITEMS, 0, valid, -1, "striped")
        items = block.exchange(items, "striped", "warp_striped")
        block.store(copied, items, 0, valid, "warp_striped")
        return items

    x, lanes = integers(rng, TILE), TARGETS[gpu.target].wave_size
    for valid in 1, 200, TILE:
        copied, inside = gpu.zeros(TILE, x.dtype), np.arange(TILE) < valid
        found = run(gpu, function, ITEMS, x, copied, valid).reshape(-1, lanes, ITEMS)
        np.testing.assert_array_equal(found.swapaxes(1, 2).ravel(), np.where(inside, x, -1))
        assert_same(copied, x * inside)


def tiles(found):
    """From rows of several tuples of items, each tuple's tile."""
    return found.reshape(THREADS, -1, ITEMS).swapaxes(0, 1).reshape(-1, TILE)


def test_block_scans_and_reduce(gpu, rng):
    def function(a, b, valid):
        items = block.load((a, b), ITEMS)
        scans = (*block.inclusive_scan(items, then), *block.exclusive_scan(items, then, (3, 4)))
        return [item[1] for item in (*scans, block.reduce(items, then, valid))]

    x = maps(rng, TILE)
    through, before = composed(*x)[1, 1:], composed(*x, (3, 4))[1, :-1]
    for valid in 1, 96, 97, 192, 193, TILE - 1, TILE:
        found = run(gpu, function, 2 * ITEMS + 1, *x, valid)
        np.testing.assert_array_equal(tiles(found[:, :-1]), [through, before])
        assert (found[:, -1] == through[valid - 1]).all()


def test_block_neighbours(gpu, rng):
    def function(x):
        items = block.load(x, ITEMS)
        moved = (
            block.shuffle(items[0], THREADS - 1 - lang.thread_id()),
            block.broadcast(items[1], 70),
        )
        return (*block.adjacent_difference(items), *block.discontinuity(items), *moved)

    x = integers(rng, TILE, 3)
    found = run(gpu, function, 2 * ITEMS + 2, x)
    expected = np.diff(x, prepend=0), np.diff(x, prepend=-1) != 0
    np.testing.assert_array_equal(tiles(found[:, :-2]), expected)
    np.testing.assert_array_equal(found[:, -2], x[::ITEMS][::-1])
    assert (found[:, -1] == x[70 * ITEMS + 1]).all()


def test_block_histogram(gpu, rng):
    def function(x):
        counts = lang.shared(lang.u32, THREADS)
        block.histogram(block.load(x, ITEMS), counts)
        return [counts[lang.thread_id()]]

    x = integers(rng, TILE, 150) - 10
    expected = np.bincount(x[x >= 0], minlength=THREADS)[:THREADS]
    assert_same(run(gpu, function, 1, x)[:, 0], expected)


def test_block_run_length_decode(gpu, rng):
    def function(x, lengths, start):
        items, total = block.run_length_decode(
            block.load(x, 1), block.load(lengths, 1), ITEMS, start
        )
        return (*items, total)

    x, lengths = integers(rng, THREADS), integers(rng, THREADS, 5) * 2
    whole = np.repeat(x, lengths)
    for start in range(0, len(whole), TILE):
        found, expected = run(gpu, function, ITEMS + 1, x, lengths, start), whole[start:][:TILE]
        np.testing.assert_array_equal(found[:, :-1].ravel()[: len(expected)], expected)
        assert (found[:, -1] == len(whole)).all()


def test_block_sorts(gpu, rng):
    def function(x, places):
        pairs = block.radix_sort(block.load((x, places), ITEMS), descending=True)
        ranks = block.radix_rank(block.load(x, ITEMS, arrangement="warp_striped"), bits=4)
        return (
            *block.sort(block.load(x, ITEMS), by_tens),
            *[place for _, place in pairs],
            *block.exchange(ranks, "warp_striped", "blocked"),
        )

    x = any_bits(rng, TILE, np.int16)
    expected = x[stable_order(x // 10)], stable_order(x, True), np.argsort(stable_order(x & 15))
    np.testing.assert_array_equal(
        tiles(run(gpu, function, 3 * ITEMS, x, np.arange(TILE))), expected
    )


def test_a_workgroup_of_unknown_size_is_refused():
    @rukh.kernel
    def total(x: lang.Pointer[lang.i32]):
        x[0] = block.reduce((x[0],))

    with pytest.raises(rukh.CompileError, match=r"need @rukh.kernel\(group_size"):
        total.compile("gfx90a")
