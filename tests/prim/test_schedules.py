"""Look-back under the kernel checks, with waves taking turns at random."""

import numpy as np
import pytest

import rukh
from rukh import prim
from tests.prim.samples import SMALL, TILE, any_bits, assert_same


@pytest.mark.conformance
@pytest.mark.parametrize("target", ["gfx90a", "gfx950", "gfx1100", "gfx1201"])
def test_no_finding_in_any_order(target, rng):
    x = any_bits(rng, 12 * TILE + 5, np.int16)
    for seed in range(2):
        with rukh.open(target, check="all", schedule=seed) as gpu:
            on_gpu = gpu.to_device(x)
            assert_same(prim.inclusive_scan(on_gpu, config=SMALL), x.cumsum(dtype=x.dtype))
            assert_same(prim.radix_sort(on_gpu, config=SMALL), np.sort(x))
