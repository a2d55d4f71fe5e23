"""The comparison's tables: as cells, text, CSV and LaTeX."""

import csv
import io
import re
from pathlib import Path
from typing import NamedTuple

from uqjax.comparison.groups import Groups
from uqjax.comparison.records import CORRUPTED, OOD, Record
from uqjax.evaluation.scoring import UNDER_CORRUPTION, is_scaled
from uqjax.storage.formatting import FIGURE_NAMES, Bold, figure, printable, spreadsheet_text, table

# Beside calibrated figures, tables show these raw ones, which papers report.
RAW_SCORES = ("nll", "ece")
_MINUS = re.compile(r"(?<![^\s(])-(?=\d)")
_LATEX = str.maketrans(
    {c: "\\" + c for c in "&%$#_{}"}
    | {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\\": r"\textbackslash{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
    | {"[": "{[}", "*": "{*}"}  # After a line break, these would be read as its arguments.
)
Cells = list[list[str]]


class Comparison(NamedTuple):
    """The scored models of each row, and the row's record."""

    groups: Groups
    rows: list[Record]
    ood_score: str | None = None


def score_title(name: str, ood_score: str | None = None) -> str:
    for prefix in ("raw ", CORRUPTED):
        if name.startswith(prefix):
            return f"{prefix[:-1]} {score_title(name.removeprefix(prefix))}"
    score, _, ood_set = name.partition(" ")
    title = f"AUROC {Path(ood_set).name}" if ood_set else FIGURE_NAMES[score]
    return f"{title} by {ood_score}" if ood_score and score == OOD else title


def shown(scores: list[str]) -> list[str]:
    """Leaves out `ood_auroc` where the first OOD set has a column under its own name."""
    is_named = any(name.startswith(f"{OOD} ") for name in scores)
    return [name for name in scores if name != OOD or not is_named]


def main_cells(comparison: Comparison) -> Cells:
    """Returns the main table's cells, with the header. The calibrated scores come first."""
    groups, rows, ood_score = comparison
    scores = shown(list(dict.fromkeys(n for row in rows for n in row if f"{n}_std" in row)))
    counts = [sum(is_scaled(entry.results) for entry in group) for group in groups.values()]
    predicted = [row["calibrated"] if any(counts) else row for row in rows]
    columns = [["method", *(row["name"] or "-" for row in rows)]]
    columns += [[key, *(str(row[key] or "-") for row in rows)] for key in ("model", "seeds")]
    first_set = next((score for score in scores if score.startswith(OOD)), None)
    for score in scores:
        # The OOD predictions of a file have no name, and stand beside a run's first set.
        key = OOD if score == first_set else score
        columns.append(_column(score_title(score, ood_score), predicted, key))
    if any(counts):
        seeds = zip(counts, (row["seeds"] for row in rows), strict=True)
        words = ({0: "no", total: "yes"}.get(n, f"{n} of {total}") for n, total in seeds)
        columns.append(["calibrated", *words])
        columns += [_column(score_title(f"raw {n}"), rows, n) for n in RAW_SCORES if n in scores]
    flops, parameters = ([row[key] for row in rows] for key in ("prediction_flops", "parameters"))
    columns += [
        ["samples", *(str(row["num_samples"]) for row in rows)],
        ["MFLOPs", *(f"{count / 1e6:,.2f}" if count else "-" for count in flops)],
        ["parameters", *(f"{count:,}" if count else "-" for count in parameters)],
    ]
    return list(map(list, zip(*columns, strict=True)))


def _column(title: str, rows: list[Record], score: str) -> list[str]:
    """Returns the title and each row's mean ± std. The best mean, as it is printed, is bold."""
    name, means = score.removeprefix(CORRUPTED), [row[score] for row in rows if score in row]
    best = figure(name, (max if score.startswith(OOD) else min)(means)) if len(means) > 1 else None
    column = [title]
    for row in rows:
        parts = [figure(name, x) for x in map(row.get, (score, f"{score}_std")) if x is not None]
        text = " ± ".join(parts) or "-"
        column.append(Bold(text) if parts and parts[0] == best else text)
    return column


def further_tables(comparison: Comparison) -> list[tuple[str, Cells]]:
    """Returns the title and the cells of the paired differences, and of each score by severity."""
    rows, found = comparison.rows, []
    if len(rows) > 1:
        found.append((_paired_title(rows), _paired_cells(rows[1:])))
    rows = [row for row in rows if "by_severity" in row]
    for score in (score for score in UNDER_CORRUPTION if rows and score in rows[0]):
        steps = {"clean": rows}
        steps |= {s: [row["by_severity"][s] for row in rows] for s in rows[0]["by_severity"]}
        columns = [["severity", *(row["name"] for row in rows)]]
        columns += [_column(s, [x["calibrated"] for x in each], score) for s, each in steps.items()]
        title = f"The {FIGURE_NAMES[score]} under corruptions"
        found.append((title, list(map(list, zip(*columns, strict=True)))))
    return found


def _paired_cells(rows: list[Record]) -> Cells:
    first = rows[0]["paired"]
    names = dict(FIGURE_NAMES)
    if "mse" in first["difference"]:
        names |= {"mse": "squared error", "nll": "NLL of one Gaussian"}
    cells = [[f"minus {first['minus']}", *(names[score] for score in first["difference"])]]
    for row in rows:
        cells.append([row["name"]])
        for score, mean in row["paired"]["difference"].items():
            low, high = (figure(score, end) for end in row["paired"]["intervals"][score])
            cells[-1].append(f"{figure(score, mean)} ({low} to {high})")
    return cells


def _paired_title(rows: list[Record]) -> str:
    first, *others = (row["seeds"] > 1 for row in rows)
    over = "examples. Other seeds may differ by more"
    if first or all(others):
        over = "examples and seeds"
    elif any(others):
        over = "examples, and seeds where a row has some"
    return f"Paired differences, with 95% intervals over {over}"


def as_text(comparison: Comparison, *, shows_bold: bool = False) -> str:
    parts = [table(main_cells(comparison), shows_bold=shows_bold)]
    parts += (f"{t}\n{table(x, shows_bold=shows_bold)}" for t, x in further_tables(comparison))
    return "\n\n".join(parts)


def as_csv(comparison: Comparison) -> str:
    rows = list(map(_flat, comparison.rows))
    file = io.StringIO()
    writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writerow({key: printable(key) for key in writer.fieldnames})
    writer.writerows(
        {key: spreadsheet_text(v) if isinstance(v, str) else v for key, v in row.items()}
        for row in rows
    )
    return file.getvalue()


def _flat(row: Record) -> Record:
    """Gives each figure of a record a column, such as `severity_3_calibrated_nll`."""
    flat = {name: value for name, value in row.items() if not isinstance(value, dict)}
    flat |= {"runs": " ".join(row["runs"])} if "runs" in row else {}
    flat |= {f"calibrated_{n}": x for n, x in row["calibrated"].items() if not n.startswith(OOD)}
    for severity, figures in row.get("by_severity", {}).items():
        flat |= {f"severity_{severity}_{name}": x for name, x in _flat(figures).items()}
    for name, mean in row.get("paired", {}).get("difference", {}).items():
        low, high = row["paired"]["intervals"][name]
        flat |= {
            f"{name}_difference{end}": x for end, x in (("", mean), ("_low", low), ("_high", high))
        }
    return flat


def as_latex(comparison: Comparison) -> str:
    """Writes a tabular for each table, for the booktabs package."""
    parts = [_tabular(main_cells(comparison), texts=2)]
    parts += (f"% {title}\n{_tabular(x, texts=1)}" for title, x in further_tables(comparison))
    return "\n".join(parts)


def _tabular(cells: Cells, texts: int) -> str:
    """Returns one LaTeX tabular, whose first `texts` columns are flush left."""

    def escaped(cell: str) -> str:
        text = _MINUS.sub("$-$", printable(cell).translate(_LATEX))
        return rf"\textbf{{{text}}}" if isinstance(cell, Bold) else text

    header, *body = (" & ".join(map(escaped, row)) + r" \\" for row in cells)
    begin = rf"\begin{{tabular}}{{{'l' * texts}{'r' * (len(cells[0]) - texts)}}}"
    return "\n".join(
        [begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""]
    )
