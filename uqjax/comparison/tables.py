"""The comparison's table: as records, text, CSV and LaTeX."""

import csv
import io
import math
from pathlib import Path
from typing import Any

import numpy as np

from uqjax.comparison.entries import Entry
from uqjax.comparison.groups import Groups
from uqjax.evaluation.intervals import paired_difference
from uqjax.evaluation.scoring import Results, by_example, is_scaled
from uqjax.storage.formatting import FIGURE_NAMES, figure, printable, spreadsheet_text, table

SCORES = ("error", "rmse", "nll", "crps", "brier", "ece")
# Beside calibrated figures, tables show these raw ones, which papers report.
RAW_SCORES = ("nll", "ece")
_LATEX = str.maketrans(
    {c: "\\" + c for c in "&%$#_{}"}
    | {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\\": r"\textbackslash{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
    | {"[": "{[}", "*": "{*}"}  # After a line break, these would be read as its arguments.
)


def scores_of(results: Results) -> dict[str, float]:
    """Picks the scores that tables show. The AUROC of each further OOD set has that set's name."""
    scores = {name: results[name] for name in SCORES if name in results}
    scores |= {"ood_auroc": results["ood"]["auroc"]} if "ood" in results else {}
    _, *others = results.get("ood_sets", {"": None}).items()
    scores |= {f"ood_auroc {name}": ood["auroc"] for name, ood in others}
    return {name: math.inf if value is None else value for name, value in scores.items()}


def calibrated_scores_of(results: Results) -> dict[str, float]:
    """Does what `scores_of` does for what `predict` gives. A file's predictions are as they are."""
    return scores_of(results | results.get("calibrated", {}))


def score_title(name: str) -> str:
    if name.startswith("raw "):
        return f"raw {score_title(name.removeprefix('raw '))}"
    score, _, ood_set = name.partition(" ")
    return f"{FIGURE_NAMES[score]} {Path(ood_set).name}".strip()


def records(groups: Groups) -> list[dict[str, Any]]:
    """Returns each group's mean and standard deviation over seeds, and its cost if it is known."""
    rows = []
    for name, entries in groups.items():
        every = [entry.results for entry in entries]
        results = every[0] | every[0].get("calibrated", {})  # The cost is that of `predict`.
        row = {"name": name, "model": results.get("model"), "seeds": len(entries)}
        row |= _mean_and_std(list(map(scores_of, every)))
        row["calibrated"] = _mean_and_std(list(map(calibrated_scores_of, every)))
        cost = {key: results.get("cost", {}).get(key) for key in ("prediction_flops", "parameters")}
        sources = [entry.source for entry in entries]
        rows.append(row | {"num_samples": results["num_samples"]} | cost | {"runs": sources})
    return rows


def _mean_and_std(scores: list[dict[str, float]]) -> dict[str, float | None]:
    found: dict[str, float | None] = {}
    for score in (score for score in scores[0] if all(score in each for each in scores)):
        values = [each[score] for each in scores]
        found[score] = float(np.mean(values))
        found[f"{score}_std"] = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return found


def cells(groups: Groups) -> list[list[str]]:
    """Lays the table out for reading, with its header. It leads with what `predict` gives."""
    rows = records(groups)
    scores = list(dict.fromkeys(name for row in rows for name in row if f"{name}_std" in row))
    counts = [sum(is_scaled(entry.results) for entry in group) for group in groups.values()]
    raw = [score for score in RAW_SCORES if score in scores and any(counts)]

    def cell(row: dict[str, Any], score: str) -> str:
        parts = (row.get(score), row.get(f"{score}_std"))
        return " ± ".join(figure(score, part) for part in parts if part is not None) or "-"

    def mark(row: dict[str, Any], count: int) -> list[str]:
        word = {0: "no", row["seeds"]: "yes"}.get(count, f"{count} of {row['seeds']}")
        return [word] if raw else []

    header = ["method", "model", "seeds", *map(score_title, scores), *["calibrated"] * bool(raw)]
    header += [score_title(f"raw {score}") for score in raw]
    return [[*header, "samples", "MFLOPs", "parameters"]] + [
        [
            *(str(row[key] or "-") for key in ("name", "model", "seeds")),
            *(cell(row["calibrated"] if raw else row, score) for score in scores),
            *mark(row, count),
            *(cell(row, score) for score in raw),
            str(row["num_samples"]),
            f"{row['prediction_flops'] / 1e6:,.2f}" if row["prediction_flops"] else "-",
            f"{row['parameters']:,}" if row["parameters"] else "-",
        ]
        for row, count in zip(rows, counts, strict=True)
    ]


def paired_cells(groups: Groups) -> list[list[str]]:
    """Subtracts the first group from each other, example by example, with 95% intervals."""

    def losses(runs: list[Entry]) -> dict[str, np.ndarray]:
        each = [by_example(p.task, p.calibrated, p.targets) for p in (r.predictions for r in runs)]
        names = (name for name in ("error", "mse", "nll", "brier") if name in each[0])
        return {name: np.array([values[name] for values in each]) for name in names}

    (first_name, first), *others = ((name, losses(runs)) for name, runs in groups.items())
    names = FIGURE_NAMES | (
        {"mse": "squared error", "nll": "NLL of one Gaussian"} if "mse" in first else {}
    )
    rows = [[f"minus {first_name}", *(names[score] for score in first)]]
    for name, theirs in others:
        rows.append([name])
        for score, values in first.items():
            found = paired_difference(theirs[score], values)
            mean, low, high = (figure(score, x) for x in found)
            rows[-1].append(f"{mean} ({low} to {high})")
    return rows


def paired_title(groups: Groups) -> str:
    first, *others = (len(runs) > 1 for runs in groups.values())
    over = (
        "examples and seeds" if first or all(others) else "examples, and seeds where a row has some"
    )
    over = over if first or any(others) else "examples. Other seeds may differ by more"
    return f"Paired differences, with 95% intervals over {over}"


def as_text(groups: Groups) -> str:
    text = table(cells(groups))
    if len(groups) == 1:
        return text
    return f"{text}\n\n{paired_title(groups)}\n{table(paired_cells(groups))}"


def as_csv(groups: Groups) -> str:
    rows: list[dict[str, Any]] = [row | {"runs": " ".join(row["runs"])} for row in records(groups)]
    for row in rows:
        row |= {f"calibrated_{n}": x for n, x in row.pop("calibrated").items() if "ood" not in n}
    file = io.StringIO()
    writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows(
        {key: spreadsheet_text(v) if isinstance(v, str) else v for key, v in row.items()}
        for row in rows
    )
    return file.getvalue()


def as_latex(groups: Groups) -> str:
    """Writes a tabular for the booktabs package."""
    rows = cells(groups)
    header, *body = (
        " & ".join(printable(cell).translate(_LATEX) for cell in row) + r" \\" for row in rows
    )
    begin = rf"\begin{{tabular}}{{ll{'r' * (len(rows[0]) - 2)}}}"
    return "\n".join(
        [begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""]
    )
