"""Sets finished runs side by side. Runs that differ only in their seed share a row.

It reads the results stored at the end of training. With --dataset, --ood or --num_samples it
evaluates every run again, and stores nothing in them.
"""

import logging
from collections.abc import Sequence

from uqjax.cli import flags as flag_tools
from uqjax.cli.evaluate import add_scoring_flags, add_test_data_flags
from uqjax.comparison import tables
from uqjax.comparison.groups import load_groups
from uqjax.comparison.page import GENERATOR, as_html
from uqjax.errors import InputError
from uqjax.storage.files import check_output, to_json, write_text

log = logging.getLogger(__name__)

_WRITERS = {".html": as_html, ".csv": tables.as_csv, ".tex": tables.as_latex}
_SIGNS = (GENERATOR.encode(), b"name,model,seeds,", b"\\toprule\nmethod")


def run(argv: Sequence[str]) -> None:
    parser = flag_tools.Parser("compare DIR [DIR ...]", __doc__)
    add = parser.add_argument
    add("workdirs", type=flag_tools.path, nargs="+", metavar="DIR", help="finished runs")
    text = "also write an .html page, or a .csv or .tex table; may be repeated"
    add("--output", type=flag_tools.path, action="append", metavar="FILE", help=text)
    add_test_data_flags(parser)
    add_scoring_flags(parser)
    flags = parser.parse(argv)
    outputs = flags.get("output", [])
    for path in outputs:
        check_output(path, *_SIGNS)
        if path.suffix.lower() not in _WRITERS:
            raise InputError(f"output must end in {' or '.join(_WRITERS)}, unlike {path}.")

    options = {k: v for k, v in flags.items() if k not in ("workdirs", "output", "json")}
    groups = load_groups(flags["workdirs"], options)
    print(to_json({"rows": tables.records(groups)}) if "json" in flags else tables.as_text(groups))
    for path in outputs:
        write_text(path, _WRITERS[path.suffix.lower()](groups))
        log.info("Wrote %s", path)
