"""JAX's cases."""

import jax
import jax.numpy as jnp
import numpy as np
from against_numpy import Comparisons, main, normal

jax.config.update("jax_platforms", "rocm")  # or it would fall back to the CPU
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_default_matmul_precision", "highest")
RATE, STEPS = 0.2, 30


def loss(weights, x, y):
    return jnp.mean((jnp.tanh(x @ weights[0]) @ weights[1] - y) ** 2)


@jax.jit
def step(weights, x, y):
    value, gradients = jax.value_and_grad(loss)(weights, x, y)
    return value, [w - RATE * g for w, g in zip(weights, gradients, strict=True)]


def step_in_numpy(weights, x, y):
    hidden = np.tanh(x @ weights[0])
    error = hidden @ weights[1] - y
    outer = 2 * error / error.size
    gradients = x.T @ ((outer @ weights[1].T) * (1 - hidden**2)), hidden.T @ outer
    return np.mean(error**2), [w - RATE * g for w, g in zip(weights, gradients, strict=True)]


def losses(step, dtype):
    x = normal(dtype, 128, 16)
    y = np.sin(x[:, :4])
    weights = [normal(dtype, 16, 32) / 4, normal(dtype, 32, 4) / 4]
    for _ in range(STEPS):
        value, weights = step(weights, x, y)
        yield float(value)


class JaxComparisons(Comparisons):
    def check_training(self):
        """A network of two layers learns, with the losses that NumPy gets at each step."""
        got = list(losses(step, np.float32))
        np.testing.assert_allclose(got, list(losses(step_in_numpy, np.float64)), rtol=1e-4)
        assert got[-1] < got[0] / 4, got


main(JaxComparisons(jnp, np.asarray))
