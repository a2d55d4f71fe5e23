"""Gives each block of a trained network a drop rate that suits how much it is needed."""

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
from uqjax.methods.mcsd import MCSD
from uqjax.models.architecture import Architecture
from uqjax.models.noise import Variables
from uqjax.sampling.damage import block_damage

log = logging.getLogger(__name__)

_EXAMPLES = 512
# By default, a pass is expected to lie this many nats from the full-depth prediction.
_EXPECTED_DAMAGE = 0.035
# A block that does nothing would otherwise take all of the rate, and leave no noise.
_LEAST_DAMAGE = 1e-3


def with_block_rates(
    spec: Spec,
    inherited: list[Variables],
    data: Dataset,
    chosen: Mapping[str, Any],
    *,
    is_new: bool,
) -> Spec:
    """Measures MCSD's `block_rates` if they are asked for, or are the default of a new run."""
    method = spec.method
    if not isinstance(method, MCSD):
        return spec
    is_built_in = isinstance(spec.architecture, Architecture)
    if method.block_rates not in (None, "linear") and not is_built_in:
        raise InputError("block_rates is for the built-in models, so leave it out.")
    # A rate that was given stays a rate of the linear rule, unless that is asked to change too.
    is_open = all(
        chosen.get(name) is None for name in ("block_rates", "drop_rate", "sampling_rate")
    )
    has_trained = len(inherited) == method.num_members and is_built_in and type(method) is MCSD
    if not (method.block_rates == "measured" or (is_new and is_open and has_trained)):
        return spec
    if not inherited:
        raise InputError(
            "Block rates are measured on a trained network. Give one with these classes as init."
        )
    inputs = (data.validation or data.train).inputs
    some = np.asarray(inputs[spread_rows(len(inputs), _EXAMPLES)])
    log.info("Measuring the damage of dropping each block, on %d examples.", len(some))
    # The leader measures for all, because hosts might round differently.
    damage = hosts.from_leader(lambda: block_damage(spec, inherited[0], some).tolist())
    shares, rate = rates_for(np.array(damage))
    in_trunk = (0.0,) * spec.trunk.num_blocks
    rate = min(rate, method.default_rate(spec.network.num_blocks))
    method = dataclasses.replace(
        method,
        block_rates=in_trunk + shares,
        drop_rate=rate if chosen.get("drop_rate") is None else method.drop_rate,
        sampling_rate=chosen.get("sampling_rate"),
    )
    measured = ["block_rates"]
    if chosen.get("drop_rate") is None:
        measured += ["drop_rate", *["sampling_rate"] * (chosen.get("sampling_rate") is None)]
    spec = dataclasses.replace(spec, method=method.adapt({}, spec.network.num_blocks))
    return spec.with_provenance(measured=tuple(measured))


def rates_for(damage: np.ndarray) -> tuple[tuple[float, ...], float]:
    """Returns each block's share of the drop rate, and a drop rate that does little damage.

    The shares fall with the square of the damage, and the least harmful block has 1.
    """
    if not np.isfinite(damage).all():
        raise InputError(
            "init predicts NaN or infinity without a block. Set block_rates to linear."
        )
    damage = np.maximum(damage, _LEAST_DAMAGE)
    shares = np.square(damage.min() / damage)
    rate = _EXPECTED_DAMAGE / (shares @ damage)
    return tuple(shares.round(3).tolist()), float(f"{rate:.2g}")
