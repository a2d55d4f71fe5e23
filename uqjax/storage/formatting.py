"""Figures and tables as text."""

import itertools
import re
from collections.abc import Iterable, Sequence

FIGURE_NAMES = {
    "error": "error",
    "rmse": "RMSE",
    "nll": "NLL",
    "gaussian_nll": "NLL of one Gaussian",
    "crps": "CRPS",
    "brier": "Brier score",
    "brier_top_label": "Brier score, top label",
    "ece": "ECE",
    "ece_if_calibrated": "ECE if calibrated",
    "ece_equal_mass": "ECE, equal-mass bins",
    "classwise_ece": "ECE, class-wise",
    "max_calibration_error": "largest bin error",
    "aurc": "risk-coverage area",
    "mean_iou": "mean IoU",
    "wrong_pixel_auroc": "AUROC of wrong pixels",
    "exact_match": "all labels right",
    "micro_f1": "F1, micro",
    "macro_f1": "F1, macro",
    "mean_average_precision": "mean average precision",
    "mean_auroc": "mean AUROC",
    "coverage_95": "95% interval coverage",
    "width_95": "95% interval width",
    "entropy": "predictive entropy",
    "expected_entropy": "expected entropy",
    "mutual_information": "mutual information",
    "probability_variance": "probability variance",
    "disagreement": "disagreement",
    "correlation": "correlation of samples",
    "variance": "total variance",
    "aleatoric_variance": "aleatoric variance",
    "epistemic_variance": "epistemic variance",
    "ood_auroc": "OOD AUROC",
}
_SHARES = {"error", "coverage_95", "coverage", "answered", "risk", "disagreement"}
_SHARES |= {"lowest_class_coverage", "flagged", "rate", "exact_match"}


def figure(name: str, value: float) -> str:
    """Formats the value of the figure `name`, as a percentage if it is a share."""
    if name in _SHARES:
        return f"{value:.2%}"
    return f"{value:.4f}" if value == 0 or 1e-4 <= abs(value) < 1e6 else f"{value:.1e}"


def first_few(names: Iterable[str], most: int = 10) -> str:
    """Lists at most `most` names for a message, and ends in dots if there are more."""
    shown = list(itertools.islice(names, most + 1))
    return ", ".join(shown if len(shown) <= most else [*shown[:most], "..."])


def printable(text: str) -> str:
    """Replaces the control characters in a user's text, on which a terminal would act."""
    return re.sub("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]", "?", text)


def spreadsheet_text(text: str) -> str:
    """Quotes a user's text if a spreadsheet would run it as a formula. A number stays a number."""
    text = printable(text)
    is_number = re.fullmatch(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) and not is_number else text


class Bold(str):
    """A cell that stands out, where the format can show that."""


def table(rows: Sequence[Sequence[str]], *, shows_bold: bool = False) -> str:
    """Lays out rows, with the first column flush left and the others flush right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))

    def flush_right(cell: str, width: int) -> str:
        text = printable(cell).rjust(width)
        return f"\x1b[1m{text}\x1b[0m" if shows_bold and isinstance(cell, Bold) else text

    lines = ([printable(row[0]).ljust(first), *map(flush_right, row[1:], widths)] for row in rows)
    return "\n".join("   ".join(line).rstrip() for line in lines)
