"""Trains a model in a run directory and evaluates it. The same command again resumes."""

import logging
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from uqjax.cli import flags as flag_tools
from uqjax.cli import report
from uqjax.cli.cluster import add_cluster_flags, in_cluster
from uqjax.cli.evaluate import add_scoring_flags
from uqjax.cli.job_flags import add_job_flags, job_from
from uqjax.cli.results import show_results
from uqjax.data.examples import load_ood_inputs
from uqjax.data.lazy import check_decodes
from uqjax.errors import InputError
from uqjax.evaluation.evaluate import predict_and_score
from uqjax.runs.journal import Saving
from uqjax.runs.results import labelled, store_results
from uqjax.runs.run import fresh_workdir, train_run
from uqjax.sampling.sample import count_samples
from uqjax.storage.files import to_json

log = logging.getLogger(__name__)

_NEXT_STEP = """
Next, the paper's network on CIFAR-10, best on a GPU or TPU:
  uqjax train --method={method} --dataset=cifar10 --model=resnet110
Or your own images, one folder per class, on a pretrained network:
  uqjax train --method=sub_ensemble --dataset=FOLDER --init=timm/resnet18.a1_in1k"""


def run(argv: Sequence[str]) -> None:
    parser = flag_tools.Parser("train", __doc__)
    parser.add_argument(
        "--workdir", type=flag_tools.path, metavar="DIR", help="by default a new one under runs/"
    )
    add_job_flags(parser)
    add_scoring_flags(parser.add_argument_group("evaluation"))
    flag_tools.add_fields(parser.add_argument_group("saving"), Saving)
    add_cluster_flags(parser)
    flags = parser.parse(argv)
    with in_cluster(flags):
        _train(flags)


def _train(flags: dict[str, Any]) -> None:
    saving = Saving(**flag_tools.given(flags, Saving))
    job, config = job_from(flags)
    # What would fail after training has to fail before it.
    method, reading = job.plan.method, job.data.reading
    test = job.data.require_test() if reading.test_fraction else job.data.test
    count_samples(method.num_members, method.sampling_noise().is_random, flags.get("num_samples"))
    ood = None
    if "ood" in flags:
        ood = load_ood_inputs(flags["ood"], job.plan.scaling, reading, flags.get("ood_split"))
        check_decodes(ood)
    elif "ood_split" in flags:
        raise InputError("ood_split picks rows of ood, and there is no ood.")

    workdir = flags.get("workdir") or fresh_workdir(f"{method.name}-{Path(job.data.name).stem}")
    log.info(report.describe_job(job, workdir))
    with report.resume_hint(workdir):
        ensemble = train_run(workdir, job, config, saving)

    if test is None:
        log.info("Finished, with no test split to score.")
        if "json" in flags:
            print(to_json(labelled({}, config, job.data.name, workdir)))
        return
    key = jax.random.key(config.seed)
    predictions, results = predict_and_score(
        ensemble, test, key=key, ood=ood, num_samples=flags.get("num_samples")
    )
    results = labelled(results, config, job.data.name, workdir)
    assert predictions is not None
    store_results(workdir, predictions, results)
    show_results(results, ensemble.noise.name_when_off, as_json="json" in flags)
    log.info("\nTo score it again:\n  uqjax evaluate --workdir=%s", shlex.quote(str(workdir)))
    if job.data.name == "digits":
        log.info(_NEXT_STEP.format(method=method.name))
