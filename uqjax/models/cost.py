"""FLOPs and parameter counts, from shapes alone."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax

from uqjax.models.activations import Activations
from uqjax.models.modules import Conv, Mode
from uqjax.models.network import Network
from uqjax.models.noise import Variables


def count_flops(network: Network, x: Activations) -> dict[str, int]:
    """Counts each layer's FLOPs for one example, which has the shapes `x`.

    A conv or dense weight or bias takes 2 at each position. Attention adds its own products.
    """
    counted = []

    def count(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        output = call(*args, **kwargs)
        if isinstance(context.module, Conv | nn.Dense) and context.method_name == "__call__":
            weights = sum(leaf.size for leaf in context.module.variables["params"].values())
            counted.append(2 * weights * math.prod(output.shape[1:-1]))
        elif context.method_name == "__call__" and hasattr(context.module, "flops_without_weights"):
            counted.append(context.module.flops_without_weights(*args))
        return output

    flops = {}
    for layer in network.layers:
        with nn.intercept_methods(count):
            x, _ = jax.eval_shape(
                lambda x, module=layer.module: module.init_with_output(
                    jax.random.key(0), x, Mode()
                ),
                x,
            )
        flops[layer.name] = layer.count * sum(counted)
        counted.clear()
    return flops


def count_parameters(variables: Variables) -> int:
    return sum(
        leaf.size for layer in variables.values() for leaf in jax.tree.leaves(layer["params"])
    )
