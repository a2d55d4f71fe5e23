"""Trains a model in a run directory, calibrates and scores it. The same command again resumes."""

import logging
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uqjax.cli import flags as flag_tools
from uqjax.cli.cluster import add_cluster_flags, in_cluster
from uqjax.cli.first_picture import write_picture
from uqjax.cli.job_flags import add_job_flags, announced, job_settings
from uqjax.cli.shared_flags import add_all_figures_flag, add_scoring_flags
from uqjax.comparison.seeds import seeds_as_text, summarise_seeds
from uqjax.core.sampling import TRAINING_OPTIONS
from uqjax.data.examples import OodSets, load_ood_sets
from uqjax.evaluation.scoring import Results
from uqjax.evaluation.text import results_as_text, summary_as_text
from uqjax.inference.evaluate import evaluate_model
from uqjax.inputs.lazy import check_decodes
from uqjax.machine import hosts
from uqjax.options import from_settings
from uqjax.runs.directory import fresh_workdir
from uqjax.runs.finishing import asked_sampling
from uqjax.runs.fit import jobs_by_seed, prepare, run_to_resume, train
from uqjax.runs.journal import Saving
from uqjax.runs.results import labelled, store_results
from uqjax.storage.files import to_json
from uqjax.training.job import Job

log = logging.getLogger(__name__)

COMMON_FLAGS = (
    *("dataset", "init", "method", "workdir", "target", "task", "ignore", "group", "time"),
    *("image_size", "validation_split", "test_split", "model", "epochs", "batch_size"),
    *("learning_rate", "seed", "seeds", "ood", "views", "all_figures", "json"),
)
_AFTER_SEEDS = """
To compare the seeds:
  uqjax compare {run}"""
_AFTER_RUN = """
To predict for new inputs:
  uqjax predict --workdir={run} --inputs=INPUTS --output={output}
To see every figure:
  uqjax evaluate --workdir={run} --all_figures"""
_OWN_DATA = """
To train on your own images, with a folder for each class, or on a table:
  uqjax train --dataset=FOLDER --init=facebook/dinov2-small
  uqjax train --dataset=TABLE.csv --target=COLUMN"""


def make_parser(argv: Sequence[str] = ()) -> flag_tools.Parser:
    parser = flag_tools.Parser("train", __doc__)
    add = parser.add_argument
    add("--workdir", type=flag_tools.path, metavar="DIR", help="by default a new one under runs/")
    text = "train N runs, from --seed on, in DIR/seed-0 and so on; report their mean and spread"
    add("--seeds", type=int, metavar="N", help=text)
    add_job_flags(parser, argv)
    add_scoring_flags(group := parser.add_argument_group("evaluation"))
    add_all_figures_flag(group)
    flag_tools.add_fields(parser.add_argument_group("saving"), Saving)
    add_cluster_flags(parser)
    parser.shorten_help(COMMON_FLAGS)
    return parser


def run(argv: Sequence[str]) -> None:
    flags = make_parser(argv).parse(argv)
    with in_cluster(flags):
        _train_and_print(flags)


def _train_and_print(flags: dict[str, Any]) -> None:
    workdir, count, saving = flags.get("workdir"), flags.get("seeds"), from_settings(Saving, flags)
    job = prepare(job_settings(flags), run_to_resume(workdir, count))
    asked = {name: flags[name] for name in TRAINING_OPTIONS if name in flags}
    asked_sampling(job, asked)
    ood, method = _checked_ood(job, flags), job.spec.method
    workdir = workdir or fresh_workdir(f"{method.name}-{Path(job.data.name).stem}")

    pictures = []

    def train_and_score(job: Job, run: Any) -> Results:
        with announced(job, run, workdir):
            ensemble = train(job, run, saving, asked)
        if job.data.test is None:
            log.info("Finished, with no test split to score.")
            return labelled({}, job.spec, job.data.name, run)
        _, predictions, results = evaluate_model(ensemble, None, asked | {"ood": ood}, own=job.data)
        store_results(run, predictions, results := results | {"workdir": str(run)})
        if job.data.name == "digits" and job.data.classes and predictions and hosts.is_leader():
            pictures.append(write_picture(run, ensemble, job.data, predictions))
        return results

    by_seed = {
        each.spec.provenance.seed: train_and_score(each, run)
        for each, run in jobs_by_seed(job, workdir, count)
    }
    results = summarise_seeds(by_seed) if count else by_seed[job.spec.provenance.seed]
    if "json" in flags:
        print(to_json(results), flush=True)
    if job.data.test is None:
        return
    if "json" not in flags:
        off = method.sampling_noise().name_when_off
        as_text = results_as_text if "all_figures" in flags else summary_as_text
        print(seeds_as_text(results) if count else as_text(results, off), flush=True)
    if pictures:
        log.info("\nSee sure digits, doubtful ones and unfamiliar inputs in %s", pictures[0])
    steps = _AFTER_SEEDS if count else _AFTER_RUN
    if job.data.name == "digits":
        steps += _OWN_DATA
    output = "maps" if job.spec.task.map_size else "predictions.csv"
    log.info(steps.format(run=shlex.quote(str(workdir)), output=output))


def _checked_ood(job: Job, flags: dict[str, Any]) -> OodSets:
    """Opens the OOD sets, and refuses now whatever would fail after training."""
    reading = job.data.reading
    if reading.test_fraction:
        job.data.require_test()
    sets = load_ood_sets(flags.get("ood"), flags.get("ood_split"), job.spec.scaling, reading)
    for inputs in sets.values():
        check_decodes(inputs)
    return sets
