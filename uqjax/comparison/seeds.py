"""The mean and the spread of one job's scores over several seeds."""

from collections.abc import Mapping

import numpy as np

from uqjax.comparison.tables import score_title, scores_of
from uqjax.evaluation.scoring import Results
from uqjax.storage.formatting import figure, table


def summarise_seeds(runs: Mapping[int, Results]) -> Results:
    """Returns each run's results, with the mean and the sample standard deviation of the scores."""
    scores = [scores_of(results) for results in runs.values()]
    columns = {name: [each[name] for each in scores] for name in scores[0]}
    return {
        "seeds": list(runs),
        "mean": {name: float(np.mean(x)) for name, x in columns.items()},
        "std": {n: float(np.std(x, ddof=1)) if len(x) > 1 else None for n, x in columns.items()},
        "runs": list(runs.values()),
    }


def seeds_as_text(summary: Results) -> str:
    seeds = zip(summary["seeds"], summary["runs"], strict=True)
    rows = {f"seed {seed}": scores_of(results) for seed, results in seeds}
    rows |= {name: summary[name] for name in ("mean", "std") if len(summary["seeds"]) > 1}
    body = [[title, *map(figure, row, row.values())] for title, row in rows.items()]
    return "\n" + table([["", *map(score_title, summary["mean"])], *body])
