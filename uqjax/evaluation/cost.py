"""What a prediction costs: the parameters, and the FLOPs that its sampler really computes."""

import jax
import numpy as np

from uqjax.core.members import Members
from uqjax.core.sampling import Sampling
from uqjax.evaluation.scoring import Results
from uqjax.machine.devices import examples_per_chunk
from uqjax.machine.stacking import take
from uqjax.models.cost import count_flops, count_parameters
from uqjax.models.network import OUTPUT
from uqjax.sampling import tree
from uqjax.sampling.samplers import (
    SamplerName,
    choose_sampler,
    draw_passes,
    drops_only_blocks,
    tree_sizes,
)


def cost(ensemble: Members, sampling: Sampling, sampler: SamplerName | None = None) -> Results:
    """Counts the parameters, and the FLOPs for one example."""
    scheme, shape = sampling.scheme, ensemble.scaling.work_shape
    flops = count_flops(ensemble.network, ensemble.scaling.prepared_shape())
    trunk, head = (sum(flops[name] for name in part) for part in (ensemble.trunk, ensemble.heads))
    sampler = choose_sampler(ensemble, scheme.noise, sampler, examples := examples_per_chunk(shape))
    heads = scheme.num_distinct * head
    if scheme.noise.output_only:  # Further passes repeat only the output layer's weights.
        weights = count_parameters({OUTPUT: ensemble.heads[OUTPUT]}) // ensemble.num_members
        repeats = scheme.num_distinct - scheme.views * ensemble.num_members
        heads -= repeats * (head - 2 * weights)
    elif sampler == "tree" and drops_only_blocks(scheme.noise):
        heads = _flops_of_trees(ensemble, sampling, flops, tree_sizes(ensemble, examples))
    total = scheme.views * trunk + heads
    shared, own = count_parameters(ensemble.trunk), count_parameters(ensemble.heads)
    return {
        "trunk_flops": trunk,
        "head_flops": head,
        "prediction_flops": total,
        "plain_passes": total / (trunk + head),
        "speedup_over_deep_ensemble": scheme.num_distinct * (trunk + head) / total,
        "trunk_parameters": shared,
        "head_parameters": own // ensemble.num_members,
        "parameters": shared + own,
    }


def _flops_of_trees(
    ensemble: Members, sampling: Sampling, flops: dict[str, int], sizes: tree.Sizes
) -> int:
    """Adds up the layers that run in the prefix tree of each member and view."""
    network, views = ensemble.head_network, sampling.scheme.views
    gates = jax.device_get(_draw_passes(ensemble.weights, sampling).gates)
    trees = (
        tree.count_runs(network, sizes, take(gates, np.s_[view::views, member]))
        for view in range(views)
        for member in range(ensemble.num_members)
    )
    return sum(
        int(runs[x.name]) * flops[x.name] // x.count for runs in trees for x in network.layers
    )


_draw_passes = jax.jit(draw_passes)
