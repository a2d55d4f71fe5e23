"""Is each method unsure where people are? It is compared with the human votes of CIFAR-10H.

The models are those of all_methods. With the same flags and --workdir, that command's runs are
reused. Whatever --test_split says, it scores every test image that did not serve for fitting.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import uqjax
from evaluate import hardware
from evaluate.experiments import all_methods, cifar10h_report
from evaluate.experiments.flags import Parser
from evaluate.experiments.study import Outcome
from uqjax import metrics
from uqjax.core.provenance import key_of
from uqjax.core.rows import row_hashes
from uqjax.core.sampling import Sampling
from uqjax.data.dataset import Dataset, fingerprint, load_dataset
from uqjax.data.npz import read_npy, read_npz
from uqjax.data.options import DataOptions
from uqjax.evaluation.batches import sample_batches
from uqjax.runs.config import read_config
from uqjax.storage.files import replacing
from uqjax.training.run_data import dataset_of

# In the right order, the majority vote is CIFAR-10's label for 99% of the images.
_LEAST_AGREEMENT = 0.5


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser("cifar10h", __doc__, "cifar10", seeds=False)
    text = "cifar10h-counts.npy, cifar10h-probs.npy, or an .npz file of counts"
    parser.add_argument("--votes", type=Path, required=True, help=text)
    flags, study, names = all_methods.plan(parser, argv)
    try:
        test = load_dataset(flags.dataset, "classification", DataOptions(data_dir=flags.data_dir))
        labels = test.require_test().targets
        votes = read_votes(flags.votes.expanduser(), labels)
    except uqjax.InputError as error:
        parser.error(str(error))

    outcomes = {name: study.outcome(name, 0) for name in names}
    spec = read_config(outcomes[names[0]].run)
    whole = dataclasses.replace(spec.provenance.reading, test_split=None)
    test = load_dataset(flags.dataset, "classification", whole, spec.scaling)
    images = np.asarray(test.require_test().inputs[:])
    is_for_fitting = _fitting_rows(images, dataset_of(spec))
    logits = {name: _log_probabilities(outcome, images) for name, outcome in outcomes.items()}
    settings = {"size": flags.size, "hardware": hardware.describe()} | study.settings()
    settings["entries"] = {name: dataclasses.asdict(study.entries[name]) for name in names}
    # The report of all_methods may lie in a shared workdir.
    output = flags.output / "cifar10h" if flags.output == flags.workdir else flags.output
    cifar10h_report.write(output, settings, logits, labels, votes, is_for_fitting)


def read_votes(path: Path, labels: np.ndarray) -> np.ndarray:
    """Returns each class's share `[N, C]` of the votes on the test images that have `labels`."""
    votes = read_npy(path) if path.suffix == ".npy" else read_npz(path, ["counts"]).get("counts")
    shape = len(labels), int(labels.max()) + 1
    if votes is None or votes.shape != shape or not ((votes >= 0).all() and votes.any(1).all()):
        raise uqjax.InputError(
            f"{path} must hold counts {list(shape)}, with some votes for every test image. "
            "Give CIFAR-10H's cifar10h-counts.npy."
        )
    if (agreement := np.mean(votes.argmax(axis=1) == labels)) < _LEAST_AGREEMENT:
        raise uqjax.InputError(
            f"The votes in {path} agree with only {agreement:.0%} of the labels, so their rows are "
            "in another order than the test images. The published votes follow --dataset=cifar10."
        )
    return votes / votes.sum(axis=1, keepdims=True, dtype=np.float64)


def _fitting_rows(images: np.ndarray, data: Dataset) -> np.ndarray:
    """Marks the test images that fit temperatures, and so are not scored.

    They are those that served as validation data, or every fifth image if too few did.
    """
    used = row_hashes(data.validation.inputs[:]) if data.validation else np.empty(0)
    was_used = np.isin(row_hashes(images), used)
    return was_used if was_used.mean() >= 0.1 else was_used | (np.arange(len(images)) % 5 == 0)


def _log_probabilities(outcome: Outcome, images: np.ndarray) -> np.ndarray:
    """Returns the log of the mean prediction for each image, and stores it beside the run."""
    # The study's own logits change whenever the model or its sampling does.
    name = fingerprint([images, outcome.logits])[:8]
    if not (path := outcome.run.parent / f"cifar10h-{name}.npy").exists():
        model = uqjax.load(outcome.run)
        sampling = Sampling.default(model.spec, key_of(0)).changed(model.spec, **outcome.sampling)
        batches = sample_batches(model, images, "sampling", sampling)
        logits = np.concatenate([metrics.log_mean_probs(x, from_logits=True) for x in batches])
        with replacing(path) as file:
            np.save(file, logits)
    return np.load(path)


if __name__ == "__main__":
    main()
