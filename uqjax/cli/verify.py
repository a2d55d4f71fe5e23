"""Verifies faces, with the uncertainty of each decision.

On a dataset with a folder for each person, it leaves out those that the run was trained on, sets
a threshold and stores it with the run. Two images are then compared at that threshold.
"""

import json
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uqjax.cli import flags as flag_tools
from uqjax.cli.shared_flags import add_sampling_flags
from uqjax.core.provenance import key_of
from uqjax.errors import InputError
from uqjax.faces import report
from uqjax.faces.protocol import Protocol
from uqjax.faces.text import verification_as_text
from uqjax.faces.verification import run_verification
from uqjax.runs.directory import load
from uqjax.runs.results import THRESHOLD
from uqjax.storage.files import to_json, write_json

log = logging.getLogger(__name__)

# A threshold holds only for embeddings that are sampled in the same way.
_SAMPLING = ("num_samples", "sampling_rate", "seed")


def make_parser() -> flag_tools.Parser:
    parser = flag_tools.Parser("verify", __doc__)
    add = parser.add_argument
    flag_tools.add_run(parser)
    add("--dataset", metavar="DATA", help="a folder with a folder for each person")
    add("--images", nargs=2, metavar="FILE", help="two images to compare, in place of a dataset")
    text = "a folder for every pair's decision, and figures"
    add("--output", type=flag_tools.path, metavar="DIR", help=text)
    flag_tools.add_overwrite(parser)
    add_sampling_flags(parser, of_run=True)
    flag_tools.add_fields(parser.add_argument_group("protocol"), Protocol)
    return parser


def run(argv: Sequence[str]) -> None:
    flags = make_parser().parse(argv)
    workdir, output, as_json = flags.pop("workdir"), flags.pop("output", None), flags.pop("json", 0)
    overwrite = flags.pop("overwrite", False)
    if output:
        report.check_folder(output, list(flags.values()), overwrite)

    ensemble, dataset = load(workdir), flags.pop("dataset", None)
    if not (dataset or flags.keys() & {"threshold", "threshold_dataset", "far"}):
        flags = _stored_threshold(workdir / THRESHOLD, flags) | flags
    seed = flags.pop("seed", ensemble.spec.provenance.seed)
    verification = run_verification(ensemble, dataset, key=key_of(seed), **flags)
    results = verification.results
    print(to_json(results) if as_json else verification_as_text(results))
    if "threshold_people" in results:
        names = ("threshold", "target_far", "threshold_people", *_SAMPLING)
        write_json(workdir / THRESHOLD, {n: (results | {"seed": seed})[n] for n in names})
    if output:
        report.write_report(output, verification, ensemble.spec.method.name)
        log.info("\nWrote every pair's decision and the figures to %s", output)


def _stored_threshold(path: Path, flags: dict[str, Any]) -> dict[str, Any]:
    """Reads the run's threshold and its sampling, unless the flags ask for another sampling."""
    if not path.exists():
        return {}
    try:
        stored = json.loads(path.read_bytes())
        stored = {name: stored[name] for name in ("threshold", *_SAMPLING)}
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged. Remove it, and fit it again.") from error
    if other := [name for name, value in stored.items() if flags.get(name, value) != value]:
        message = f"{path} holds for {other[0]}={stored[other[0]]}, so it is left out."
        warnings.warn(message, stacklevel=2)
        return {}
    return stored
