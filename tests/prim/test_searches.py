import numpy as np

from rukh import prim
from tests.prim.samples import (
    SIZES,
    SMALL,
    any_bits,
    assert_same,
    integers,
    put,
)


def index(place, n):
    return np.int64(n if place < 0 else place)


def letters(rng, n, below=3):
    return rng.integers(0, below, n, np.uint8)


def test_binary_search(gpu, rng):
    for n in SIZES:
        both = any_bits(rng, n + 400, np.float32)
        x, needles = np.sort(both[:n]), both[n : n + rng.choice([0, 400, 400])]
        low, high = np.searchsorted(x, needles), np.searchsorted(x, needles, "right")
        given = put(gpu, x, needles)
        assert_same(prim.lower_bound(*given, config=SMALL), low)
        assert_same(prim.upper_bound(*given, config=SMALL), high)
        assert_same(prim.binary_search(*given, config=SMALL), low < high)


def test_adjacent_find(gpu, rng):
    for n in SIZES:
        x = np.arange(n)
        assert_same(prim.adjacent_find(gpu.to_device(x), config=SMALL), np.int64(n))
        for place in (n - 2, rng.integers(n - 1)) if n > 1 else ():
            x[place] = x[place + 1]
            expected = np.flatnonzero(x[1:] == x[:-1])[0]
            assert_same(prim.adjacent_find(gpu.to_device(x), config=SMALL), expected)


def test_find_first_of(gpu, rng):
    for n in SIZES:
        for count in 0, 1, 9:
            x, keys = integers(rng, n, 1000), integers(rng, count, 1000)
            expected = np.append(np.flatnonzero(np.isin(x, keys)), n)[0]
            assert_same(prim.find_first_of(*put(gpu, x, keys), config=SMALL), expected)


def test_search_and_find_end(gpu, rng):
    for n in SIZES:
        x = letters(rng, n)
        for pattern in x, x[-6:], *(letters(rng, size) for size in (0, 1, 5, 12, n + 1)):
            text, word, given = x.tobytes(), pattern.tobytes(), put(gpu, x, pattern)
            assert_same(prim.search(*given, config=SMALL), index(text.find(word), n))
            assert_same(prim.find_end(*given, config=SMALL), index(text.rfind(word), n))


def test_search_n(gpu, rng):
    for n in SIZES:
        for x in letters(rng, n), (np.arange(n) > n // 4).astype(np.uint8):
            for count in 0, 1, 5, n // 2, n + 1:
                expected = index(x.tobytes().find(b"\1" * count), n)
                assert_same(prim.search_n(gpu.to_device(x), count, 1, config=SMALL), expected)


def test_integers_are_not_rounded_to_meet_floats(gpu):
    x, needles = np.arange(1, 9, dtype=np.int32) + (1 << 24), np.float32([(1 << 24) + 4])
    assert_same(prim.lower_bound(*put(gpu, x, needles)), np.searchsorted(x, needles))
