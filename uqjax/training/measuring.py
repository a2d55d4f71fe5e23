"""Lets a method measure some of its options on the weights that a job starts from."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from uqjax.core.spec import Spec
from uqjax.errors import InputError
from uqjax.inputs.lazy import spread_rows
from uqjax.machine import hosts
from uqjax.methods.start import Start
from uqjax.options import check_keywords
from uqjax.sampling.damage import block_damage
from uqjax.training import loop
from uqjax.training.job import Job
from uqjax.training.probe import has_new_hidden
from uqjax.training.trial import run_once, some_rows

log = logging.getLogger(__name__)

_EXAMPLES = 512


def with_measured_options(job: Job, chosen: Mapping[str, Any], resumed: Spec | None) -> Spec:
    """Gives the method the options that its hook `measure` returns, and records their names."""
    spec, data = job.spec, job.data
    is_probed = spec.training.linear_probe

    def damage() -> np.ndarray:
        if not (job.inherited or is_probed):
            raise InputError(
                "The damage of dropping a block is measured on a trained network. Give one as "
                "init, and leave none of its layers frozen if it gets a new output layer."
            )
        member = job.inherited[0] if job.inherited else job.body
        if is_probed:
            member = loop.probed(job, member)
        inputs = (data.validation or data.train).inputs
        some = np.asarray(inputs[spread_rows(len(inputs), _EXAMPLES)])
        log.info("Measuring the damage of dropping each block, on %d examples.", len(some))
        # The leader measures for all, because hosts might round differently.
        return np.array(hosts.from_leader(lambda: block_damage(spec, member, some).tolist()))

    def distance() -> float:
        member = job.inherited[0] if job.inherited else job.body
        network = dataclasses.replace(spec.plain_network.split(0)[0], pools=True)

        def measure() -> float:
            features = run_once(network, spec.scaling, member, some_rows(data).inputs)
            return float(np.sqrt(2 * features.var(axis=0, dtype=float).mean()))

        return hosts.from_leader(measure)

    start = Start(
        settings=dict(chosen),
        resumed_method=resumed and resumed.method,
        num_trained=spec.method.num_members if is_probed else len(job.inherited),
        epochs=spec.training.epochs,
        num_blocks=spec.network.num_blocks,
        has_even_depths=spec.architecture.traits.has_even_depths,
        block_damage=damage,
        feature_distance=distance if is_probed and not has_new_hidden(spec) else None,
    )
    measured = spec.method.measure(start)
    check_keywords(measured, type(spec.method))
    spec = dataclasses.replace(spec, method=dataclasses.replace(spec.method, **measured))
    return spec.with_provenance(
        measured=resumed.provenance.measured if resumed else tuple(measured)
    )
