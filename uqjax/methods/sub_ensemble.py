"""Deep sub-ensembles (Valdenegro-Toro)."""

import dataclasses

from uqjax.methods.base import Method, head_depth_option, num_members_option


@dataclasses.dataclass(frozen=True, kw_only=True)
class SubEnsemble(Method):
    """The paper's Algorithm 1: one whole network, then fresh heads on its frozen trunk.

    `head_depth=K` is the paper's SE-K.
    """

    name = "sub_ensemble"
    # Linear heads on a frozen trunk would all converge to the same function.
    hidden_on_pretrained = 256

    num_members: int = num_members_option(5)
    head_depth: int | str | None = head_depth_option(1)
