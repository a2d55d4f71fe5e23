"""The mean and the spread of one job's scores over several seeds."""

from collections.abc import Mapping

from uqjax.comparison.records import as_predicted, mean_and_std, scores_of
from uqjax.comparison.tables import RAW_SCORES, score_title, shown
from uqjax.evaluation.scoring import Results, is_scaled
from uqjax.storage.formatting import figure, table


def summarise_seeds(runs: Mapping[int, Results]) -> Results:
    """Returns each run's results, with the mean and the sample standard deviation of the scores."""
    every = list(runs.values())
    raw = mean_and_std(list(map(scores_of, every)))
    calibrated = mean_and_std([scores_of(as_predicted(results)) for results in every])
    return {"seeds": list(runs)} | raw | {"calibrated": calibrated, "runs": every}


def seeds_as_text(summary: Results) -> str:
    """Returns a table with a row for each seed. The calibrated scores come first."""
    any_scaled = any(map(is_scaled, summary["runs"]))

    def scores(results: Results) -> dict[str, float]:
        raw, predicted = scores_of(results), scores_of(as_predicted(results))
        found = {name: (predicted if any_scaled else raw)[name] for name in shown(list(raw))}
        return found | {f"raw {n}": raw[n] for n in RAW_SCORES if n in raw and any_scaled}

    rows = dict(
        zip((f"seed {s}" for s in summary["seeds"]), map(scores, summary["runs"]), strict=True)
    )
    titles = [score_title(name) for name in next(iter(rows.values()))]
    if len(rows) > 1:
        rows |= mean_and_std(list(rows.values()))
    body = [[title, *map(figure, row, row.values())] for title, row in rows.items()]
    return "\n" + table([["", *titles], *body])
