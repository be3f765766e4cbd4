"""What test_stock_hip.py compiles."""

import numpy as np

import rukh
from rukh import lang
from rukh.lang import Pointer, i32

GROUPS, GROUP = 3, 128
CUBES = np.arange(GROUPS * GROUP, dtype=np.int32) ** 3


@rukh.kernel
def cubes(x: Pointer[i32]):
    x[lang.global_id()] = CUBES[lang.global_id()]


@rukh.kernel
def reverse(x: Pointer[i32], added: i32):
    kept = lang.shared(i32, GROUP)
    kept[lang.thread_id()] = x[lang.global_id()]
    lang.barrier()
    x[lang.global_id()] = kept[GROUP - 1 - lang.thread_id()] + added * lang.group_count()
