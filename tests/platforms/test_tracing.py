import jax
import jax.numpy as jnp
import pytest

from uqjax.machine import tracing


@pytest.mark.parametrize(
    "transform", [jax.jit, jax.vmap, jax.jacfwd, jax.jacrev, jax.checkpoint, jax.make_jaxpr]
)
def test_tracing_is_seen_even_if_the_first_call_is_traced(transform):
    tracing._state_outside.cache_clear()
    seen = []

    def function(x):
        seen.append(tracing.is_tracing())
        return x

    transform(function)(jnp.ones(2))
    function(0)
    assert seen == [True, False]
