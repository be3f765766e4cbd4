import numpy as np

from rukh import prim
from tests.prim.samples import (
    SIZES,
    SMALL,
    assert_same,
    integers,
    keys_in_runs,
    put,
    run_starts,
)


def is_odd(x):
    return x % 2


def is_small(x):
    return x < 30


def test_select(gpu, rng):
    for n in SIZES:
        x = integers(rng, n)
        assert_same(prim.select(gpu.to_device(x), is_odd, config=SMALL), x[x % 2 == 1])
        for share in 0, 0.1, 1:
            flags = rng.random(n) < share
            assert_same(prim.select(*put(gpu, x, flags), config=SMALL), x[flags])


def test_partition(gpu, rng):
    for n in SIZES:
        x = integers(rng, n)
        odd, small = x % 2 == 1, x < 30
        found = prim.partition(gpu.to_device(x), is_odd, is_small, config=SMALL)
        assert_same(found, (x[odd], x[~odd & small], x[~odd & ~small]))


def test_unique(gpu, rng):
    for n in SIZES:
        keys = keys_in_runs(rng, n)
        starts = run_starts(keys)
        assert_same(prim.unique(gpu.to_device(keys), config=SMALL), keys[starts])
        found = prim.unique_by_key(*put(gpu, keys, np.arange(n)), config=SMALL)
        assert_same(found, (keys[starts], starts))
