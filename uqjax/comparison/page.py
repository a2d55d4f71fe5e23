"""The comparison as one HTML page, with its figures embedded and no script."""

import base64
import functools
from collections.abc import Callable, Iterator, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from uqjax import metrics, plots
from uqjax.comparison import tables
from uqjax.comparison.groups import Groups, Run
from uqjax.data.dataset import fingerprint
from uqjax.data.lazy import in_memory
from uqjax.errors import InputError
from uqjax.machine.stacking import take
from uqjax.plots._axes import to_png
from uqjax.runs.run import dataset_of
from uqjax.storage.formatting import FIGURE_NAMES, figure

# A caption, and what draws the figure given `ax`.
_Figure = tuple[str, Callable[..., Any]]
_MAX_CLASSES = 30
GENERATOR = '<meta name="generator" content="uqjax compare">'
_STYLE = """
body { font: 14px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 84rem;
  margin: 2rem auto; padding: 0 1rem }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .55rem; text-align: right; white-space: nowrap;
  border-bottom: 1px solid #ddd }
th:first-child, td:first-child { text-align: left }
.figures { display: grid; gap: 1.5rem;
  grid-template-columns: repeat(auto-fill, minmax(21rem, 1fr)) }
figure { margin: 0 } img { width: 100% } figcaption, p { color: #555 }
"""


def as_html(groups: Groups) -> str:
    first = next(iter(groups.values()))[0]
    title = f"Runs on {Path(first.results['dataset']).name}"
    body = [
        f"<h1>{escape(title)}</h1>",
        f"<p>{first.results['num_examples']:,} test examples. Scores are means over seeds, ± one "
        "standard deviation; lower is better, except for AUROC. MFLOPs are for one example.</p>",
        _table(tables.cells(groups)),
    ]
    if len(groups) > 1:
        body += [
            "<h2>Paired differences</h2><p>With 95% intervals over test examples. "
            "One that holds 0 is no evidence of a difference.</p>",
            _table(tables.paired_cells(groups)),
        ]
    figures = "".join(
        f'<figure><img alt="{escape(caption)}" src="data:image/png;base64,'
        f'{base64.b64encode(to_png([draw])).decode()}">'
        f"<figcaption>{escape(caption)}</figcaption></figure>"
        for caption, draw in _figures(groups)
    )
    body.append("<h2>Figures</h2><p>Curves show each row's first run.</p>")
    body.append(f'<div class="figures">{figures}</div>')
    if 0 < len(first.predictions.task.classes or ()) <= _MAX_CLASSES:
        body += ["<h2>Error by class</h2>", _table(_class_errors(groups))]
    listed = [[name, ", ".join(str(run.workdir) for run in runs)] for name, runs in groups.items()]
    body += ["<h2>Runs</h2>", _table([["method", "directories"], *listed])]
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"{GENERATOR}<title>{escape(title)}</title><style>{_STYLE}</style>"
    )
    return "\n".join(['<!doctype html><html lang="en">', head, *body, "</html>\n"])


def _table(rows: Sequence[Sequence[str]]) -> str:
    def line(tag: str, row: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"

    body = "".join(line("td", row) for row in rows[1:])
    return f'<div class="wide"><table>{line("th", rows[0])}{body}</table></div>'


def _class_errors(groups: Groups) -> list[list[str]]:
    first = next(iter(groups.values()))[0].predictions
    labels = first.targets
    wrong = [
        np.mean([run.predictions.samples[0].argmax(axis=1) != labels for run in runs], axis=0)
        for runs in groups.values()
    ]
    return [["class", *groups]] + [
        [name, *(figure("error", each[labels == label].mean()) for each in wrong)]
        for label, name in enumerate(first.task.classes or ())
        if label in labels
    ]


def _figures(groups: Groups) -> Iterator[_Figure]:
    runs = {name: group[0] for name, group in groups.items()}
    results = {name: run.results for name, run in runs.items()}
    task = next(iter(runs.values())).predictions.task
    yield from _regression_figures(runs) if task.classes is None else _class_figures(runs)
    yield from _ood_figures(runs)
    partial, error = functools.partial, task.error_score
    for score, against, caption in (
        (error, "num_samples", "against the number of members or passes"),
        ("nll", "num_samples", "against the number of members or passes"),
        ("nll", "flops", "against the cost of one prediction"),
        ("nll", "speedup", "against the speed-up over a deep ensemble of the same size"),
    ):
        if against != "speedup" or any(each["cost"]["trunk_flops"] for each in results.values()):
            options: dict[str, Any] = {"against": against}
            draw = partial(plots.metric_curve, results, score, **options)
            yield f"The {FIGURE_NAMES[score]} {caption}.", draw
    ensembles = {
        name: [run.results for run in group]
        for name, group in groups.items()
        if group[0].results["num_members"] > 1
    }
    if ensembles:
        caption = (
            "Each run's ensemble against its first member. Below the line, the ensemble gains."
        )
        yield caption, partial(plots.trunk_against_ensemble, ensembles, "nll")
    if len(runs) > 1 and task.classes:
        yield (
            "Each figure relative to the best row. Further out is better.",
            partial(plots.radar, results),
        )


def _class_figures(runs: dict[str, Run]) -> Iterator[_Figure]:
    name, first = next(iter(runs.items()))
    labels, classes = first.predictions.targets, first.predictions.task.classes or ()
    logits = {name: run.predictions.samples[0] for name, run in runs.items()}
    for plot, caption in (
        (
            plots.reliability_diagram,
            "Reliability, with 95% intervals. Below the diagonal is overconfident.",
        ),
        (plots.risk_coverage, "The error rate when only the most confident examples are answered."),
    ):
        yield caption, functools.partial(plot, logits, labels, from_logits=True)
    images = _test_inputs(first)
    if images is not None and images.ndim == 4:
        guesses = logits[name].argmax(axis=1)
        captions = [f"{classes[y]}\n({classes[g]})" for y, g in zip(labels, guesses, strict=True)]
        entropy = metrics.entropy(logits[name], from_logits=True)
        draw = functools.partial(plots.most_uncertain, images, entropy, captions=captions)
        yield f"The images of highest entropy for {name}: label (prediction).", draw


def _regression_figures(runs: dict[str, Run]) -> Iterator[_Figure]:
    first = next(iter(runs.values()))
    targets, inputs = first.predictions.targets, _test_inputs(first)
    predictions = {name: take(run.predictions.samples, 0) for name, run in runs.items()}
    caption = "How often central intervals hold the target. Below the diagonal is overconfident."
    yield caption, functools.partial(plots.regression_calibration, predictions, targets)
    if inputs is not None and inputs.shape[1:] == targets.shape[1:] == (1,):
        for name, run in runs.items():
            draw = functools.partial(
                plots.regression_bands, inputs, run.predictions.samples, data=(inputs, targets)
            )
            yield f"The prediction of {name} on the test examples.", draw


def _ood_figures(runs: dict[str, Run]) -> Iterator[_Figure]:
    pairs = {
        name: [p.task.uncertainty(s)[p.task.total_uncertainty] for s in (p.samples, p.ood)]
        for name, p in ((name, run.predictions) for name, run in runs.items())
        if p.ood is not None
    }
    if not pairs:
        return
    yield "Detecting OOD inputs by total uncertainty.", functools.partial(plots.roc, pairs)
    if next(iter(runs.values())).predictions.task.classes:
        unfamiliar = {name: pair[1] for name, pair in pairs.items()}
        caption = "Entropy on the OOD inputs. Nearer the lower right is better."
        yield caption, functools.partial(plots.entropy_cdf, unfamiliar)
        name, (test, ood) = next(iter(pairs.items()))
        draw = functools.partial(plots.entropy_densities, {"test": test, "OOD": ood})
        yield f"The entropy of {name} on test and OOD inputs.", draw


def _test_inputs(run: Run) -> np.ndarray | None:
    """The inputs that the run was scored on, if its own data is still there and was used."""
    try:
        test = dataset_of(run.config).require_test()
        return in_memory(test.inputs) if fingerprint(test) == run.results["test_sha256"] else None
    except InputError:
        return None
