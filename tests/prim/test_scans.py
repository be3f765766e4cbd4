import itertools

import numpy as np
import pytest

import rukh
from rukh import lang, prim
from rukh.prim.lookback import Chain, count_before
from tests.prim.samples import (
    SIZES,
    SMALL,
    TILE,
    assert_same,
    composed,
    integers,
    keys_in_runs,
    maps,
    offsets_for,
    put,
    run_starts,
    then,
)


def test_min_and_max_pass_over_nans(gpus, rng):
    x = rng.random(2 * TILE, np.float32)
    x[1::3] = np.nan
    on_gpu = gpus("gfx942").to_device(x)
    assert_same(prim.inclusive_scan(on_gpu, max, config=SMALL), np.fmax.accumulate(x))
    assert_same(prim.reduce(on_gpu, min, config=SMALL), np.nanmin(x))


def test_reduce(gpu, rng):
    for n in (*SIZES, TILE * TILE + 1):
        x = rng.integers(-(2**31), 2**31, n, np.int32)
        total = prim.reduce(gpu.to_device(x), dtype=np.int64, config=SMALL)
        assert_same(total, x.sum(dtype=np.int64))


def test_reduce_keeps_order(gpu, rng):
    for n in SIZES:
        x = maps(rng, n)
        assert_same(
            prim.reduce(put(gpu, *x), then, (3, 4), config=SMALL), composed(*x, (3, 4))[:, -1]
        )


def test_inclusive_scan(gpu, rng):
    for n in (*SIZES, 70 * TILE):
        x = maps(rng, n)
        assert_same(prim.inclusive_scan(put(gpu, *x), then, config=SMALL), composed(*x)[:, 1:])


def test_exclusive_scan(gpu, rng):
    for n in SIZES:
        x = maps(rng, n)
        found = prim.exclusive_scan(put(gpu, *x), then, (3, 4), config=SMALL)
        assert_same(found, composed(*x, (3, 4))[:, :-1])


@pytest.mark.conformance
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "uint64", "float16", "float64"])
def test_other_types_with_the_default_tiles(gpu, rng, dtype):
    for n in 1, 2047, 4096, 8193:
        x = np.floor(integers(rng, n) * np.linspace(0, 1, n)).astype(dtype)  # sums are exact
        on_gpu = gpu.to_device(x)
        assert_same(prim.inclusive_scan(on_gpu, max), np.maximum.accumulate(x))
        assert_same(prim.reduce(on_gpu, max), x.max())
        assert_same(prim.inclusive_scan(on_gpu, initial=5, dtype="f8"), x.cumsum(dtype="f8") + 5)


def sums_within(x, bounds):
    parts = [x[begin:end].cumsum() for begin, end in itertools.pairwise(bounds)]
    return np.concatenate([[], *parts]).astype(x.dtype)


def test_scan_by_key(gpu, rng):
    for n in SIZES:
        keys, x = keys_in_runs(rng, n), integers(rng, n)
        sums, given = sums_within(x, [*run_starts(keys), n]), put(gpu, keys, x)
        assert_same(prim.inclusive_scan_by_key(*given, config=SMALL), sums)
        assert_same(prim.exclusive_scan_by_key(*given, initial=7, config=SMALL), sums - x + 7)


def test_reduce_by_key(gpu, rng):
    for n in SIZES:
        keys, (a, b) = keys_in_runs(rng, n), maps(rng, n)
        starts = run_starts(keys // 2)
        runs = itertools.pairwise([*starts, n])
        totals = np.array([composed(a[i:j], b[i:j])[:, -1] for i, j in runs], np.uint32)
        found = prim.reduce_by_key(
            gpu.to_device(keys), put(gpu, a, b), then, same=same_half, config=SMALL
        )
        assert_same(found, (keys[starts], totals.reshape(-1, 2).T))


def same_half(a, b):
    return a // 2 == b // 2


def test_run_length_encode(gpu, rng):
    for n in SIZES:
        x = keys_in_runs(rng, n)
        starts = run_starts(x)
        found = prim.run_length_encode(gpu.to_device(x), config=SMALL)
        assert_same(found, (x[starts], np.diff([*starts, n])))


def test_segmented_scan(gpu, rng):
    for n in SIZES:
        x, offsets = integers(rng, n), offsets_for(rng, n)
        sums, given = sums_within(x, offsets), put(gpu, x, offsets)
        assert_same(prim.segmented_inclusive_scan(*given, config=SMALL), sums)
        assert_same(prim.segmented_exclusive_scan(*given, initial=7, config=SMALL), sums - x + 7)


def test_segmented_reduce(gpu, rng):
    for n in SIZES:
        x, offsets = integers(rng, n, 10_000), offsets_for(rng, n)
        least = np.array([x[i:j].min(initial=5000) for i, j in itertools.pairwise(offsets)])
        assert_same(prim.segmented_reduce(*put(gpu, x, offsets), min, 5000, config=SMALL), least)


def test_looking_back_past_many_unfinished_tiles(gpu, rng):
    """A virtual GPU has few workgroups in flight, so this lays out what a large card would."""

    @rukh.kernel(group_size=64)
    def look_back(out, chain, words, tile):
        _, prefix = chain.carry(tile, then, None, (lang.u32(1), lang.u32(0)))
        out[0], out[1], out[2] = *prefix, count_before(words + tile, 1)

    tiles = 150
    for complete in 0, 21, 22, 85, 86, 118, 149:
        x, counts = maps(rng, tiles + 1), integers(rng, tiles + 1).astype(np.uint32)
        states = np.ones(tiles + 1, np.uint32)
        states[[0, complete]] = 2
        totals = np.stack([x, composed(*x)[:, 1:]], axis=-1).reshape(2, -1)
        words = states << 30 | np.where(states == 2, counts.cumsum(dtype=np.uint32), counts)
        chain, out = Chain(gpu.to_device(states), put(gpu, *totals)), gpu.empty(3, np.uint32)
        look_back.launch(1, 64, (out, chain, gpu.to_device(words), tiles))
        assert out.numpy().tolist() == [*composed(*x)[:, tiles], counts[:tiles].sum()]
