"""CuPy's cases."""

import cupy
import numpy as np
from against_numpy import Comparisons, main

compare = Comparisons(cupy, cupy.asnumpy)


def check_matmul_f16():
    compare.matmul(np.float16)


def check_matmul_f32():
    compare.matmul(np.float32)


def check_matmul_f64():
    compare.matmul(np.float64)


def check_fft():
    compare.fft()


def check_solve():
    compare.solve()


def check_sort():
    compare.sort(16_000)


def check_long_sort():
    compare.sort(50_000)


main(globals())
