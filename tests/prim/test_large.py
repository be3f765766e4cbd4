"""Every device algorithm on ten million items, with the default configuration."""

import numpy as np
import pytest

from rukh import prim
from tests.prim.samples import (
    assert_same,
    integers,
    keys_in_runs,
    put,
    run_starts,
    stable_order,
)

pytestmark = [
    pytest.mark.conformance,
    pytest.mark.parametrize("gpu", ["gfx90a", "gfx1100"], indirect=True),
]
N = 10_000_000


def test_reductions_and_scans(gpu, rng):
    x, keys = integers(rng, N), keys_in_runs(rng, N)
    starts, sums = run_starts(keys), x.cumsum(dtype=np.int32)
    lengths, totals = np.diff(starts, append=N), np.add.reduceat(x, starts, dtype=np.int32)
    within = sums - np.repeat((sums - x)[starts], lengths)
    on_gpu, by, offsets = put(gpu, x, keys, np.append(starts, N))
    assert_same(prim.reduce(on_gpu), sums[-1])
    assert_same(prim.inclusive_scan(on_gpu), sums)
    assert_same(prim.inclusive_scan_by_key(by, on_gpu), within)
    assert_same(prim.segmented_exclusive_scan(on_gpu, offsets), within - x)
    assert_same(prim.reduce_by_key(by, on_gpu), (keys[starts], totals))
    assert_same(prim.segmented_reduce(on_gpu, offsets), totals)
    assert_same(prim.run_length_encode(by), (keys[starts], lengths))


def test_sorts(gpu, rng):
    x = integers(rng, N, 1 << 23) - (1 << 22)
    order, on_gpu = stable_order(x), gpu.to_device(x)
    ordered, third = x[order], N // 3
    assert_same(prim.radix_sort(on_gpu, gpu.to_device(np.arange(N))), (ordered, order))
    assert_same(prim.merge_sort(on_gpu), ordered)
    assert prim.nth_element(on_gpu, third).numpy()[third] == ordered[third]
    assert_same(prim.partial_sort(on_gpu, 1000)[:1000], ordered[:1000])
    assert_same(prim.topk(on_gpu, 1000), ordered[::-1][:1000])
    halves = prim.segmented_radix_sort(on_gpu, gpu.to_device([0, third, N]))
    assert_same(halves, np.concatenate([np.sort(x[:third]), np.sort(x[third:])]))
    assert_same(prim.merge(halves[:third], halves[third:]), ordered)
    prim.merge_inplace(halves, third)
    assert_same(halves, ordered)


def test_selection_and_elementwise(gpu, rng):
    x = integers(rng, N)
    on_gpu, copied = gpu.to_device(x), gpu.empty(N, np.int32)
    assert_same(prim.select(on_gpu, lambda x: x < 30), x[x < 30])
    assert_same(prim.partition(on_gpu, lambda x: x < 30), (x[x < 30], x[x >= 30]))
    assert_same(prim.transform(lambda x: x * x, on_gpu), x * x)
    assert_same(prim.adjacent_difference(on_gpu), np.diff(x, prepend=np.int32(0)))
    assert_same(prim.histogram_even(on_gpu, 100, 0, 100), np.bincount(x))
    prim.batch_copy([on_gpu[:99]], [copied[:99]])
    prim.batch_memcpy([on_gpu[99:]], [copied[99:]])
    assert_same(copied, x)


def test_searches(gpu, rng):
    x, place = np.arange(N, dtype=np.int32), np.int64(N - 1000)
    x[place : place + 3] = place
    needles, on_gpu = integers(rng, 1000, N), gpu.to_device(x)
    pair = on_gpu[place : place + 2]
    assert_same(prim.lower_bound(on_gpu, gpu.to_device(needles)), np.searchsorted(x, needles))
    assert_same(prim.adjacent_find(on_gpu), place)
    assert_same(prim.find_first_of(on_gpu, pair), place)
    assert_same(prim.search(on_gpu, pair), place)
    assert_same(prim.find_end(on_gpu, pair), place + 1)
    assert_same(prim.search_n(on_gpu, 3, place), place)
