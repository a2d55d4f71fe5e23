"""Ranks labelled rows by how likely their labels are wrong, and suggests a class for each.

Each row is judged by a model that has not learned it. For images, it also draws the worst cases.
"""

import functools
from collections.abc import Sequence
from pathlib import Path

from uqjax.cli import flags as flag_tools
from uqjax.data.options import DataOptions
from uqjax.inputs.image import Image
from uqjax.inputs.lazy import in_memory
from uqjax.labelling.wrong_labels import HEADER, Findings, findings
from uqjax.runs.directory import load
from uqjax.runs.results import files_of
from uqjax.storage.files import replacing, to_json, write_csv
from uqjax.storage.formatting import table
from uqjax.storage.outputs import begins_like, check_csv, check_output
from uqjax.storage.text import TextFormat

_ON_SHEET, _PRINTED = 24, 5
# The sheet's metadata has this title, so that only an earlier sheet is replaced.
_TITLE = "uqjax label_issues"


def make_parser() -> flag_tools.Parser:
    parser = flag_tools.Parser("label_issues", __doc__)
    add = parser.add_argument
    flag_tools.add_run(parser)
    add("--dataset", metavar="DATA", help="labelled data; by default the run's own")
    add("--split", metavar="NAME", help="by default all of a folder or table, and otherwise train")
    text = "by default label_issues.csv; a sheet of images goes beside it, as a .png file"
    add("--output", type=flag_tools.path, metavar="FILE", help=text)
    flag_tools.add_fields(parser, DataOptions, only=("target", "text", "data_dir"))
    flag_tools.add_fields(parser, TextFormat)
    flag_tools.add_overwrite(parser)
    flag_tools.add_json(parser)
    return parser


def run(argv: Sequence[str]) -> None:
    flags = make_parser().parse(argv)
    # Not in the run, which may be shared while its images are private.
    output, overwrite = flags.get("output", Path("label_issues.csv")), "overwrite" in flags
    model, data = load(flags["workdir"]), flags.get("dataset")
    inputs = [data, *files_of(model.spec)]
    check_csv(output, HEADER, inputs, overwrite)
    sheet = output.with_suffix(".png") if isinstance(model.spec.kind, Image) else None
    if sheet:
        check_output(sheet, begins_like(rf"(?s)\x89PNG.{{,200}}{_TITLE}"), inputs, overwrite)

    found = findings(model, data, flags, _ON_SHEET)
    count = write_csv(output, [found.columns])
    if sheet:
        _write_sheet(sheet, found)
    if "json" in flags:
        files = {"output": str(output), "sheet": sheet and str(sheet), "num_examples": count}
        print(to_json(files | {"num_wrong": found.num_wrong, "num_slips": found.num_slips}))
        return
    print(_summary(found))
    print(f"Wrote {count:,} rows to {output}" + (f", and the worst to {sheet}." if sheet else "."))


def _summary(found: Findings) -> str:
    first = zip(*(column[:_PRINTED] for column in found.columns.values()), strict=True)
    rows = [list(found.columns), *([*texts, f"{score:.2f}"] for *texts, score in first)]
    wrong, slips, total = found.num_wrong, found.num_slips, len(found.columns["name"])
    if slips == wrong:
        text = f"About {wrong:,} of {total:,} labels look wrong ({wrong / total:.1%})."
    else:
        text = (
            f"About {slips:,} to {wrong:,} of {total:,} labels look wrong "
            f"({slips / total:.1%} to {wrong / total:.1%}).\n"
            "The low end counts clear slips. The high end also counts labels that the model "
            "contradicts,\nwhich may be right labels of hard cases."
        )
    return f"{table(rows)}\n\n{text}"


def _write_sheet(path: Path, found: Findings) -> None:
    from uqjax.plots._axes import to_file  # It loads matplotlib.
    from uqjax.plots._examples import suspect_images

    draw = functools.partial(suspect_images, in_memory(found.worst_inputs), found.columns)
    with replacing(path) as file:
        metadata = {"Software": None, "Title": _TITLE}
        file.write(to_file([[draw]], (9, 8.4), format="png", metadata=metadata))
