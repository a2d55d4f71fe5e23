"""The comparison as one HTML page, with its figures embedded and no script."""

import base64
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from uqjax import metrics, plots
from uqjax.comparison import tables
from uqjax.comparison.entries import Entry
from uqjax.comparison.groups import Groups
from uqjax.comparison.severity import severity_panels
from uqjax.data.dataset import fingerprint
from uqjax.errors import InputError
from uqjax.evaluation.predictions import Predictions
from uqjax.inputs.lazy import in_memory
from uqjax.machine.stacking import take
from uqjax.plots._axes import to_png
from uqjax.storage.formatting import FIGURE_NAMES, Bold, figure
from uqjax.training.run_data import dataset_of

# A caption, and what draws the figure given `ax`.
_Figure = tuple[str, Callable[..., Any]]
_MAX_CLASSES = 30
GENERATOR = '<meta name="generator" content="uqjax compare">'


def as_html(comparison: tables.Comparison) -> str:
    import jinja2

    groups = comparison.groups
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("uqjax.comparison", "."), autoescape=True, trim_blocks=True
    )
    templates.tests["bold"] = lambda cell: isinstance(cell, Bold)
    first = _first_model({name: group[0] for name, group in groups.items()})[1]
    dataset, classes = first.results.get("dataset"), first.predictions.task.classes or ()
    has_classes = first.predictions.task.name == "classification"
    sources = [[name, ", ".join(entry.source for entry in group)] for name, group in groups.items()]
    return templates.get_template("page.html").render(
        generator=GENERATOR,
        title=f"Runs on {Path(dataset).name}" if dataset else "Predictions",
        num_examples=first.results["num_examples"],
        scores=tables.main_cells(comparison),
        further=tables.further_tables(comparison),
        figures=[(text, base64.b64encode(to_png([f])).decode()) for text, f in _figures(groups)],
        class_errors=has_classes
        and len(classes) <= _MAX_CLASSES
        and _class_errors(groups, first.predictions),
        sources=[["method", "from"], *sources],
    )


def _first_model(entries: dict[str, Entry]) -> tuple[str, Entry]:
    """Picks the first row that has a `Spec`, which a file lacks, or else the first row."""
    return min(entries.items(), key=lambda item: item[1].spec is None)


def _class_errors(groups: Groups, first: Predictions) -> list[list[str]]:
    labels = first.targets
    wrong = [
        np.mean([run.predictions.calibrated[0].argmax(axis=1) != labels for run in runs], axis=0)
        for runs in groups.values()
    ]
    return [["class", *groups]] + [
        [name, *(figure("error", each[labels == label].mean()) for each in wrong)]
        for label, name in enumerate(first.task.classes or ())
        if label in labels
    ]


def _figures(groups: Groups) -> Iterator[_Figure]:
    # Rows without a cost come last, so the others keep their colours where those are left out.
    ordered = sorted(groups, key=lambda name: "cost" not in groups[name][0].results)
    runs = {name: groups[name][0] for name in ordered}
    results = {name: run.results for name, run in runs.items()}
    with_cost = {name: each for name, each in results.items() if "cost" in each}
    task = next(iter(runs.values())).predictions.task
    if of_task := _BY_TASK.get(task.name):
        yield from of_task(runs)
    for score, draw in severity_panels(groups).items():
        yield f"The {FIGURE_NAMES[score]} under corruptions, ± one std over seeds.", draw
    yield from _ood_figures(runs)
    partial, error = functools.partial, task.error_score
    for score, against, caption in (
        (error, "num_samples", "against the number of members or passes"),
        ("nll", "num_samples", "against the number of members or passes"),
        ("nll", "flops", "against the cost of one prediction"),
        ("nll", "speedup", "against the speed-up over a deep ensemble of the same size"),
    ):
        shown = results if against == "num_samples" else with_cost
        if any(against != "speedup" or each["cost"]["trunk_flops"] for each in shown.values()):
            options: dict[str, Any] = {"against": against}
            draw = partial(plots.metric_curve, shown, score, **options)
            yield f"The raw {FIGURE_NAMES[score]} {caption}.", draw
    ensembles = {
        name: [run.results for run in group]
        for name, group in groups.items()
        if group[0].results.get("num_members", 1) > 1
    }
    if ensembles:
        caption = (
            "Each run's ensemble against its first member. Below the line, the ensemble gains."
        )
        yield caption, partial(plots.trunk_against_ensemble, ensembles, "nll")
    if len(with_cost) > 1 and all("ece" in each for each in with_cost.values()):
        yield (
            "Each raw figure relative to the best row. Further out is better.",
            partial(plots.radar, with_cost),
        )


def _class_figures(runs: dict[str, Entry]) -> Iterator[_Figure]:
    name, first = _first_model(runs)
    labels, classes = first.predictions.targets, first.predictions.task.classes or ()
    logits = {name: run.predictions.calibrated[0] for name, run in runs.items()}
    for plot, caption in (
        (
            plots.reliability_diagram,
            "Reliability, with 95% intervals. Below the diagonal is overconfident.",
        ),
        (plots.risk_coverage, "The error rate when only the most confident examples are answered."),
    ):
        yield caption, functools.partial(plot, logits, labels, from_logits=True)
    images = _test_inputs(first)
    if images is not None and first.spec and first.spec.kind.name == "image":
        guesses = logits[name].argmax(axis=1)
        captions = [f"{classes[y]}\n({classes[g]})" for y, g in zip(labels, guesses, strict=True)]
        entropy = metrics.entropy(logits[name], from_logits=True)
        draw = functools.partial(plots.most_uncertain, images, entropy, captions=captions)
        yield f"The images of highest entropy for {name}: label (prediction).", draw


def _regression_figures(runs: dict[str, Entry]) -> Iterator[_Figure]:
    _, first = _first_model(runs)
    targets, inputs = first.predictions.targets, _test_inputs(first)
    # A file's predictions may have been centred, together with its targets.
    moved = {
        name: p.calibrated._replace(mean=p.calibrated.mean + (targets - p.targets).mean(axis=0))
        for name, p in ((name, run.predictions) for name, run in runs.items())
    }
    predictions = {name: take(samples, 0) for name, samples in moved.items()}
    caption = "How often central intervals hold the target. Below the diagonal is overconfident."
    yield caption, functools.partial(plots.regression_calibration, predictions, targets)
    if inputs is not None and inputs.shape[1:] == targets.shape[1:] == (1,):
        for name, samples in moved.items():
            draw = functools.partial(
                plots.regression_bands, inputs, samples, data=(inputs, targets)
            )
            yield f"The prediction of {name} on the test examples.", draw


# The figures that only some tasks have.
_BY_TASK = {"classification": _class_figures, "regression": _regression_figures}


def _ood_figures(runs: dict[str, Entry]) -> Iterator[_Figure]:
    pairs = {
        name: [p.task.tally(s).uncertainty[:, -1] for s in (p.samples, p.ood)]
        for name, p in ((name, run.predictions) for name, run in runs.items())
        if p.ood is not None
    }
    if not pairs:
        return
    yield "Detecting OOD inputs by total uncertainty.", functools.partial(plots.roc, pairs)
    if next(iter(runs.values())).predictions.task.uncertainties[0] == "entropy":
        unfamiliar = {name: pair[1] for name, pair in pairs.items()}
        caption = "Entropy on the OOD inputs. Nearer the lower right is better."
        yield caption, functools.partial(plots.entropy_cdf, unfamiliar)
        name, (test, ood) = next(iter(pairs.items()))
        draw = functools.partial(plots.entropy_densities, {"test": test, "OOD": ood})
        yield f"The entropy of {name} on test and OOD inputs.", draw


def _test_inputs(run: Entry) -> np.ndarray | None:
    """Loads a run's own test inputs, if they are still there and it was scored on them."""
    if run.spec is None:
        return None
    try:
        test = dataset_of(run.spec).require_test()
        return in_memory(test.inputs) if fingerprint(test) == run.results["test_sha256"] else None
    except InputError:
        return None
