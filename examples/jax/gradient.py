"""Checks a gradient that JAX computes on the GPU against its formula in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np

(gpu,) = jax.devices("rocm")  # JAX would otherwise fall back to the CPU if it found no card


def loss(weights: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.sum((jnp.tanh(x @ weights) - y) ** 2)


random = np.random.default_rng(0)
weights, x, y = (random.uniform(-1, 1, shape) for shape in [16, (128, 16), 128])
got = jax.jit(jax.grad(loss))(*jax.device_put((weights, x, y), gpu))

predicted = np.tanh(x @ weights)
expected = x.T @ (2 * (predicted - y) * (1 - predicted**2))
np.testing.assert_allclose(got, expected, rtol=0, atol=1e-4)
print(gpu.device_kind, "agrees with NumPy")
