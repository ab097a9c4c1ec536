"""A small network and its training step: the code under test."""

import itertools

import jax
import jax.numpy as jnp

Params = list[tuple[jax.Array, jax.Array]]


def init(key: jax.Array, sizes: list[int]) -> Params:
    keys = jax.random.split(key, len(sizes) - 1)
    return [
        (jax.random.normal(k, (fan_in, fan_out)) / fan_in**0.5, jnp.zeros(fan_out))
        for k, (fan_in, fan_out) in zip(keys, itertools.pairwise(sizes), strict=True)
    ]


def predict(params: Params, x: jax.Array) -> jax.Array:
    for weights, bias in params[:-1]:
        x = jnp.tanh(x @ weights + bias)
    weights, bias = params[-1]
    return x @ weights + bias


def loss(params: Params, x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.mean((predict(params, x) - y) ** 2)


@jax.jit
def step(params: Params, x: jax.Array, y: jax.Array) -> Params:
    grads = jax.grad(loss)(params, x, y)
    return jax.tree.map(lambda p, g: p - 0.1 * g, params, grads)
