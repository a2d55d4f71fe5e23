"""The comparison's table: as records, text, CSV and LaTeX."""

import csv
import io
import math
from pathlib import Path
from typing import Any

import numpy as np

from uqjax.comparison.entries import Entry
from uqjax.comparison.groups import Groups
from uqjax.evaluation.scoring import Results, by_example, mean_interval
from uqjax.storage.formatting import FIGURE_NAMES, figure, printable, spreadsheet_text, table

SCORES = ("error", "rmse", "nll", "crps", "brier", "ece")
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


def score_title(name: str) -> str:
    score, _, ood_set = name.partition(" ")
    return f"{FIGURE_NAMES[score]} {Path(ood_set).name}".strip()


def records(groups: Groups) -> list[dict[str, Any]]:
    """Returns each group's mean and standard deviation over seeds, and its cost if it is known."""
    rows = []
    for name, entries in groups.items():
        results, scores = entries[0].results, [scores_of(entry.results) for entry in entries]
        row = {"name": name, "model": results.get("model"), "seeds": len(entries)}
        for score in (score for score in scores[0] if all(score in each for each in scores)):
            values = [each[score] for each in scores]
            row[score] = float(np.mean(values))
            row[f"{score}_std"] = float(np.std(values, ddof=1)) if len(values) > 1 else None
        cost = {key: results.get("cost", {}).get(key) for key in ("prediction_flops", "parameters")}
        sources = [entry.source for entry in entries]
        rows.append(row | {"num_samples": results["num_samples"]} | cost | {"runs": sources})
    return rows


def cells(groups: Groups) -> list[list[str]]:
    """Lays the table out for reading, with its header."""
    rows = records(groups)
    scores = list(dict.fromkeys(name for row in rows for name in row if f"{name}_std" in row))

    def cell(row: dict[str, Any], score: str) -> str:
        parts = (row.get(score), row.get(f"{score}_std"))
        return " ± ".join(figure(score, part) for part in parts if part is not None) or "-"

    header = ["method", "model", "seeds", *map(score_title, scores)]
    return [[*header, "samples", "MFLOPs", "parameters"]] + [
        [
            *(str(row[key] or "-") for key in ("name", "model", "seeds")),
            *(cell(row, score) for score in scores),
            str(row["num_samples"]),
            f"{row['prediction_flops'] / 1e6:,.2f}" if row["prediction_flops"] else "-",
            f"{row['parameters']:,}" if row["parameters"] else "-",
        ]
        for row in rows
    ]


def paired_cells(groups: Groups) -> list[list[str]]:
    """Subtracts the first group from each other, example by example, with 95% intervals."""

    def losses(runs: list[Entry]) -> dict[str, np.ndarray]:
        each = [by_example(p.task, p.samples, p.targets) for p in (run.predictions for run in runs)]
        names = (name for name in ("error", "mse", "nll", "brier") if name in each[0])
        return {name: np.mean([values[name] for values in each], axis=0) for name in names}

    (first_name, first), *others = ((name, losses(runs)) for name, runs in groups.items())
    names = FIGURE_NAMES | (
        {"mse": "squared error", "nll": "NLL of one Gaussian"} if "mse" in first else {}
    )
    rows = [[f"minus {first_name}", *(names[score] for score in first)]]
    for name, theirs in others:
        rows.append([name])
        for score, values in first.items():
            gaps = theirs[score] - values
            mean, low, high = (figure(score, float(x)) for x in (gaps.mean(), *mean_interval(gaps)))
            rows[-1].append(f"{mean} ({low} to {high})")
    return rows


def as_text(groups: Groups) -> str:
    text = table(cells(groups))
    if len(groups) == 1:
        return text
    title = "Paired differences, with 95% intervals over examples"
    return f"{text}\n\n{title}\n{table(paired_cells(groups))}"


def as_csv(groups: Groups) -> str:
    rows = [row | {"runs": " ".join(row["runs"])} for row in records(groups)]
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
