"""Trains and scores one job of the experiment `from_scratch`."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

import uqjax
from evaluate.experiments import from_scratch_plan as plan
from evaluate.experiments.from_scratch_plan import Job, Record
from uqjax import methods
from uqjax.core.members import Members
from uqjax.core.sampling import Sampling
from uqjax.data.arrays import Split
from uqjax.data.examples import load_ood_sets
from uqjax.evaluation import scoring
from uqjax.evaluation.batches import sample_in_batches
from uqjax.evaluation.corruptions import made_sets, score_corruptions
from uqjax.evaluation.cost import cost
from uqjax.machine.stacking import take
from uqjax.models.noise import BranchNoise, Noise
from uqjax.tasks.losses import fit_scaling, scaled_losses
from uqjax.training.run_data import dataset_of

VIEWS, SAMPLES, MEMBERS = 2, 32, 4
# The test rows are kept as the means of so many parts, which is enough for paired intervals.
_PARTS = 50
_CORRUPTED_ROWS = 400
_MAIN = ("error", "nll", "ece")


@dataclasses.dataclass(frozen=True)
class _RisingNoise(BranchNoise):
    progress: Any = 1.0

    def at_progress(self, progress: Array) -> Noise:
        return dataclasses.replace(self, progress=progress)

    def keep_prob(self, depth: Array) -> Array:
        return 1 - self.progress * self.rate * depth


@dataclasses.dataclass(frozen=True, kw_only=True)
class RisingMCSD(methods.MCSD):
    """MCSD whose rate rises evenly from 0 during training."""

    name = "rising_mcsd"

    def training_noise(self) -> Noise:
        return _RisingNoise(self.drop_rate or 0.0, per_example=True)


class Setup(NamedTuple):
    """What all jobs on one data set share. `options` are keywords of `uqjax.fit`."""

    workdir: Path
    model: str
    dataset: str
    options: dict[str, Any]
    ood: list[str]
    ood_split: str


def trained(job: Job, setup: Setup) -> uqjax.Ensemble:
    """Trains the job's model, or loads it, with any that it starts from."""
    base = job.base
    if job.kind == plan.ENSEMBLE:
        return _joined([trained(base.but(seed=seed), setup) for seed in plan.SEEDS])
    method = {plan.DROPOUT: "mc_dropout", plan.SBN: "sbn", plan.HEADS: "sub_ensemble"}.get(
        job.kind, "mcsd" if job.drop_rate else "deterministic"
    )
    options: dict[str, Any] = setup.options | {
        "epochs": job.epochs,
        "weight_decay": job.weight_decay,
    }
    options |= {"drop_rate": job.drop_rate} if job.drop_rate else {}
    key = jax.random.key(job.seed)
    if job.kind == plan.RISING:
        method = methods.register(RisingMCSD).name
    elif job.kind in plan.AVERAGED.values():
        options["ema"] = True
    elif job.kind == plan.SBN:
        options |= {"init": trained(base, setup), "epochs": 0}
    elif job.kind in (plan.HEADS, plan.MCSD_HEADS):
        options |= {"init": trained(base, setup), "num_members": MEMBERS, "head_depth": 1}
    elif job.kind == plan.DAMAGE:
        measuring = {"init": trained(base, setup), "epochs": 0, "block_rates": "measured"}
        how: Any = options | measuring | {"calibrate": False}
        measured: Any = uqjax.fit(method, None, setup.dataset, key=key, **how).spec.method
        options["block_rates"] = measured.block_rates
    is_sampled = job.drop_rate or job.kind == plan.SBN
    options |= {"views": VIEWS, "feature_scores": False, "workdir": setup.workdir / job.name}
    options |= {"num_samples": SAMPLES} if is_sampled else {}
    return uqjax.fit(method, setup.model, setup.dataset, key=key, **options)


def _joined(networks: list[uqjax.Ensemble]) -> uqjax.Ensemble:
    spec = dataclasses.replace(
        networks[0].spec, method=methods.DeepEnsemble(num_members=len(networks))
    )
    return uqjax.Ensemble.of(Members.of_members(spec, [each.member(0) for each in networks]))


def scored(model: uqjax.Ensemble, setup: Setup) -> Record:
    """Scores the model as it predicts by default, at its training rate, and without noise."""
    data = dataset_of(model.spec)
    assert data.validation is not None
    oods = (
        load_ood_sets(setup.ood, setup.ood_split, model.scaling, data.reading) if setup.ood else {}
    )
    default = model.calibration.sampling.changed(model.spec, views=VIEWS)
    count = SAMPLES if model.noise.is_random else None
    own = model.uncalibrated().calibration.sampling
    ways = {
        "default": default,
        "sampled": own.changed(model.spec, views=VIEWS, num_samples=count),
        "noise_free": default.without_noise(),
    }
    distinct = {sampling.identity: sampling for sampling in ways.values()}
    found = {
        identity: _figures(model, sampling, data.validation, data.require_test(), oods)
        for identity, sampling in distinct.items()
    }
    return {name: found[sampling.identity] for name, sampling in ways.items()}


def _figures(
    model: uqjax.Ensemble, sampling: Sampling, validation: Split, test: Split, oods: dict[str, Any]
) -> Record:
    task, scheme = model.task, sampling.scheme

    def sampled(inputs: Any) -> Any:
        return sample_in_batches(model, inputs, "scoring", sampling, pad_to=len(test.targets))

    held, samples = sampled(validation.inputs), sampled(test.inputs)
    curve, least = [], VIEWS * scheme.num_members
    for count in (least * 2**n for n in range(8) if least * 2**n <= scheme.num_samples):
        scaling = fit_scaling(task, take(held, slice(count)), validation.targets)
        losses = scaled_losses(task, take(samples, slice(count)), test.targets, scaling)
        passes = cost(model, sampling.changed(model.spec, num_samples=count))["plain_passes"]
        curve.append({"samples": count, "plain_passes": passes, "nll": losses["nll"].mean()})
    prediction = task.predict_in_blocks(samples, scaling)
    corrupted = score_corruptions(
        model.with_decisions(scaling, sampling),
        sampling,
        made_sets(model, test.take(np.arange(min(len(test.targets), _CORRUPTED_ROWS)))),
    )
    detection = {
        Path(name).stem: scoring.score_ood(task, samples, sampled(inputs))
        for name, inputs in oods.items()
    }
    fitted = scaled_losses(task, held, validation.targets, scaling)
    parts = min(_PARTS, len(test.targets))
    found = {
        "sampling_rate": scheme.rate,
        "validation_nll": fitted["nll"].mean(),
        **_main(scoring.summarise_prediction(task, prediction, test.targets)),
        "raw": _main(scoring.summarise(task, samples, test.targets)),
        "nll_by_part": [part.mean() for part in np.array_split(losses["nll"], parts)],
        "curve": curve,
        "by_severity": {s: _main(x["calibrated"]) for s, x in corrupted["by_severity"].items()},
        "ood": {
            name: {key: x.get(key) for key in ("auroc", "auroc_mutual_information")}
            for name, x in detection.items()
        },
    }
    return dict(jax.tree.map(lambda x: x if isinstance(x, int) else round(float(x), 5), found))


def _main(figures: Record) -> Record:
    return {name: figures[name] for name in _MAIN}
