"""Unmarked tests get one device each."""

import jax
import jax.numpy as jnp
import mlp
import numpy as np
import pytest


def test_a_process_sees_only_its_own_device():
    assert jax.device_count() == 1


@pytest.mark.parametrize("batch", [1, 3, 8])
@pytest.mark.parametrize("sizes", [[4, 2], [4, 8, 8, 2]], ids=["shallow", "deep"])
def test_output_shape(sizes, batch):
    params = mlp.init(jax.random.key(0), sizes)
    assert mlp.predict(params, jnp.ones((batch, 4))).shape == (batch, 2)


def test_vmap_agrees_with_a_batch(problem):
    params, x, _ = problem
    one_by_one = jax.vmap(lambda row: mlp.predict(params, row))(x)
    np.testing.assert_allclose(one_by_one, mlp.predict(params, x), atol=1e-2)
