"""Linear searches of a rate. They see validation data alone."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import jax

from uqjax.core.ensemble import Ensemble
from uqjax.data.arrays import Split
from uqjax.data.dataset import Dataset
from uqjax.errors import InputError
from uqjax.evaluation.batches import sample_in_batches
from uqjax.evaluation.scoring import Results, summarise
from uqjax.runs.config import Config, is_run, read_config
from uqjax.runs.run import dataset_of, load, train_run
from uqjax.sampling.sample import with_noise
from uqjax.storage.buckets import as_path
from uqjax.training.job import Job

RESULTS = "tune.json"
_PREFIX = "drop_rate-"


def trial_workdir(workdir: Path, rate: float) -> Path:
    return workdir / f"{_PREFIX}{rate}"


def earlier_rates(workdir: Path) -> list[float]:
    """The rates that a search has begun in `workdir`, which must hold nothing else."""
    strangers = (path for path in workdir.glob("*") if not path.name.startswith((_PREFIX, RESULTS)))
    if workdir.is_file() or any(strangers):
        raise InputError(f"{workdir} exists and is not a search. Choose a new or empty workdir.")
    names = (path.name for path in workdir.glob(f"{_PREFIX}*") if is_run(path))
    return sorted(float(name.removeprefix(_PREFIX)) for name in names)


def try_drop_rate(workdir: Path, job: Job, config: Config, num_samples: int | None) -> Results:
    """Trains, resumes or reuses one run, and scores it."""
    validation = _validation_split(job.data, config)
    return _score(train_run(workdir, job, config), validation, config.seed, num_samples)


def try_sampling_rates(
    workdir: Path, rates: Sequence[float], num_samples: int | None, dataset: str | None
) -> list[Results]:
    """Scores one finished run at each rate, with the same random numbers for all."""
    config, ensemble = read_config(workdir), load(workdir)
    candidates = [with_noise(ensemble, rate) for rate in rates]
    validation = _validation_split(dataset_of(config, dataset), config)
    return [_score(candidate, validation, config.seed, num_samples) for candidate in candidates]


def _score(ensemble: Ensemble, split: Split, seed: int, num_samples: int | None) -> Results:
    samples = sample_in_batches(
        ensemble,
        ensemble.scaling.accept(split.inputs, "the validation inputs"),
        "validating",
        key=jax.random.key(seed),
        num_samples=num_samples,
        batch_size=None,
        progress=True,
    )
    return {"num_examples": len(split.inputs)} | summarise(ensemble.task, samples, split.targets)


def _validation_split(data: Dataset, config: Config) -> Split:
    if data.validation is None:
        raise InputError("Tuning needs validation data, so train with validation_fraction above 0.")
    if data.held_out and _init_may_have_seen_validation(config):
        warnings.warn(
            "The validation data is part of the training split, and init may have trained on it. "
            "Then the search favours low rates; give unseen data as validation_split.",
            stacklevel=2,
        )
    return data.validation


def _init_may_have_seen_validation(config: Config) -> bool:
    """Whether the chain of inits reaches a weights file, or a run that held out less."""
    fraction, seen = config.plan.recipe.validation_fraction, set()
    while config.init and is_run(source := as_path(config.init.source)) and source not in seen:
        seen.add(source)
        config = read_config(source)
        if config.plan.recipe.validation_fraction < fraction:
            return True
    return config.init is not None
