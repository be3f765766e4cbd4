import itertools

import ml_dtypes
import numpy as np
import pytest

from rukh import prim
from tests.prim.samples import (
    SIZES,
    SMALL,
    TILE,
    any_bits,
    assert_same,
    integers,
    offsets_for,
    put,
    stable_order,
)

DTYPES = [
    np.float32,
    *(
        pytest.param(dtype, marks=pytest.mark.conformance)
        for dtype in (
            *(np.bool_, np.int8, np.uint16, np.int32, np.int64, np.uint64, np.float16, np.float64),
            *(ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fnuz),
        )
    ),
]


def numbered(gpu, keys):
    return put(gpu, keys, np.arange(len(keys)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_radix_sort_is_stable(gpu, rng, dtype):
    for n, descending in itertools.product(SIZES, (False, True)):
        keys = any_bits(rng, n, dtype)
        order = stable_order(keys, descending)
        found = prim.radix_sort(*numbered(gpu, keys), descending=descending, config=SMALL)
        assert_same(found, (keys[order], order))


def test_radix_sort_by_some_bits(gpu, rng):
    keys = any_bits(rng, 1000, np.uint16)
    for begin, end in (0, 16), (3, 14), (5, 6), (4, 4):
        order = stable_order(keys >> begin & (1 << end - begin) - 1)
        found = prim.radix_sort(gpu.to_device(keys), begin_bit=begin, end_bit=end, config=SMALL)
        assert_same(found, keys[order])


def test_segmented_radix_sort(gpu, rng):
    for n in SIZES:
        keys, offsets = any_bits(rng, n, np.int16), offsets_for(rng, n)
        parts = [i + stable_order(keys[i:j], True) for i, j in itertools.pairwise(offsets)]
        order, (on_gpu, values) = np.concatenate(parts), numbered(gpu, keys)
        found = prim.segmented_radix_sort(
            on_gpu, gpu.to_device(offsets), values, descending=True, config=SMALL
        )
        assert_same(found, (keys[order], order))


@pytest.mark.parametrize("dtype", DTYPES)
def test_merge_sort_is_stable(gpu, rng, dtype):
    for n in SIZES:
        keys = any_bits(rng, n, dtype)
        order = stable_order(keys)
        assert_same(prim.merge_sort(*numbered(gpu, keys), config=SMALL), (keys[order], order))


def by_last_digit(a, b):
    return a % 10 < b % 10


def test_merge_sort_by_a_users_order(gpu, rng):
    x = integers(rng, 1000, 10_000)
    found = prim.merge_sort(gpu.to_device(x), compare=by_last_digit, config=SMALL)
    assert_same(found, x[stable_order(x % 10)])


def test_tuples_sort_by_their_first_difference(gpu, rng):
    a, b = integers(rng, 300, 5), any_bits(rng, 300, np.float32)
    order = np.lexsort((b, a))
    assert_same(prim.merge_sort(put(gpu, a, b), config=SMALL), (a[order], b[order]))


def test_merge(gpu, rng):
    for n, m in itertools.product((0, 1, TILE - 1, 2 * TILE + 5), repeat=2):
        a, b = (np.sort(integers(rng, size)) for size in (n, m))
        both = np.concatenate([a, b])
        order = stable_order(both)
        found = prim.merge(*put(gpu, a, b, np.arange(n), np.arange(n, n + m)), config=SMALL)
        assert_same(found, (both[order], order))


def test_merge_inplace(gpu, rng):
    for n in SIZES:
        for middle in 0, n // 3, n:
            x = np.concatenate(
                [p[stable_order(p % 10)] for p in np.split(integers(rng, n), [middle])]
            )
            on_gpu = gpu.to_device(x)
            prim.merge_inplace(on_gpu, middle, compare=by_last_digit, config=SMALL)
            assert_same(on_gpu, x[stable_order(x % 10)])


def selections(rng):
    """Long enough to be partitioned twice, and with so few values that a pivot is the answer."""
    for n in 0, 1, TILE, TILE + 1, 4097, 12_000:
        for keys in any_bits(rng, n, np.float32), integers(rng, n, 3).astype(np.float32):
            for count in {0, n // 3, n}:
                yield keys, count


def test_nth_element(gpu, rng):
    for keys, count in selections(rng):
        nth, order = max(count - 1, 0), stable_order(keys)
        on_gpu, values = numbered(gpu, keys)
        found, places = map(np.asarray, prim.nth_element(on_gpu, nth, values, config=SMALL))
        assert_same(found, keys[places])
        for side in slice(nth), slice(nth, nth + 1), slice(nth + 1, None):
            assert_same(np.sort(places[side]), np.sort(order[side]))


def test_partial_sort(gpu, rng):
    for keys, count in selections(rng):
        on_gpu, values = numbered(gpu, keys)
        found, places = map(np.asarray, prim.partial_sort(on_gpu, count, values, config=SMALL))
        assert_same(found, keys[places])
        assert_same(places[:count], stable_order(keys)[:count])
        assert_same(np.sort(places), np.arange(len(keys)))


@pytest.mark.parametrize("largest", [True, False])
def test_topk(gpu, rng, largest):
    for keys, k in selections(rng):
        order, (on_gpu, values) = stable_order(keys, largest)[:k], numbered(gpu, keys)
        found = prim.topk(on_gpu, k, values, largest=largest, config=SMALL)
        assert_same(found, (keys[order], order))
