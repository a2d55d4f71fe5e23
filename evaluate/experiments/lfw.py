"""The MCSD paper's claims about faces, on Labeled Faces in the Wild.

One model trains on few people and one on many, for the same number of steps. Other people set each
model's threshold, and others again are tested and morphed.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import uqjax
from evaluate import hardware
from evaluate.experiments import lfw_report
from evaluate.experiments.commands import run
from evaluate.experiments.flags import Parser, count
from evaluate.experiments.lfw_people import People, divide
from uqjax.core.sampling import Scheme
from uqjax.data.dataset import fingerprint
from uqjax.faces import attack, decisions
from uqjax.faces.embedding import draw_twice
from uqjax.faces.pairs import labelled_pairs
from uqjax.faces.people import Faces
from uqjax.options import values_of
from uqjax.storage.files import replacing

# The drop rate is fixed, so that the two models differ in their data and not in their noise.
_TRAINING = "--recipe=faces --drop_rate=0.2 --new_output=true"
SIZES: dict[str, dict[str, Any]] = {
    "reduced": {"training": "--init=timm/resnet18.a1_in1k --epochs=10", "side": 96}
    | {"num_samples": 20, "num_morphs": 60},
    "full": {"training": "--init=timm/resnet50.a1_in1k --epochs=30", "side": 128}
    | {"num_samples": 50, "num_morphs": 200},
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser("lfw", __doc__, fixed=["classes", "method", "image_size"], seeds=False)
    add = parser.add_argument
    add("--dataset", type=Path, required=True, help="lfw.tgz, or the folder that it unpacks to")
    add("--pairs", type=Path, required=True, help="LFW's pairs.txt, which has the ten folds")
    text = "how many people each model trains on; by default 100 and 1000"
    add("--people", type=count, nargs=2, default=[100, 1000], metavar="N", help=text)
    add("--far", type=float, default=1e-3, help="the false accept rate to aim at; by default 0.001")
    add("--num_samples", type=count, help="T; by default 20, or 50 at full size")
    add("--num_morphs", type=count, help="pairs of people; by default 60, or 200 at full size")
    flags, training = parser.parse(argv)
    size = {name: getattr(flags, name, None) or value for name, value in SIZES[flags.size].items()}
    size["training"] = [*_TRAINING.split(), *size["training"].split(), *training]
    if flags.people[0] >= flags.people[1]:
        parser.error("Give --people the smaller number first, and then a larger one.")
    try:
        people = divide(flags.dataset.expanduser(), flags.pairs.expanduser(), size["side"])
        decisions.check_threshold_pairs(people.threshold, flags.far)
    except uqjax.InputError as error:
        parser.error(str(error))
    if len(people.training) < flags.people[1]:
        parser.error(f"Only {len(people.training)} people are left to train on. Lower --people.")

    num_rows = sum(len(each.names) for each in people.training[: flags.people[1]])
    outcomes, recipes, losses = {}, [], {}
    for number in flags.people:
        trained = flags.workdir / f"{number}-people"
        data = _training_file(people.training[:number], num_rows, trained.with_suffix(".npz"))
        run("train", *size["training"], dataset=data, image_size=size["side"], workdir=trained)
        # A resumed run keeps the flags that it began with, even those that are left out now.
        spec = (model := uqjax.load(trained)).spec
        losses[f"{number:,} people"] = [row["loss"] for row in model.history]
        recipes.append(
            {"seed": spec.provenance.seed} | values_of(spec.method) | values_of(spec.training)
        )
        if changed := [name for name, value in recipes[0].items() if recipes[-1][name] != value]:
            parser.error(f"The two runs differ in {changed[0]}. Choose another --workdir.")
        outcomes[f"{number:,} people"] = _outcome(model, trained, people, flags.far, size)
    groups = {f"training on {n}": people.training[:n] for n in flags.people}
    groups |= {"threshold": [people.threshold], "test": [people.test]}
    settings = size | {"size": flags.size, "far": flags.far, "hardware": hardware.describe()}
    settings |= {"resolved": recipes[0], "training_losses": losses}
    settings["groups"] = {
        name: {
            "people": sum(len(f.people) for f in group),
            "images": sum(len(f.names) for f in group),
        }
        for name, group in groups.items()
    }
    lfw_report.write(flags.output, settings, outcomes)


def _training_file(albums: Sequence[Faces], num_rows: int, path: Path) -> Path:
    """Saves these people's images, repeated up to `num_rows` so that epochs are equally long."""
    images = np.concatenate([np.asarray(each.images) for each in albums])
    labels = np.concatenate([each.labels for each in albums])
    rows = np.resize(np.random.default_rng(0).permutation(len(labels)), num_rows)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        np.savez(file, x_train=images[rows], y_train=labels[rows])
    return path


def _outcome(
    model: uqjax.Ensemble, trained: Path, people: People, far: float, size: dict[str, Any]
) -> dict[str, np.ndarray]:
    """Returns the decision on every test pair and every morph, and stores them beside the run."""
    content = fingerprint([np.asarray(each.images) for each in (people.threshold, people.test)])
    name = f"{content[:8]}-{far}-{size['num_samples']}-{size['num_morphs']}"
    if not (path := trained / f"decisions-{name}.npz").exists():
        found = _decide(model, people, far, size)
        with replacing(path) as file:
            np.savez_compressed(file, **found)
    with np.load(path) as stored:
        return dict(stored)


def _decide(
    model: uqjax.Ensemble, people: People, far: float, size: dict[str, Any]
) -> dict[str, Any]:
    scheme = Scheme.of(model.num_members, model.noise, num_samples=size["num_samples"])

    def draw(inputs: Any) -> Any:
        return draw_twice(model, inputs, scheme, key=jax.random.key(0))

    test, person = people.test, np.unique(people.test.labels, return_inverse=True)[1]
    morphs = attack.make_morphs(test, model.scaling, size["num_morphs"], None)
    for_threshold = draw(people.threshold.inputs(model.scaling))
    chosen = decisions.set_threshold(people.threshold, for_threshold, far)
    draws, pairs = draw(test.inputs(model.scaling)), labelled_pairs(test.labels)
    attempts = attack.decide_attempts(
        morphs, draw(morphs.templates).against(draws), np.arange(len(person)), chosen["threshold"]
    )
    attempts["impostor_person"] = person[attempts.pop("impostor_row")]
    return (
        {name: chosen[name] for name in ("threshold", "threshold_is_supported")}
        | {"left": person[pairs.left], "right": person[pairs.right], "genuine": pairs.genuine}
        | decisions.decide(draws, pairs, chosen["threshold"])
        | {f"morph_{name}": column for name, column in attempts.items()}
    )


if __name__ == "__main__":
    main()
