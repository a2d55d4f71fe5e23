"""Turns the weights that a user has trained elsewhere into a model to start from."""

from typing import Any

import numpy as np

from uqjax.core.members import Members
from uqjax.data.options import DataOptions
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.models.own import OwnArchitecture
from uqjax.options import names_of
from uqjax.training.resolve import resolve


def from_own_weights(given: dict[str, Any], own: OwnArchitecture, weights: Any) -> Ensemble:
    """Returns a plain network with these weights, for the data that the request `given` names."""
    of_data = {n: x for n, x in given.items() if n in ("dataset", "task", *names_of(DataOptions))}
    spec = resolve(of_data | {"method": "deterministic", "model": own}).spec
    if spec.task.classes is None:
        raise InputError(
            "Weights as init are for classes, because uqjax has its own form of regression "
            "outputs. Give your trained network as trunk instead."
        )
    # They may have learned any row of the training split, and there is no list of those.
    spec = spec.with_provenance(from_outside=True, rows={"training": np.zeros(0, np.uint64)})
    return Ensemble.of(
        Members.of_members(spec, [own.trained_variables(weights, spec.variable_shapes())])
    )
