"""One model's results as text."""

import textwrap
from pathlib import Path
from typing import Any

from uqjax.evaluation.scoring import UNDER_CORRUPTION, Results, is_scaled
from uqjax.storage.formatting import FIGURE_NAMES, figure, printable, table

_OOD_NAMES = {
    "flagged": "share flagged as unfamiliar",
    "auroc_mutual_information": "AUROC by mutual information",
    "auroc_confidence": "AUROC by confidence",
    "auroc_energy": "AUROC by energy",
    "auroc_max_logit": "AUROC by largest logit",
    "auroc_knn": "AUROC by nearest neighbours",
    "auroc_mahalanobis": "AUROC by relative Mahalanobis distance",
    "auroc_prototype": "AUROC by the nearest prototype",
    "auroc_aleatoric_variance": "AUROC by aleatoric variance",
    "auroc_epistemic_variance": "AUROC by epistemic variance",
    "average_precision": "average precision",
    "fpr95_ood_positive": "FPR at 95% TPR, OOD positive",
    "fpr95_in_distribution_positive": "FPR at 95% TPR, in-distribution positive",
}


# The rows of the short report, and what each means.
_MEANINGS = {
    "error": "the share of wrong answers",
    "rmse": "the typical size of an error, in the target's units",
    "nll": "scores the probability that the truth got; lower is better",
    "ece": "the mean gap between confidence and accuracy",
    "mean_iou": "how well each class's pixels overlap the true ones, from 0 to 1",
    "wrong_pixel_auroc": "how well the uncertainty finds wrong pixels; 0.5 is chance",
    "micro_f1": "balances labels that are missed and wrongly given, from 0 to 1",
    "mean_average_precision": "how well each label's probability ranks the inputs",
    "coverage_95": "how often the truth lies in the predicted interval",
    "width_95": "the mean width of that interval",
}
_MOST_LISTED = 4
_MAIN_OOD = ("flagged", "auroc", "auroc_knn", "auroc_prototype", "auroc_epistemic_variance")


def summary_as_text(results: Results, name_when_off: str = "") -> str:
    """Lays out the few figures of what `predict` gives that matter most."""
    if "by_corruption" in results or "calibrated" not in results:
        return results_as_text(results, name_when_off)
    ours = results["calibrated"]
    names = [name for name in _MEANINGS if name in ours]
    asked = results.get("decisions", {}).get("conformal", {}).get("fitted", {})
    if asked.get("coverage", 0.95) != 0.95:  # Then `predict` gives no 95% intervals.
        names = [name for name in names if not name.endswith("_95")]
    rows = [[FIGURE_NAMES[n], _cell(n, ours[n]), _cell(n, ours["intervals"].get(n))] for n in names]
    header, *lines = table([["", "", "95% interval"], *rows]).splitlines()
    lines = [f"{line:{len(header)}}   {_MEANINGS[n]}" for line, n in zip(lines, names, strict=True)]
    sentences = [_how_it_predicts(ours)]
    if results.get("baseline"):
        sentences.append(_verdict(results["baseline"]))
    parts = ["\n" + _title(results), "\n".join([header, *lines]), "\n".join(sentences)]
    if "ood" in results:
        parts.append(_ood_table(results["ood_sets"], _MAIN_OOD))
    parts += _corruption_tables(results.get("corruptions", {}))
    decisions = results.get("decisions", {}).items()
    promises = "\n".join(_promise(name, entry) for name, entry in decisions if name != "scaling")
    return "\n\n".join(filter(None, [*parts, promises]))


def _promise(name: str, entry: Results) -> str:
    """Says in words what a decision is to achieve, and what it did on the test examples."""
    asked, test = entry["fitted"], entry["test"]
    if name == "unfamiliar":
        text = f"About {_percent(asked['rate'])} of familiar inputs are flagged as unfamiliar"
        found = f"{test['flagged']:.1%}"
    elif name == "abstention":
        text = f"With 90% probability, at most {_percent(asked['risk'])} of the answers are wrong"
        found = f"{test['answered']:.1%} are answered"
        if test["answered"]:
            found += f", {test['risk']:.1%} of them wrongly"
    else:
        what = "Sets" if "set_size" in test else "Intervals"
        text = f"{what} hold the truth {_percent(asked['coverage'])} of the time"
        if asked.get("per_class"):
            text += " for each class"
        found = f"{test['coverage']:.1%}"
        if "set_size" in test:
            found += f", and {test['lowest_class_coverage']:.1%} for the worst class"
            found += f", with {test['set_size']:.2f} classes in a set"
        else:
            found += f", with a mean width of {figure('width', test['width'])}"
    return textwrap.fill(f"{text}. On the test examples: {found}.", 100, subsequent_indent="  ")


def _percent(share: float) -> str:
    return f"{100 * share:g}%"


def results_as_text(results: Results, name_when_off: str = "") -> str:
    """Lays all results out as tables. `name_when_off` heads the column of the noise-free pass."""
    parts = ["\n" + _title(results)]
    if "by_corruption" in results:
        parts += _corruption_tables(results)
    else:
        parts.append(_main_table(results, name_when_off))
        parts += _corruption_tables(results.get("corruptions", {}))
    if "baseline" in results:
        parts.append(_baseline(results["baseline"]))
    if "ood" in results:
        parts.append(_ood_table(results.get("ood_sets", {"": results["ood"]})))
    parts += [_decision(name, entry) for name, entry in results.get("decisions", {}).items()]
    if "reliability" in results:
        parts += [_curve(results["reliability"], "num_examples", "confidence", "accuracy")]
        parts += [
            _curve(results["risk_coverage"], "coverage", "thresholds", "risk"),
            results["note"],
        ]
    ours = results | results.get("calibrated", {})
    if "num_members" in ours:
        parts.append(_how_it_predicts(ours))
    if "cost" in ours:
        parts[-1] += f"\n{_cost(ours['cost'])}"
    return "\n\n".join(parts)


def _title(results: Results) -> str:
    title = [results[name] for name in ("method", "model") if name in results]
    title.append(f"{results['num_examples']:,} test examples of {Path(results['dataset']).name}")
    if "method" in results:
        title.append("calibrated" if is_scaled(results) else "not calibrated")
    return printable(", ".join(title))


def _how_it_predicts(entry: Results) -> str:
    count, views, rate = entry["num_samples"], entry["views"], entry.get("sampling_rate")
    text = f"A prediction averages {count} samples" if count > 1 else "A prediction is one pass"
    text += {1: "", 2: " of the image and its mirror image"}.get(views, f" of {views} views")
    if rate is not None:
        text += f", at sampling rate {rate:g}" if rate else ", without noise"
    if count > 1 and "cost" in entry:
        text += f", for the work of {entry['cost']['plain_passes']:.1f} plain passes"
    return f"{text}."


def _verdict(entry: Results) -> str:
    if entry["doubt"]:
        return textwrap.fill(entry["summary"], 100)
    outcome = {"better": "this method is better", "worse": "this method is worse"}.get(
        entry["verdict"], "no clear difference"
    )
    ours, theirs = (figure("nll", entry[side]["nll"]) for side in ("method", "plain"))
    text = f"With each side calibrated, the NLL is {ours}, and {theirs} for {entry['name']}"
    return textwrap.fill(f"{text}: {outcome}.", 100)


def _main_table(results: Results, name_when_off: str) -> str:
    """Leads with what `predict` gives. The other columns are of the raw samples."""
    count = results["num_samples"]
    raw = f"{count} samples" if count > 1 else "one pass"
    columns = {raw: results, "95% interval": results["intervals"]}
    if is_scaled(results):
        calibrated = results["calibrated"]
        columns = {"calibrated": calibrated, "95% interval": calibrated["intervals"]}
        columns[f"{raw}, raw"] = results
    columns |= {
        "std over keys": results.get("std_over_keys"),
        "first sample": results["curve"][0] if results.get("num_members", 1) > 1 else None,
        name_when_off: results.get("noise_free"),
    }
    shown = {title: column for title, column in columns.items() if column}
    rows = [
        [label, *(_cell(name, column.get(name)) for column in shown.values())]
        for name, label in FIGURE_NAMES.items()
        if name in results
    ]
    return table([["", *shown], *rows])


def _baseline(entry: Results) -> str:
    method, plain, gaps = entry["method"], entry["plain"], entry["difference"]
    labels = {"mse": "squared error", "variance_scale": "variance scale"} | FIGURE_NAMES
    labels["sample_temperature"] = "sample temperature"
    rows = [["after scaling", "this method", entry["name"], "difference", "95% interval"]]
    for name in method:
        sides = [_cell(name, side[name], ", ") for side in (method, plain)]
        gap, interval = _cell(name, gaps.get(name)), _cell(name, entry["intervals"].get(name))
        rows.append([labels.get(name, name), *sides, gap, interval])
    return f"{table(rows)}\n{textwrap.fill(entry['summary'], 100)}"


def _corruption_tables(results: Results) -> list[str]:
    return [_corruption_table(results, name) for name in UNDER_CORRUPTION if name in results]


def _corruption_table(results: Results, name: str) -> str:
    severities = results["by_severity"]
    rows = [[f"{FIGURE_NAMES[name]} at severity", *severities, "mean"]]
    for corruption, cells in (results["by_corruption"] | {"mean": severities}).items():
        found = {severity: cell["calibrated"][name] for severity, cell in cells.items()}
        values = [*map(found.get, severities), sum(found.values()) / len(found)]
        rows.append([corruption, *(_cell(name, value) for value in values)])
    return table(rows)


def _ood_table(sets: dict[str, Results], only: tuple[str, ...] = ()) -> str:
    first, *others = sets.values()
    total = FIGURE_NAMES["entropy" if "entropy" in first else "variance"]
    names = {"auroc": f"AUROC by {total}"} | _OOD_NAMES
    names |= {name: f"mean {label}" for name, label in FIGURE_NAMES.items()}
    rows = [
        [label, *(figure(name, ood[name]) for ood in sets.values())]
        for name, label in names.items()
        if name in first and name in (only or names)
    ]
    counts = " and ".join(f"{ood['num_examples']:,}" for ood in sets.values())
    header = [["", *sets]] if others else []
    return f"{counts} OOD examples as the positive class\n{table(header + rows)}"


def _curve(curve: Results, *names: str) -> str:
    """Lays out the points at which the first of `names` is above 0."""
    points = (point for point in zip(*(curve[name] for name in names), strict=True) if point[0])
    rows = [
        [str(x) if isinstance(x, int) else figure(n, x) for n, x in zip(names, p, strict=True)]
        for p in points
    ]
    return table([[name.replace("num_", "") for name in names], *rows])


def _decision(name: str, entry: Results) -> str:
    def listed(figures: Results) -> str:
        labels = (FIGURE_NAMES.get(name, name.replace("_", " ")) for name in figures)
        cells = (_cell(name, value, ", ") for name, value in figures.items())
        return ", ".join(map(" ".join, zip(labels, cells, strict=True)))

    rows = "training examples by cross-validation" if "folds" in entry else "validation examples"
    text = f"{name}, fitted on {entry['num_examples']:,} {rows}: {listed(entry['fitted'])}"
    # The main table has the scores of the scaling.
    is_tested = "test" in entry and name != "scaling"
    return f"{text}\n  on the test examples: {listed(entry['test'])}" if is_tested else text


def _cost(cost: Results) -> str:
    megaflops = cost["prediction_flops"] / 1e6
    text = f"{cost['parameters']:,} parameters, {megaflops:,.2f} MFLOPs an example"
    if cost["trunk_flops"]:
        text += f". A deep ensemble needs {cost['speedup_over_deep_ensemble']:.2f} times the FLOPs"
    return text


def _cell(name: str, value: Any, between: str = " to ") -> str:
    if isinstance(value, list) and len(value) > _MOST_LISTED:
        return f"from {figure(name, min(value))} to {figure(name, max(value))}"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        return between.join(figure(name, each) for each in value)
    return figure(name, value) if isinstance(value, float) else value or ""
