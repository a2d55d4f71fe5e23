"""`uqjax.compare`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from jax import Array

from uqjax.comparison import tables
from uqjax.comparison.entries import check_same_examples, open_entries
from uqjax.comparison.groups import Groups, group_by_settings
from uqjax.comparison.page import GENERATOR, as_html
from uqjax.data.sources import DataLike
from uqjax.errors import InputError
from uqjax.evaluation.scoring import Results
from uqjax.machine.progress import showing_progress
from uqjax.storage.buckets import as_path
from uqjax.storage.files import check_output, write_text

_WRITERS = {".html": as_html, ".csv": tables.as_csv, ".tex": tables.as_latex}
# What the start of an earlier output holds. Any other file is left alone.
_SIGNS = (GENERATOR.encode(), b"name,model,seeds,", b"\\toprule\nmethod")
_EVALUATION = ("key", "ood", "ood_split", "num_samples", "test_split", "target", "data_dir")


def compare(
    models: Sequence[Any] | Mapping[str, Any],
    data: DataLike | None = None,
    *,
    key: Array | None = None,
    output: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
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
        from_logits: Whether CSV files of predictions hold logits.
        progress: Whether to show progress on stderr.

    Keyword Args:
        ood: As in `evaluate`, and so are `ood_split`, `num_samples`, `test_split`, `target` and
            `data_dir`.
    """
    if unknown := options.keys() - _EVALUATION:
        raise InputError(f"compare has no option {min(unknown)!r}. Use {', '.join(_EVALUATION)}.")
    given = {n: v for n, v in (options | {"dataset": data, "key": key}).items() if v is not None}
    outputs = output if isinstance(output, list | tuple) else [output]
    with showing_progress(progress):
        return {"rows": tables.records(run_comparison(models, outputs, from_logits, **given))}


def run_comparison(
    models: Any, output: Sequence[Any] = (), from_logits: bool = False, **options: Any
) -> Groups:
    """Scores and groups the models, and writes each file of `output`."""
    paths = list(map(as_path, output))
    for path in paths:
        check_output(path, *_SIGNS)
        if path.suffix.lower() not in _WRITERS:
            raise InputError(f"output must end in {' or '.join(_WRITERS)}, unlike {path}.")
    if isinstance(models, Mapping):
        rows = {
            str(n): each if isinstance(each, list | tuple) else [each] for n, each in models.items()
        }
        groups = {name: open_entries(each, options, from_logits) for name, each in rows.items()}
    elif isinstance(models, list | tuple):
        groups = group_by_settings(open_entries(models, options, from_logits))
    else:
        raise InputError(f"compare takes a list or a dict of models, not {type(models).__name__}.")
    if not (groups and all(groups.values())):
        raise InputError("There is nothing to compare. Give at least one model for each row.")
    check_same_examples([entry for group in groups.values() for entry in group])
    for path in paths:
        write_text(path, _WRITERS[path.suffix.lower()](groups))
    return groups
