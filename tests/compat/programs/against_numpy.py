"""Compares a library of GPU arrays with NumPy, which works in double precision."""

import sys
import time
import traceback

import numpy as np


class Comparisons:
    """`module` has NumPy's interface, and `fetch` copies one of its arrays to the host."""

    def __init__(self, module, fetch):
        self._module, self._fetch = module, fetch

    def _both(self, function, *arrays):
        """Gives `function(module, *arrays)` from the GPU, and from NumPy."""
        got = self._fetch(function(self._module, *map(self._module.asarray, arrays)))
        assert got.dtype == arrays[0].dtype, got.dtype
        return got, function(np, *(a.astype(np.result_type(a, np.float64)) for a in arrays))

    def _close(self, function, *arrays, roundings):
        """The error may be that many of the type's roundings of the largest result."""
        got, expected = self._both(function, *arrays)
        bound = roundings * np.finfo(got.dtype).eps * np.abs(expected).max()
        np.testing.assert_allclose(got, expected, rtol=0, atol=bound)

    def matmul(self, dtype):
        ones = np.ones((100, 100), dtype)
        np.testing.assert_array_equal(*self._both(lambda xp, a, b: a @ b, ones, ones))
        a, b = normal(dtype, 130, 70), normal(dtype, 70, 257)
        self._close(lambda xp, a, b: a @ b, a, b, roundings=8)

    def check_matmul_f16(self):
        self.matmul(np.float16)

    def check_matmul_f32(self):
        self.matmul(np.float32)

    def check_matmul_f64(self):
        self.matmul(np.float64)

    def check_fft(self):
        for dtype, shape in (np.complex64, (4, 1024)), (np.complex128, (3, 360)):
            real, imaginary = normal(np.float64, 2, *shape)
            values = (real + 1j * imaginary).astype(dtype)
            self._close(lambda xp, a: xp.fft.fft(a), values, roundings=8)

    def check_solve(self):
        for dtype in np.float32, np.float64:
            # It is well conditioned, and its rows are out of order, so that pivots matter.
            a = (normal(dtype, 96, 96) + 40 * np.eye(96, dtype=dtype))[::-1].copy()
            b = normal(dtype, 96, 5)
            self._close(lambda xp, a, b: xp.linalg.solve(a, b), a, b, roundings=32)

    def sort(self, length):
        for values in normal(np.float32, length), normal(np.float64, 7, 300):
            np.testing.assert_array_equal(*self._both(lambda xp, a: xp.sort(a), values))

    def check_sort(self):
        self.sort(16_000)

    def check_long_sort(self):
        self.sort(50_000)


def normal(dtype, *shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def main(comparisons):
    """Runs the checks that the arguments name, and reports them as GoogleTest would."""
    for name in sys.argv[1:]:
        print(f"[ RUN      ] {name}")
        started, word = time.monotonic(), "OK"
        try:
            getattr(comparisons, name)()
        except Exception:
            traceback.print_exc()
            word = "FAILED"
        print(f"[ {word:>8} ] {name} ({1000 * (time.monotonic() - started):.0f} ms)")
