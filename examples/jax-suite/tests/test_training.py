"""One file can mix tests with different needs."""

import jax
import mlp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def test_training_lowers_the_loss(problem):
    params, x, y = problem
    before = mlp.loss(params, x, y)
    for _ in range(50):
        params = mlp.step(params, x, y)
    assert mlp.loss(params, x, y) < before / 5


def assert_sharded_step_matches_a_plain_one(params, x, y):
    by_rows = NamedSharding(Mesh(np.array(jax.devices()), "data"), PartitionSpec("data"))
    sharded = mlp.step(params, *jax.device_put((x, y), by_rows))
    plain = mlp.step(params, x, y)
    for got, wanted in zip(jax.tree.leaves(sharded), jax.tree.leaves(plain), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-2)


@pytest.mark.accelerators(2)
def test_data_parallel_on_a_pair(problem):
    assert jax.device_count() >= 2
    assert_sharded_step_matches_a_plain_one(*problem)


@pytest.mark.multiaccelerator
def test_data_parallel_on_the_whole_host(problem):
    assert_sharded_step_matches_a_plain_one(*problem)
