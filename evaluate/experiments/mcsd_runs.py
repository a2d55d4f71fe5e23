"""One method and seed of the MCSD paper's tables: trained, tuned on validation data, scored."""

import dataclasses
import json
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from evaluate import hardware
from evaluate.experiments.commands import run
from uqjax import metrics
from uqjax.files import write_json

_SCORES = ("error", "brier_top_label", "ece", "nll", "brier")


@dataclasses.dataclass(frozen=True)
class Protocol:
    """What all runs share.

    Attributes:
        training: Flags of `uqjax train`.
        drop_rates: For each method that has a rate, those to train with.
        sampling_factors: The sampling rates to try, as multiples of the best drop rate.
    """

    dataset: str
    ood: str | None
    training: list[str]
    drop_rates: dict[str, list[float]]
    sampling_factors: list[float]
    num_samples: int


class Outcome(NamedTuple):
    """`predictions` holds the averaged `logits`, the `labels` and any `ood_logits`."""

    figures: dict[str, Any]
    predictions: dict[str, np.ndarray]


def outcome(protocol: Protocol, workdir: Path, method: str, seed: int) -> Outcome:
    """Does whatever is still missing in `workdir`."""
    folder = workdir / f"{method}-{seed}"
    record, averaged = folder / "outcome.json", folder / "averaged.npz"
    settings = dataclasses.asdict(protocol)
    if not record.exists() or json.loads(record.read_bytes())["protocol"] != settings:
        trained, choices = _train(protocol, workdir, method, seed)
        scores = _score(protocol, trained, choices.get("sampling_rate"), averaged)
        figures = {"seed": seed} | scores | choices | {"hardware": hardware.describe()}
        write_json(record, {"protocol": settings, "figures": figures})
    with np.load(averaged) as predictions:
        return Outcome(json.loads(record.read_bytes())["figures"], dict(predictions))


def _train(
    protocol: Protocol, workdir: Path, method: str, seed: int
) -> tuple[Path, dict[str, Any]]:
    """The finished run, and the rates that validation NLL chose for it."""
    folder, passes = workdir / f"{method}-{seed}" / "run", protocol.num_samples
    flags = {"method": method, "dataset": protocol.dataset, "seed": seed, "workdir": folder}
    if method == "deterministic":
        run("train", *protocol.training, **flags)
        return folder, {}
    if method == "sbn":
        outcome(protocol, workdir, "deterministic", seed)
        run("train", init=workdir / f"deterministic-{seed}" / "run", num_samples=passes, **flags)
        return folder, {}

    rates = protocol.drop_rates[method]
    if seed:  # The drop rate is searched once.
        rates = [outcome(protocol, workdir, method, 0).figures["drop_rate"]]
    trained = run("tune", *protocol.training, "--rates", *rates, num_samples=passes, **flags)
    rates = [round(factor * trained["drop_rate"], 6) for factor in protocol.sampling_factors]
    sampled = run("tune", "--rates", *rates, workdir=trained["workdir"], num_samples=passes)
    trials = [
        {name: value for name, value in trial.items() if name.endswith(("rate", "error", "nll"))}
        for trial in trained["trials"] + sampled["trials"]
    ]
    choices = {"drop_rate": trained["drop_rate"], "sampling_rate": sampled["sampling_rate"]}
    return Path(trained["workdir"]), choices | {"validation": trials}


def _score(
    protocol: Protocol, trained: Path, sampling_rate: float | None, averaged: Path
) -> dict[str, Any]:
    """The figures on the test split. The samples are large, so only their average is kept."""
    samples = averaged.with_name("samples.npz")
    flags = {"ood": protocol.ood, "num_samples": protocol.num_samples, "save_samples": samples}
    results = run("evaluate", workdir=trained, sampling_rate=sampling_rate, **flags)
    with np.load(samples) as saved:
        labels = saved["labels"]
        means: dict[str, Any] = {
            name: metrics.log_mean_probs(saved[name], from_logits=True)
            for name in ("logits", "ood_logits")
            if name in saved
        }
    np.savez(averaged, labels=labels, **means)
    samples.unlink()

    def interval(metric: Any, **options: Any) -> list[float]:
        options |= {"key": jax.random.key(0), "from_logits": True}
        return list(map(float, metrics.bootstrap(metric, means["logits"], labels, **options)[1:]))

    figures = {name: results[name] for name in ("num_examples", *_SCORES)}
    figures["intervals"] = results["intervals"] | {
        "brier_top_label": interval(metrics.brier_score, top_label=True),
        "ece": interval(metrics.expected_calibration_error),
    }
    if "ood" in results:
        figures |= {"ood_auroc": results["ood"]["auroc"], "ood_entropy": results["ood"]["entropy"]}
    if "noise_free" in results:
        figures["noise_free"] = {n: results["noise_free"][n] for n in ("error", "ece", "nll")}
    return figures
