import jax
import mlp
import pytest


@pytest.fixture(scope="session")
def problem():
    """Parameters, inputs and targets. Built once in each warm process."""
    x = jax.random.normal(jax.random.key(0), (48, 4))
    return mlp.init(jax.random.key(1), [4, 16, 1]), x, x.sum(axis=1, keepdims=True)
