"""`uqjax.compare`."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jax import Array

from uqjax.comparison import tables
from uqjax.comparison.entries import check_same_examples, open_entries
from uqjax.comparison.groups import group_by_settings
from uqjax.comparison.page import GENERATOR, as_html
from uqjax.comparison.records import records
from uqjax.comparison.severity import SUBJECT, as_picture
from uqjax.core.sampling import TRAINING_OPTIONS
from uqjax.data.sources import DataLike
from uqjax.errors import InputError
from uqjax.evaluation.csv_predictions import ScoreFormat
from uqjax.evaluation.scoring import Results
from uqjax.machine.progress import showing_progress
from uqjax.options import check_keywords, from_settings
from uqjax.runs.results import files_of
from uqjax.storage.buckets import as_path
from uqjax.storage.files import replacing
from uqjax.storage.outputs import begins_like, check_output

_PICTURES = (".png", ".pdf")
_TABULAR = r"\\toprule\n.*\n\\midrule\n(.*&.*\n)+\\bottomrule\n\\end\{tabular\}\n"
# For each suffix: its writer, and a test that recognises an earlier output, which may be replaced.
_FORMATS: dict[str, tuple[Callable[[tables.Comparison], str | bytes], Callable[[Path], bool]]] = {
    ".html": (
        as_html,
        begins_like(r'<!doctype html><html lang="en">\s*(<meta [^>]*>\s*){2}' + GENERATOR),
    ),
    ".csv": (tables.as_csv, begins_like(r"name,model,seeds,[^\n]*parameters,runs")),
    ".tex": (
        tables.as_latex,
        begins_like(
            rf"\\begin\{{tabular\}}\{{llr+\}}\n(?=.*\nmethod & model & seeds &){_TABULAR}"
            rf"(\n% .*\n\\begin\{{tabular\}}\{{lr+\}}\n{_TABULAR})*\Z"
        ),
    ),
    **{
        suffix: (functools.partial(as_picture, suffix[1:]), begins_like(f"(?s).*{SUBJECT}"))
        for suffix in _PICTURES
    },
}
_EVALUATION = (
    *("ood", "ood_split", "corruptions", *TRAINING_OPTIONS, "test_split", "target", "data_dir"),
)


def compare(
    models: Sequence[Any] | Mapping[str, Any],
    data: DataLike | None = None,
    *,
    key: Array | None = None,
    output: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    overwrite: bool = False,
    from_logits: bool = False,
    ood_score: str | None = None,
    progress: bool = True,
    **options: Any,
) -> Results:
    """Sets models side by side on the same examples, and returns `uqjax compare --json` as a dict.

    Args:
        models: A list of run directories, ensembles, and predictions as `score` takes them.
            Models that differ only in their seed share a row. To name and group the rows
            yourself, give a dict from each row's name to a model or a list of models.
        data: The test data, as in `evaluate`. By default it is each model's own test split, and a
            run gives the results that it stored.
        key: The PRNG key of the noise. By default each model uses its own seed.
        output: An .html, .csv or .tex file to write, or a list of them. With `corruptions`, a .png
            or .pdf file gets the scores against the severity.
        overwrite: Whether `output` may replace a file that is no earlier comparison.
        from_logits: Whether CSV files of predictions hold logits.
        ood_score: What the AUROC of an OOD set ranks by, such as `"knn"` or
            `"mutual_information"`. By default it is the entropy, or in regression the variance.
        progress: Whether to show progress on stderr.

    Keyword Args:
        ood: As in `evaluate`, and so are `ood_split`, `corruptions`, `num_samples`, `mirror`,
            `views`, `test_split`, `target` and `data_dir`.
    """
    check_keywords(options, _EVALUATION, ScoreFormat)
    given = {n: v for n, v in (options | {"dataset": data, "key": key}).items() if v is not None}
    outputs = output if isinstance(output, list | tuple) else [output]
    with showing_progress(progress):
        how: Any = {"from_logits": from_logits, "ood_score": ood_score}
        return {"rows": run_comparison(models, outputs, overwrite, **how | given).rows}


def run_comparison(
    models: Any,
    output: Sequence[Any] = (),
    overwrite: bool = False,
    ood_score: str | None = None,
    **options: Any,
) -> tables.Comparison:
    """Scores and groups the models, and writes each file of `output`."""
    if not isinstance(models, Mapping | list | tuple):
        raise InputError(f"compare takes a list or a dict of models, not {type(models).__name__}.")
    named = models if isinstance(models, Mapping) else {"": models}
    rows = {
        str(name): each if isinstance(each, list | tuple) else [each]
        for name, each in named.items()
    }
    form, paths = from_settings(ScoreFormat, options), list(map(as_path, output))
    options = {
        name: value
        for name, value in options.items()
        if name not in ("from_logits", "columns", "truth")
    }

    def check_outputs(inputs: list[Any]) -> None:
        for path in paths:
            if path.suffix.lower() not in _FORMATS:
                raise InputError(f"output must end in {' or '.join(_FORMATS)}, unlike {path}.")
            if path.suffix.lower() in _PICTURES and not options.get("corruptions"):
                raise InputError(f"{path} would show scores by severity, so add --corruptions.")
            check_output(path, _FORMATS[path.suffix.lower()][1], inputs, overwrite)

    check_outputs([*rows.values(), *options.values()])
    groups = {name: open_entries(each, options, form) for name, each in rows.items()}
    check_outputs([files_of(e.spec) for group in groups.values() for e in group if e.spec])
    groups = groups if isinstance(models, Mapping) else group_by_settings(groups[""])
    if not (groups and all(groups.values())):
        raise InputError("There is nothing to compare. Give at least one model for each row.")
    check_same_examples([entry for group in groups.values() for entry in group])
    comparison = tables.Comparison(groups, records(groups, ood_score), ood_score)
    for path in paths:
        content = _FORMATS[path.suffix.lower()][0](comparison)
        with replacing(path) as file:
            file.write(content.encode(errors="replace") if isinstance(content, str) else content)
    return comparison
