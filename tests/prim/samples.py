"""Inputs and plain references that the tests of the primitives share."""

import itertools

import numpy as np

from rukh import prim

SMALL = prim.Config(block_size=128, items_per_thread=3)
TILE = SMALL.tile_size
SIZES = 0, 1, 2, 97, 193, TILE - 1, TILE, TILE + 1, 2 * TILE, 5 * TILE + 7


def assert_same(found, expected):
    """Bit for bit, so the signs of zeros and the payloads of NaNs count."""
    if isinstance(found, tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
        return
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    word = f"u{found.itemsize}"
    np.testing.assert_array_equal(found.view(word), expected.view(word))


def put(gpu, *arrays):
    return tuple(map(gpu.to_device, arrays))


def integers(rng, n, below=100):
    return rng.integers(0, below, n, np.int32)


def any_bits(rng, n, dtype):
    """With repeats, and for floats with both zeros, both infinities and NaNs of both signs."""
    dtype = np.dtype(dtype)
    if dtype == np.bool_:
        return rng.random(n) < 0.5
    pool = rng.integers(0, 256, (n // 3 + 1) * dtype.itemsize, np.uint8).view(dtype)
    if dtype.kind in "iu":
        special = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0], dtype)
    else:
        special = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan]).astype(dtype)
    return np.where(rng.random(n) < 0.2, rng.choice(special, n), rng.choice(pool, n))


def stable_order(keys, descending=False):
    with np.errstate(invalid="ignore"):
        keys = keys if keys.dtype.kind in "biu" else keys.astype(np.float64)
    if descending:
        return len(keys) - 1 - np.argsort(keys[::-1], kind="stable")[::-1]
    return np.argsort(keys, kind="stable")


def offsets_for(rng, n):
    """Segments that are empty, short and longer than a tile."""
    cuts = np.concatenate([rng.integers(0, n // 3 + 1, n // 20), rng.integers(0, n + 1, 2)])
    return np.sort(np.concatenate([[0, 0], cuts, [n, n]]))


def keys_in_runs(rng, n):
    lengths = np.diff(offsets_for(rng, n))
    return np.repeat(integers(rng, len(lengths), 4), lengths)


def run_starts(keys):
    return np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]])[: len(keys)])


def then(f, g):
    """Composes maps x -> a * x + b. It is associative, and shows any change of order."""
    return f[0] * g[0], f[1] * g[0] + g[1]


def maps(rng, n):
    a, b = rng.integers(0, 1 << 32, (2, n), np.uint32)
    return a | 1, b


def composed(a, b, initial=(1, 0)):
    """`initial`, and then each of its compositions with the maps so far."""
    pairs = zip(a.tolist(), b.tolist(), strict=True)
    steps = itertools.accumulate(
        pairs, lambda *two: [n % 2**32 for n in then(*two)], initial=initial
    )
    return np.array(list(steps), np.uint32).T
