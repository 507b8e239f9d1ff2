"""Trains a small model with a fused RMSNorm under jax.jit, and compares with plain JAX."""

from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import cupria
from cupria.jax import call, in_place

SOURCE, EPSILON = Path(__file__).with_name("rms_norm.cu"), 1e-6
forward, backward = cupria.jit(SOURCE, "forward"), cupria.jit(SOURCE, "backward")

Arrays = tuple[jax.Array, ...]


def norm_forward(x: jax.Array, weight: jax.Array) -> tuple[jax.Array, Arrays]:
    rows, width = x.shape
    outputs = jax.ShapeDtypeStruct(x.shape, x.dtype), jax.ShapeDtypeStruct((rows,), jnp.float32)
    y, scales = call(forward, x, weight, *outputs, width, EPSILON, grid=rows, block=64)
    return y, (x, weight, scales)


def norm_backward(saved: Arrays, d_y: jax.Array) -> Arrays:
    rows, width = d_y.shape
    outputs = jax.ShapeDtypeStruct(d_y.shape, d_y.dtype), in_place(jnp.zeros(width))
    d_x, d_weight = call(backward, d_y, *saved, *outputs, width, grid=rows, block=64)
    return d_x, d_weight.astype(d_y.dtype)


fused_norm = jax.custom_vjp(lambda x, weight: norm_forward(x, weight)[0])
fused_norm.defvjp(norm_forward, norm_backward)


def plain_norm(x: jax.Array, weight: jax.Array) -> jax.Array:
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt((wide**2).mean(-1, keepdims=True) + EPSILON) * weight).astype(x.dtype)


def train(norm: Callable[..., jax.Array], dtype: str) -> jax.Array:
    normal = np.random.default_rng(0).standard_normal
    starts = normal((16, 24)), normal((16, 4)), normal((24, 96)) / 5, np.ones(96), normal((96, 4)) / 10
    x, target, *parameters = (jnp.asarray(start, dtype) for start in starts)

    def loss_of(parameters: list[jax.Array]) -> jax.Array:
        first, weight, last = parameters
        return ((norm(x @ first, weight) @ last - target).astype(jnp.float32) ** 2).mean()

    def step(parameters: list[jax.Array], _: None) -> tuple[list[jax.Array], jax.Array]:
        loss, gradients = jax.value_and_grad(loss_of)(parameters)
        return jax.tree.map(lambda value, gradient: value - 0.05 * gradient, parameters, gradients), loss

    return jax.jit(lambda parameters: jax.lax.scan(step, parameters, length=8)[1])(parameters)


def main() -> None:
    for dtype, tolerance in ("float32", 1e-3), ("float16", 5e-3), ("bfloat16", 4e-2):
        losses = train(fused_norm, dtype)
        np.testing.assert_allclose(losses, train(plain_norm, dtype), rtol=tolerance)
        print(f"{dtype}: the loss fell from {losses[0]:.3f} to {losses[-1]:.3f}, as in plain JAX")


if __name__ == "__main__":
    main()
