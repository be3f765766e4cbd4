"""Checks CuPy's matrix product, and a kernel that it compiles at run time, against NumPy."""

import cupy
import numpy as np

points = np.random.default_rng(0).standard_normal((200, 30))
expected = ((points[:, None] - points) ** 2).sum(axis=2)

squared_distance = cupy.ElementwiseKernel(
    "T aa, T bb, T ab", "T out", "out = aa + bb - 2 * ab", "squared_distance"
)
on_gpu = cupy.asarray(points)
products = on_gpu @ on_gpu.T
squares = products.diagonal()
got = squared_distance(squares[:, None], squares, products)

np.testing.assert_allclose(got.get(), expected, rtol=0, atol=1e-11)
print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), "agrees with NumPy")
