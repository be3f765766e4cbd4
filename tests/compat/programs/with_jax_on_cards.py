"""JAX's cases on several cards, among which it has RCCL move the data."""

import jax
import numpy as np
from against_numpy import main, normal
from jax import lax
from jax.sharding import PartitionSpec

jax.config.update("jax_platforms", "rocm")  # or it would fall back to the CPU
CARDS = jax.device_count()
assert CARDS > 1


def on_each_card(function, rows):
    """Gives card `n` row `n`, and takes row `n` of the result from it."""
    mesh, by_row = jax.sharding.Mesh(jax.devices(), "cards"), PartitionSpec("cards")
    result = jax.jit(jax.shard_map(function, mesh=mesh, in_specs=by_row, out_specs=by_row))(rows)
    assert len(result.devices()) == CARDS
    return np.asarray(result)


class Collectives:
    def check_psum(self):
        for length in 3, 300_001:
            rows = normal(np.float32, CARDS, length)
            expected = np.broadcast_to(rows.sum(0, np.float64), rows.shape)
            got = on_each_card(lambda row: lax.psum(row, "cards"), rows)
            np.testing.assert_allclose(got, expected, rtol=0, atol=1e-5)

    def check_psum_scatter(self):
        def share_of_sum(row):
            return lax.psum_scatter(row, "cards", scatter_dimension=1, tiled=True)

        rows = (1000 * normal(np.float32, CARDS, CARDS * 1001)).astype(np.int32)
        np.testing.assert_array_equal(on_each_card(share_of_sum, rows).ravel(), rows.sum(0))


main(Collectives())
