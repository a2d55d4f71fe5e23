"""Sets each method's predictions against human votes, in a table and a plot."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import optimize, special, stats

from evaluate.experiments.report import Rows, dots, write_report

_RESAMPLES = 1000
_GAP = "Less the plain network's"
_COMPARED = {"scaled_cross_entropy": "scaled cross-entropy", "rank_correlation": "rank correlation"}


def write(
    output: Path,
    settings: dict[str, Any],
    logits: Mapping[str, np.ndarray],
    labels: np.ndarray,
    votes: np.ndarray,
    is_for_fitting: np.ndarray,
) -> None:
    """The first method of `logits` is the baseline."""
    found = {name: figures(each, labels, votes, is_for_fitting) for name, each in logits.items()}
    baseline = next(iter(found.values()))
    methods: dict[str, dict[str, Any]] = {}
    for method, ours in found.items():
        methods[method] = {name: float(values[0]) for name, values in ours.items()}
        for name in _COMPARED:
            gaps = ours[name] - baseline[name]
            interval = np.quantile(gaps[1:], [0.025, 0.975]).tolist()
            methods[method][f"{name}_gap"] = [float(gaps[0]), *interval]
    results = {
        "settings": settings,
        "num_scored": int((~is_for_fitting).sum()),
        # No prediction has a lower cross-entropy than the votes' own entropy.
        "human_entropy": float(stats.entropy(votes[~is_for_fitting], axis=1).mean()),
        "methods": methods,
    }
    panels = [
        partial(
            dots,
            {method: row[f"{name}_gap"] for method, row in list(methods.items())[1:]},
            f"{label}, less the plain network's\n({better} is better)",
            {"plain network": 0},
        )
        for (name, label), better in zip(_COMPARED.items(), ("lower", "higher"), strict=True)
    ]
    write_report(output, results, [_table(methods)], {"against_people": [panels]})


def figures(
    logits: np.ndarray, labels: np.ndarray, votes: np.ndarray, is_for_fitting: np.ndarray
) -> dict[str, np.ndarray]:
    """Returns each figure first, and after those of `_COMPARED` their values in resamples.

    Votes are softer than labels, so any softer prediction gains on them. Every method therefore
    gets a temperature that is fitted to votes.
    """

    def cross_entropies(rows: np.ndarray, temperature: float) -> np.ndarray:
        return -(votes[rows] * special.log_softmax(logits[rows] / temperature, axis=1)).sum(axis=1)

    temperature = optimize.minimize_scalar(
        lambda t: cross_entropies(is_for_fitting, t).mean(), bounds=(0.05, 20)
    ).x
    scored = ~is_for_fitting
    scaled = cross_entropies(scored, temperature)
    ours = stats.entropy(special.softmax(logits[scored] / temperature, axis=1), axis=1)
    # Rounding keeps equal votes for other classes tied.
    theirs = stats.entropy(votes[scored], axis=1).round(9)
    random, size = np.random.default_rng(0), len(scaled)
    resamples = [np.arange(size), *random.integers(size, size=(_RESAMPLES, size))]
    return {
        "error": np.array([np.mean(logits[scored].argmax(axis=1) != labels[scored])]),
        "cross_entropy": np.array([cross_entropies(scored, 1).mean()]),
        "temperature": np.array([temperature]),
        "scaled_cross_entropy": np.array([scaled[rows].mean() for rows in resamples]),
        "rank_correlation": np.array([stats.spearmanr(ours[r], theirs[r])[0] for r in resamples]),
    }


def _table(methods: Mapping[str, Mapping[str, Any]]) -> Rows:
    compared = "Scaled cross-entropy", _GAP, "Rank correlation of entropy", _GAP
    rows = [["Method", "Error", "Cross-entropy", "Temperature", *compared]]
    for number, (method, row) in enumerate(methods.items()):
        cells = [f"{row['error']:.2%}", f"{row['cross_entropy']:.3f}", f"{row['temperature']:.2f}"]
        for name in _COMPARED:
            gap = "{:+.3f} ({:+.3f} to {:+.3f})".format(*row[f"{name}_gap"])
            cells += [f"{row[name]:.3f}", gap * (number > 0)]
        rows.append([method, *cells])
    return rows
