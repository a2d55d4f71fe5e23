"""Whether the methods beat a calibrated plain network, starting from trained weights.

`public` takes weights for the data's own classes. `frozen` puts new heads on a pretrained trunk.
"""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from evaluate import hardware
from evaluate.experiments.commands import run
from evaluate.experiments.flags import Parser, count
from evaluate.experiments.report import write_report
from uqjax import metrics
from uqjax.cli.flags import Parser as FlagParser
from uqjax.cli.job_flags import add_job_flags, job_settings
from uqjax.evaluation.predictions import Predictions, read_predictions
from uqjax.runs.fit import prepare, train
from uqjax.runs.journal import Saving
from uqjax.storage.files import write_json
from uqjax.tasks.losses import by_example, fit_scaling

_HEADS = "--method=sub_ensemble --new_output"
# The flags of each model. The baseline is the best of the plain ones on validation data.
SETUPS = {
    "public": {
        "as published": "--method=deterministic --epochs=0",
        "fine-tuned": "--method=deterministic",
        "MCSD": "--method=mcsd",
        "MCSD, linear rates": "--method=mcsd --block_rates=linear",
        "sub-ensemble": "--method=sub_ensemble --num_members=4",
    },
    "frozen": {
        "linear head": "--method=deterministic --head_depth=0 --new_output",
        "one head, no dropout": f"{_HEADS} --num_members=1 --head_dropout=0",
        "one head": f"{_HEADS} --num_members=1",
        "five heads, no dropout": f"{_HEADS} --head_dropout=0",
        "five heads": _HEADS,
    },
}


@dataclasses.dataclass(frozen=True)
class Scored:
    """One way to predict: its NLL on validation data, and its losses on each test example."""

    validation_nll: float
    nll: np.ndarray
    error: np.ndarray

    @classmethod
    def of(cls, predictions: Predictions, scale_samples: bool) -> "Scored":
        task, validation = predictions.task, predictions.validation
        assert validation is not None
        decisions = fit_scaling(task, *validation, scale_samples)
        held_out, test = (
            by_example(task, task.as_samples(task.predict_in_blocks(samples, decisions)), targets)
            for samples, targets in (validation, (predictions.samples, predictions.targets))
        )
        return cls(float(held_out["nll"].mean()), test["nll"], test["error"])


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser("against_one_pass", __doc__, "digits")
    add = parser.add_argument
    add("--setup", choices=SETUPS, default="public", help="by default public")
    add("--init", required=True, help="the trained weights")
    add("--only", nargs="+", metavar="MODEL", help="the names of the models to run")
    add("--num_samples", type=count, default=32, help="T for MCSD; by default 32")
    add("--views", choices=("one", "both"), default="both", help="both adds mirrored samples")
    flags, training = parser.parse(argv)
    models = SETUPS[flags.setup]
    parser.check_only(flags.only, models)
    if flags.ood or flags.seeds > 1:
        parser.error("This experiment has one seed and no OOD set. See ood_scores for the latter.")

    training = [f"--dataset={flags.dataset}", f"--init={flags.init}", *training]
    mirrors = (False, True) if flags.views == "both" else (False,)
    samples, searches = {}, {}
    for name in flags.only or models:
        folder = flags.workdir / "_".join(name.replace(",", "").lower().split())
        searches[name] = _train_and_tune(
            folder, [*training, *models[name].split()], flags.num_samples
        )
        for mirror in mirrors:
            samples[name, mirror] = _samples(folder, searches[name], flags.num_samples, mirror)
    rows = _compare(samples)
    settings = {"training": training, "num_samples": flags.num_samples}
    results = {"settings": settings | {"hardware": hardware.describe()}, "searches": searches}
    write_report(flags.output, results | {"rows": rows}, [_table(rows)], {})


def _train_and_tune(folder: Path, training: list[str], num_samples: int) -> dict[str, Any]:
    """Trains or resumes one model, and returns the search for its sampling rate if it has one."""
    parser, workdir = FlagParser("train", None), folder / "run"
    add_job_flags(parser, training)
    job = prepare(job_settings(parser.parse(training)) | {"calibrate": False}, workdir)
    if not train(job, workdir, Saving()).noise.is_random:
        return {}
    if not (record := folder / f"search-{num_samples}.json").exists():
        found = run("tune", workdir=workdir, num_samples=num_samples, scale_samples=False)
        kept = ("sampling_rate", "scaled_nll")
        trials = [{name: trial[name] for name in kept} for trial in found["trials"]]
        write_json(
            record, {n: found[n] for n in ("sampling_rate", "bracketed")} | {"trials": trials}
        )
    return dict(json.loads(record.read_bytes()))


def _samples(
    folder: Path, search: Mapping[str, Any], num_samples: int, mirror: bool
) -> Predictions:
    path = folder / f"samples-{num_samples}{'-mirror' * mirror}.npz"
    if not path.exists():
        noise = (
            {"sampling_rate": search["sampling_rate"], "num_samples": num_samples} if search else {}
        )
        run("evaluate", workdir=folder / "run", save_samples=path, mirror=mirror, **noise)
    return read_predictions(path)


def _compare(samples: Mapping[tuple[str, bool], Predictions]) -> list[dict[str, Any]]:
    """Sets each model beside the best plain one with the same views, and beside one plain pass."""
    plain = [name for (name, mirror), each in samples.items() if len(each.samples) == 1]
    if not plain:
        raise SystemExit("Name at least one plain model, which has one sample, as the baseline.")
    scored = {(*key, s): Scored.of(each, s) for key, each in samples.items() for s in (False, True)}

    def best(mirror: bool, scale_samples: bool) -> str:
        return min(plain, key=lambda name: scored[name, mirror, scale_samples].validation_nll)

    rows = []
    for (name, mirror, scale_samples), ours in scored.items():
        if scale_samples and len(samples[name, mirror].samples) == 1:
            continue
        baseline = best(mirror, scale_samples)
        equal, single = (
            scored[baseline, mirror, scale_samples],
            scored[best(False, False), False, False],
        )
        rows.append(
            {"model": name, "mirror": mirror, "scale_samples": scale_samples, "baseline": baseline}
            | {"error": float(ours.error.mean()), "nll": float(ours.nll.mean())}
            | {"error_difference": _paired(lambda a, b: (a - b).mean(), ours.error, equal.error)}
            | {"over_equal_views": _paired(_ratio, ours.nll, equal.nll)}
            | {"over_one_pass": _paired(_ratio, ours.nll, single.nll)}
        )
    return rows


def _ratio(ours: jax.Array, theirs: jax.Array) -> jax.Array:
    return ours.mean() / theirs.mean()


def _paired(figure: Any, ours: np.ndarray, theirs: np.ndarray) -> list[float]:
    """Returns a figure, and the bounds of its 95% interval over test examples."""
    return list(map(float, metrics.bootstrap(figure, ours, theirs, key=jax.random.key(0))))


def _table(rows: list[dict[str, Any]]) -> list[list[str]]:
    titles = ["Model", "Views", "Temperatures", "Error", "Scaled NLL", "Error less the baseline's"]
    table = [[*titles, "NLL over the baseline's", "NLL over one pass's"]]
    for row in rows:
        counts = [str(1 + row[name]) for name in ("mirror", "scale_samples")]
        error = "{:+.2%} ({:+.2%} to {:+.2%})".format(*row["error_difference"])
        equal, single = (
            "{:.3f} ({:.3f} to {:.3f})".format(*row[name])
            for name in ("over_equal_views", "over_one_pass")
        )
        compared = ["", "the baseline"] if row["model"] == row["baseline"] else [error, equal]
        figures = [f"{row['error']:.2%}", f"{row['nll']:.4f}", *compared, single * row["mirror"]]
        table.append([row["model"], *counts, *figures])
    return table if any(row["mirror"] for row in rows) else [line[:-1] for line in table]


if __name__ == "__main__":
    main()
