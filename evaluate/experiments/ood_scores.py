"""How well each score of a finished run tells unfamiliar inputs, beside its calibrated entropy."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

import uqjax
from evaluate import hardware
from evaluate.experiments.report import write_report
from uqjax import metrics
from uqjax.core.provenance import key_of
from uqjax.data.examples import load_ood_sets
from uqjax.evaluation.batches import sample_in_batches
from uqjax.evaluation.features import distances
from uqjax.tasks.decisions import Decisions
from uqjax.training.run_data import dataset_of


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m evaluate.experiments.ood_scores", description=__doc__
    )
    add = parser.add_argument
    add("--workdir", type=Path, required=True, help="a classifier's run, with validation data")
    add("--ood", action="append", required=True, help="unfamiliar inputs; may be repeated")
    add("--ood_split", action="append", help="one for all sets, or one for each")
    add("--output", type=Path, required=True, help="for the table and JSON")
    flags = parser.parse_args(argv)
    model = uqjax.load(flags.workdir).uncalibrated()
    data = dataset_of(model.spec)
    if not (model.calibration.known.features and data.validation):
        parser.error("The run needs feature_scores and a validation split.")
    sets = load_ood_sets(flags.ood, flags.ood_split, model.scaling, data.reading)

    results: list[dict[str, Any]] = []
    for mirror in (False, True):
        scaled = uqjax.calibrate(model, folds=0, key=key_of(0), mirror=mirror, scale_samples=False)
        familiar = _scores(scaled, data.require_test().inputs)
        for name, inputs in sets.items():
            figures = _aurocs(familiar, _scores(scaled, inputs))
            results += ({"ood": Path(name).name, "mirror": mirror} | each for each in figures)
    settings = {"ood": flags.ood, "ood_split": flags.ood_split, "hardware": hardware.describe()}
    write_report(flags.output, {"settings": settings, "rows": results}, [_table(results)], {})


def _scores(model: uqjax.Ensemble, inputs: Any) -> dict[str, Any]:
    samples = sample_in_batches(model, inputs, "sampling", model.calibration.sampling)
    prediction = model.task.predict_in_blocks(
        samples, Decisions(model.calibration.decisions.scaling)
    )
    entropy = metrics.entropy(prediction.log_probs, from_logits=True)
    return {"entropy": entropy, "max_logit": -prediction.max_logit} | distances(model, inputs)


def _aurocs(familiar: dict[str, Any], unfamiliar: dict[str, Any]) -> list[dict[str, Any]]:
    pooled = {name: jnp.concatenate([familiar[name], unfamiliar[name]]) for name in familiar}
    is_ood = np.arange(len(pooled["entropy"])) >= len(familiar["entropy"])
    return [
        {"score": name, "auroc": float(metrics.auroc(scores, is_ood))}
        | {
            "gain": list(
                map(
                    float,
                    metrics.bootstrap(_gain, scores, pooled["entropy"], is_ood, key=key_of(0)),
                )
            )
        }
        for name, scores in pooled.items()
    ]


def _gain(scores: Array, entropy: Array, is_ood: Array) -> Array:
    return metrics.auroc(scores, is_ood) - metrics.auroc(entropy, is_ood)


def _table(results: list[dict[str, Any]]) -> list[list[str]]:
    """Lays out each AUROC, with the interval of its difference from that of entropy."""
    rows: dict[tuple[str, str], list[str]] = {}
    for row in results:
        gain = " ({:+.3f} to {:+.3f})".format(*row["gain"][1:]) * (row["score"] != "entropy")
        place = row["score"], str(1 + row["mirror"])
        rows.setdefault(place, list(place)).append(f"{row['auroc']:.3f}{gain}")
    return [["Score", "Views", *dict.fromkeys(row["ood"] for row in results)], *rows.values()]


if __name__ == "__main__":
    main()
