"""How well `uqjax.label_issues` finds the wrong labels of CIFAR-10N, beside cleanlab.

It needs cleanlab, which nothing else does. A finished run is not trained again.
"""

import argparse
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import scale

import uqjax
from evaluate import hardware
from evaluate.experiments.commands import run
from evaluate.experiments.flags import count
from evaluate.experiments.report import write_report
from uqjax.core.trunk_features import CachedFeatures
from uqjax.data.examples import load_unlabelled
from uqjax.runs.results import RESULTS

# Each is a C of logistic regression. The table shows the best one, chosen with the true labels.
_STRENGTHS = (0.001, 0.003, 0.01, 0.1, 1.0)


def by_cleanlab(features: np.ndarray, labels: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    """Yields its scores, of which high is suspect, and its number of wrong labels."""
    from cleanlab.count import num_label_issues
    from cleanlab.rank import get_label_quality_scores

    for strength in _STRENGTHS:
        model = LogisticRegression(C=strength, max_iter=300)
        probs = cross_val_predict(model, scale(features), labels, cv=5, method="predict_proba")
        for method in ("self_confidence", "normalized_margin", "confidence_weighted_entropy"):
            quality = get_label_quality_scores(labels, probs, method=method)
            yield -quality, int(num_label_issues(labels, probs))


def _trunk_features(model: uqjax.Ensemble, images: np.ndarray) -> np.ndarray:
    reading = model.spec.reading_of_new_data({})
    inputs = load_unlabelled(images, model.scaling, reading, None, "all").inputs
    cached = CachedFeatures(model.spec, model.trunk, inputs)
    pieces = np.array_split(np.arange(len(images)), len(images) // 500 + 1)
    return np.concatenate([cached[rows] for rows in pieces])


def main(argv: Sequence[str] | None = None) -> None:
    prog = "python -m evaluate.experiments.wrong_labels"
    parser = argparse.ArgumentParser(prog, description=__doc__)
    add = parser.add_argument
    add("--dataset", type=Path, required=True, help="CIFAR-10 as an .npz file")
    add("--labels", type=Path, required=True, help="an .npz file with `labels` for its x_train")
    add("--rows", type=count, default=10_000, metavar="N", help="by default the first 10,000")
    add("--workdir", type=Path, default=Path("runs/wrong_labels"))
    add("--output", type=Path, help="for the table; by default the workdir")
    flags = parser.parse_args(argv)
    clean, labels = np.load(flags.dataset), np.load(flags.labels)["labels"][: flags.rows]
    images, is_wrong = clean["x_train"][: flags.rows], labels != clean["y_train"][: flags.rows]
    flags.workdir.mkdir(parents=True, exist_ok=True)
    test = {name: clean[name][:200] for name in ("x_test", "y_test")}
    data, workdir = flags.workdir / "noisy.npz", flags.workdir / "run"
    np.savez(data, x_train=images, y_train=labels, classes=clean["classes"], **test)
    if not (workdir / RESULTS).exists():
        run("train", init="facebook/dinov2-small", dataset=data, workdir=workdir)

    model, began = uqjax.load(workdir), time.perf_counter()
    found = uqjax.label_issues(model, data)
    seconds, scores = (
        time.perf_counter() - began,
        found["score"][np.argsort(np.int32(found["name"]))],
    )
    theirs = by_cleanlab(_trunk_features(model, images), labels)
    entrants = {
        "`label_issues`": (scores, round(scores.sum())),
        "cleanlab": max(theirs, key=lambda each: average_precision_score(is_wrong, each[0])),
    }
    results = {
        name: {"average_precision": average_precision_score(is_wrong, x), "num_wrong": number}
        for name, (x, number) in entrants.items()
    }
    rows = [["", "Average precision", f"Estimate of the {is_wrong.sum()} wrong labels"]]
    rows += [[n, f"{x['average_precision']:.3f}", str(x["num_wrong"])] for n, x in results.items()]
    contents = {"hardware": hardware.describe(), "seconds": round(seconds), "entrants": results}
    write_report(flags.output or flags.workdir, contents, [rows], {})


if __name__ == "__main__":
    main()
