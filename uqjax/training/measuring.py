"""Lets a method measure some of its options on the weights that a job starts from."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from uqjax.core.spec import Spec
from uqjax.data.dataset import Dataset
from uqjax.errors import InputError
from uqjax.inputs.lazy import spread_rows
from uqjax.machine import hosts
from uqjax.methods.start import Start
from uqjax.models.noise import Variables
from uqjax.options import check_keywords
from uqjax.sampling.damage import block_damage

log = logging.getLogger(__name__)

_EXAMPLES = 512


def with_measured_options(
    spec: Spec,
    inherited: list[Variables],
    data: Dataset,
    chosen: Mapping[str, Any],
    resumed: Spec | None,
) -> Spec:
    """Gives the method the options that its hook `measure` returns, and records their names."""

    def damage() -> np.ndarray:
        if not inherited:
            raise InputError(
                "The damage of dropping a block is measured on a trained network. Give one with "
                "these classes as init."
            )
        inputs = (data.validation or data.train).inputs
        some = np.asarray(inputs[spread_rows(len(inputs), _EXAMPLES)])
        log.info("Measuring the damage of dropping each block, on %d examples.", len(some))
        # The leader measures for all, because hosts might round differently.
        return np.array(hosts.from_leader(lambda: block_damage(spec, inherited[0], some).tolist()))

    start = Start(
        settings=dict(chosen),
        resumed_method=resumed and resumed.method,
        num_trained=len(inherited),
        num_blocks=spec.network.num_blocks,
        has_even_depths=spec.architecture.traits.has_even_depths,
        block_damage=damage,
    )
    measured = spec.method.measure(start)
    check_keywords(measured, type(spec.method))
    spec = dataclasses.replace(spec, method=dataclasses.replace(spec.method, **measured))
    return spec.with_provenance(measured=tuple(measured))
