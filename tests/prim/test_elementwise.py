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
    put,
)


def scaled_and_compared(a, b):
    return a * 0.5 + b, a < b


def test_transform(gpu, rng):
    for shape in (*SIZES, (3, 5), ()):
        a, b = integers(rng, shape), rng.random(shape) * 100
        found = prim.transform(scaled_and_compared, *put(gpu, a, b), config=SMALL)
        assert_same(found, scaled_and_compared(a, b))


def test_transform_to_a_named_dtype(gpu):
    found = prim.transform(lambda x: x if x > 0 else -x, gpu.to_device([-300, 2]), dtype="float16")
    assert_same(found, np.float16([300, 2]))


def test_copy(gpu, rng):
    for n in SIZES:
        x = any_bits(rng, n, np.float16)
        assert_same(prim.copy(gpu.to_device(x), config=SMALL), x)


def test_adjacent_difference(gpu, rng):
    for n in SIZES:
        x = integers(rng, n)
        on_gpu, steps = gpu.to_device(x), np.diff(x)
        assert_same(prim.adjacent_difference(on_gpu, config=SMALL), np.concatenate([x[:1], steps]))
        found = prim.adjacent_difference(on_gpu, right=True, config=SMALL)
        assert_same(found, np.concatenate([-steps, x[-1:]]))


@pytest.mark.parametrize(
    ("copier", "dtype"), [(prim.batch_copy, np.float64), (prim.batch_memcpy, np.int8)]
)
def test_batches(gpu, rng, copier, dtype):
    sources = [
        any_bits(rng, n, np.float64 if copier is prim.batch_copy else np.uint8) for n in SIZES
    ]
    whole = gpu.zeros(sum(SIZES) + len(SIZES), dtype)
    ends = np.cumsum(np.add(SIZES, 1)) - 1
    destinations = [whole[end - n : end] for end, n in zip(ends, SIZES, strict=True)]
    copier(put(gpu, *sources), destinations, config=SMALL)
    copier([], [])
    gap = np.zeros(1, dtype)
    assert_same(whole, np.concatenate([part for x in sources for part in (x.view(dtype), gap)]))


@pytest.mark.parametrize("bins", [1, 30, 2048, 2049])
def test_histogram_even(gpu, rng, bins):
    edges = np.linspace(-0.3, 0.9, bins + 1)
    awkward = np.concatenate([edges, np.nextafter(edges, -1), [np.nan, np.inf, -5]])
    for n in (*SIZES, 40 * TILE):
        x = np.where(rng.random(n) < 0.5, rng.choice(awkward, n), rng.normal(size=n))
        found = prim.histogram_even(gpu.to_device(x), bins, -0.3, 0.9, config=SMALL)
        assert_same(found, np.histogram(x[x < 0.9], edges)[0])


def test_histogram_range(gpu, rng):
    edges = np.array([3, 4, 4, 20, 77])
    for n in SIZES:
        x = integers(rng, n)
        found = prim.histogram_range(*put(gpu, x, edges), config=SMALL)
        assert_same(found, np.histogram(x[x < 77], edges)[0])


def test_bound_arguments_are_passed_at_launch(gpu, rng):
    def look_up(table, shift, x):
        return table[x] + shift

    table, x = integers(rng, 100).astype(np.uint8), integers(rng, 500)
    on_gpu, indices = put(gpu, table, x)
    for shift in 1, 1000:
        found = prim.transform(prim.bind(look_up, on_gpu, shift), indices)
        assert_same(found, table[x] + np.int32(shift))
