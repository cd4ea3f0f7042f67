"""A correct JAX workload, which prints a digest of its results."""

import hashlib

import jax
import jax.numpy as jnp


@jax.jit
def step(weights, inputs):
    """Products of small whole numbers are exact, whichever kernel the tuner picks."""
    return jnp.round(3 * jnp.sin(inputs @ weights))


inputs = jax.random.randint(jax.random.key(0), (64, 64), -3, 4).astype(jnp.float32)
weights = inputs.T
for _ in range(20):
    weights = step(weights, inputs)  # steps
print("platform", weights.device.platform)
print("jax", hashlib.sha256(jax.device_get(jnp.tanh(weights)).tobytes()).hexdigest())
