"""`uqjax.compare`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from jax import Array

from uqjax.comparison import tables
from uqjax.comparison.entries import check_same_examples, open_entries
from uqjax.comparison.groups import Groups, group_by_settings
from uqjax.comparison.page import GENERATOR, as_html
from uqjax.core.sampling import TRAINING_OPTIONS
from uqjax.data.sources import DataLike
from uqjax.errors import InputError
from uqjax.evaluation.csv_predictions import ScoreFormat
from uqjax.evaluation.scoring import Results
from uqjax.machine.progress import showing_progress
from uqjax.options import check_keywords, from_settings
from uqjax.runs.results import files_of
from uqjax.storage.buckets import as_path
from uqjax.storage.files import write_text
from uqjax.storage.outputs import begins_like, check_output

# Each kind of output has its writer, and a test that knows an earlier one.
_FORMS = {
    ".html": (
        as_html,
        begins_like(r'<!doctype html><html lang="en">\s*(<meta [^>]*>\s*){2}' + GENERATOR),
    ),
    ".csv": (tables.as_csv, begins_like(r"name,model,seeds,[^\n]*parameters,runs")),
    ".tex": (
        tables.as_latex,
        begins_like(
            r"\\begin\{tabular\}\{llr+\}\n\\toprule\nmethod & model & seeds &.*\n\\midrule\n"
            r"(.*&.*\n)+\\bottomrule\n\\end\{tabular\}\n\Z"
        ),
    ),
}
_EVALUATION = ("ood", "ood_split", *TRAINING_OPTIONS, "test_split", "target", "data_dir")


def compare(
    models: Sequence[Any] | Mapping[str, Any],
    data: DataLike | None = None,
    *,
    key: Array | None = None,
    output: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    overwrite: bool = False,
    from_logits: bool = False,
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
        output: An .html, .csv or .tex file to write, or a list of them.
        overwrite: Whether `output` may replace a file that is no earlier comparison.
        from_logits: Whether CSV files of predictions hold logits.
        progress: Whether to show progress on stderr.

    Keyword Args:
        ood: As in `evaluate`, and so are `ood_split`, `num_samples`, `mirror`, `views`,
            `test_split`, `target` and `data_dir`.
    """
    check_keywords(options, _EVALUATION, ScoreFormat)
    given = {n: v for n, v in (options | {"dataset": data, "key": key}).items() if v is not None}
    outputs = output if isinstance(output, list | tuple) else [output]
    with showing_progress(progress):
        groups = run_comparison(models, outputs, overwrite, from_logits=from_logits, **given)
    return {"rows": tables.records(groups)}


def run_comparison(
    models: Any, output: Sequence[Any] = (), overwrite: bool = False, **options: Any
) -> Groups:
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
            if path.suffix.lower() not in _FORMS:
                raise InputError(f"output must end in {' or '.join(_FORMS)}, unlike {path}.")
            check_output(path, _FORMS[path.suffix.lower()][1], inputs, overwrite)

    check_outputs([*rows.values(), *options.values()])
    groups = {name: open_entries(each, options, form) for name, each in rows.items()}
    check_outputs([files_of(e.spec) for group in groups.values() for e in group if e.spec])
    groups = groups if isinstance(models, Mapping) else group_by_settings(groups[""])
    if not (groups and all(groups.values())):
        raise InputError("There is nothing to compare. Give at least one model for each row.")
    check_same_examples([entry for group in groups.values() for entry in group])
    for path in paths:
        write_text(path, _FORMS[path.suffix.lower()][0](groups))
    return groups
