"""`uqjax.verify`: error rates and uncertainty on people that the model has never seen."""

import dataclasses
import functools
import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jax import Array

from uqjax import metrics
from uqjax.data.examples import load_unlabelled
from uqjax.data.lazy import in_memory
from uqjax.data.reading import Reading
from uqjax.data.sources import DataLike
from uqjax.data.table import folded
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.evaluation.scoring import Results
from uqjax.faces import attack as attacks
from uqjax.faces.embedding import Draws
from uqjax.faces.pairs import Pairs, labelled_pairs, read_pairs, resolve_pairs
from uqjax.faces.people import Faces, open_faces
from uqjax.options import check_options, option
from uqjax.sampling.sample import count_samples

_TRAINED, _SETS_THRESHOLD = "the model was trained on", "set the threshold"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Protocol:
    """What to verify, and where the threshold comes from."""

    classes: str | None = option(None, "the people to use, as slices of their sorted names: :100")
    pairs: str | None = option(None, "a file like LFW's pairs.txt; by default all pairs")
    far: float = option(1e-3, "the false accept rate to set the threshold at", low=1e-6, below=1)
    threshold_dataset: Any = option(
        None, "other people to set the threshold on; by default half of the unseen ones"
    )
    threshold_classes: str | None = option(None, "the people of threshold_dataset to use")
    threshold: float | None = option(None, "a cosine score to accept from", low=-1, below=1.001)
    attack: bool = option(False, "morph pairs of test people, at blending factors 0.1 to 0.9")
    num_morphs: int = option(100, "the most pairs of people to morph; by default 100", low=1)
    landmarks: str | None = option(None, "a CSV file of facial landmarks, for better morphs")
    morphs: str | None = option(None, "a folder of morphs made elsewhere, to attack with")

    def __post_init__(self) -> None:
        check_options(self)
        for name, clashes, why in (
            ("threshold", self.threshold_dataset is not None, "threshold_dataset sets one"),
            ("threshold_classes", self.threshold_dataset is None, "there is no threshold_dataset"),
            ("landmarks", not self.attack or self.morphs, "no morphs are made without attack"),
        ):
            if getattr(self, name) is not None and clashes:
                raise InputError(f"Leave out {name}, because {why}.")


@dataclasses.dataclass(frozen=True)
class Verification:
    """The figures, and what the files and plots of the command are made from."""

    results: Results
    columns: dict[str, np.ndarray]
    distributions: dict[str, np.ndarray]
    morph_example: dict[str, np.ndarray] | None = None


def verify(
    ensemble: Ensemble,
    data: DataLike | None = None,
    *,
    key: Array,
    images: Sequence[Any] | None = None,
    **options: Any,
) -> Results:
    """The figures of `uqjax verify --json`.

    Args:
        ensemble: From `fit` or `load`. The people among its classes are left out.
        data: A folder with a folder for each person, or a pair `(images, names of people)`.
        key: The PRNG key of the noise.
        images: In place of `data`, two images to compare, as paths or arrays. They need a
            `threshold` or a `threshold_dataset`.
        **options: The flags of `uqjax verify`, such as `far`, `attack` and `num_samples`; and
            `progress`.
    """
    return run_verification(ensemble, data, key=key, images=images, **options).results


def run_verification(
    ensemble: Ensemble,
    data: DataLike | None,
    *,
    key: Array,
    images: Sequence[Any] | None = None,
    seen_before: Collection[str] = (),
    num_samples: int | None = None,
    sampling_rate: float | None = None,
    batch_size: int | None = None,
    progress: bool = True,
    **options: Any,
) -> Verification:
    protocol = Protocol(**options)
    if (data is None) == (images is None):
        raise InputError("Give either a dataset of people, or two images.")
    if sampling_rate is not None:
        ensemble = ensemble.replace(noise=ensemble.noise.at_rate(sampling_rate))
    num_samples = count_samples(ensemble.num_members, ensemble.noise.is_random, num_samples)
    sampling: dict[str, Any] = {"key": key, "batch_size": batch_size, "progress": progress}
    draw = functools.partial(Draws.of, ensemble, num_samples=num_samples, **sampling)

    seen, others = {*(ensemble.classes or ()), *seen_before}, None
    if protocol.threshold_dataset is not None:
        others = open_faces(protocol.threshold_dataset, protocol.threshold_classes)
        others = others.without(seen, _TRAINED)
    if data is None:
        outcome = _of_two_images(ensemble, images or (), others, protocol, draw)
    else:
        faces = open_faces(data, protocol.classes).without(seen, _TRAINED)
        outcome = _of_people(ensemble, faces, others, protocol, draw)
    outcome.results.update(
        num_samples=num_samples, sampling_rate=getattr(ensemble.noise, "rate", None)
    )
    return outcome


def _of_two_images(
    ensemble: Ensemble,
    images: Sequence[Any],
    others: Faces | None,
    protocol: Protocol,
    draw: Callable[[Any], Draws],
) -> Verification:
    def read(image: Any) -> np.ndarray:
        data = image if isinstance(image, str | os.PathLike) else np.asarray(image)[None]
        return in_memory(load_unlabelled(data, ensemble.scaling, Reading(), None, "all").inputs)

    both = list(map(read, images))
    if list(map(len, both)) != [1, 1]:
        raise InputError("images must be two single images.")
    if protocol.attack or protocol.morphs or protocol.pairs or protocol.classes:
        raise InputError("attack, morphs, pairs and classes are for a dataset, not two images.")
    if others is not None:
        results = _threshold(others, draw(others.inputs(ensemble.scaling)), protocol.far)
    elif protocol.threshold is not None:
        results = {"threshold": protocol.threshold}
    else:
        raise InputError(
            "Two images need a threshold. Give threshold or threshold_dataset, or first run "
            "uqjax verify on a dataset with the same sampling."
        )
    draws = draw(np.concatenate(both))
    pair = Pairs(np.array([0]), np.array([1]), np.array([False]))
    columns = _decide(draws, pair, results["threshold"])
    results |= {name: column.item() for name, column in columns.items()}
    names = (os.fspath(i) if isinstance(i, str | os.PathLike) else "array" for i in images)
    columns = dict(zip(("left", "right"), np.array([*names])[:, None], strict=True)) | columns
    return Verification(results, columns, {"this pair": draws.all_scores(0, 1)})


def _of_people(
    ensemble: Ensemble,
    faces: Faces,
    others: Faces | None,
    protocol: Protocol,
    draw: Callable[[Any], Draws],
) -> Verification:
    if others is not None:
        faces = faces.without(others.people, _SETS_THRESHOLD)
    faces, pairs = _pairs(faces, protocol.pairs)
    splits = others is None and protocol.threshold is None
    sets_threshold = faces.shows(faces.people[: len(faces.people) // 2] if splits else ())
    for_threshold = faces.take(sets_threshold) if splits else others
    if for_threshold is not None:  # Too few pairs are refused before any image is embedded.
        _threshold(for_threshold, None, protocol.far)
    tested = Pairs._make(
        a[~(sets_threshold[pairs.left] | sets_threshold[pairs.right])] for a in pairs
    )
    if tested.genuine.all() or not tested.genuine.any():
        raise InputError(
            f"Verification needs pairs of one person and pairs of two, but the test people of "
            f"{faces.source} lack one kind. Add people, or images of each."
        )
    test_faces, morphs = faces.take(~sets_threshold), None
    if protocol.morphs:
        morphs = attacks.read_morphs(_path(protocol.morphs), test_faces, ensemble.scaling)
    elif protocol.attack:
        landmarks = _path(protocol.landmarks) if protocol.landmarks else None
        morphs = attacks.make_morphs(test_faces, ensemble.scaling, protocol.num_morphs, landmarks)

    draws = draw(faces.inputs(ensemble.scaling))
    results: Results = {"eer": float(metrics.equal_error_rate(draws.scores(pairs), pairs.genuine))}
    if for_threshold is None:
        results["threshold"] = protocol.threshold
    else:
        own = draws.take(sets_threshold) if splits else draw(for_threshold.inputs(ensemble.scaling))
        results |= _threshold(for_threshold, own, protocol.far)
    columns = _decide(draws, tested, results["threshold"])
    results |= {"test_people": test_faces.people} | _rates(columns, tested.genuine)
    if morphs is not None:
        templates = draw(morphs.templates)
        against = templates.against(draws.take(~sets_threshold))
        results["attack"] = attacks.score_attack(morphs, against, results["threshold"])

    names = {"left": faces.names[tested.left], "right": faces.names[tested.right]}
    return Verification(
        results,
        names | {"genuine": tested.genuine} | columns,
        _examples(draws, tested, columns),
        morphs.example if morphs else None,
    )


def _pairs(faces: Faces, listing: str | None) -> tuple[Faces, Pairs]:
    """The pairs, and only the images that they use."""
    if listing is None:
        return faces, labelled_pairs(faces.labels)
    listed = [
        pair
        for pair in read_pairs(_path(listing))
        if not {folded(pair.left[0]), folded(pair.right[0])} & faces.left_out
    ]
    if not listed:
        raise InputError(f"Every pair in {listing} has a person who is left out. Use other pairs.")
    pairs = resolve_pairs(listed, faces.names.tolist())
    used, rows = np.unique([pairs.left, pairs.right], return_inverse=True)
    left, right = rows.reshape(2, -1)
    return faces.take(used), Pairs(left, right, pairs.genuine)


def _threshold(faces: Faces, draws: Draws | None, far: float) -> Results:
    """Without `draws`, it only checks that there are enough impostor pairs."""
    pairs = labelled_pairs(faces.labels)
    impostors = Pairs._make(a[~pairs.genuine] for a in pairs)
    scores = np.zeros(len(impostors.left)) if draws is None else draws.scores(impostors)
    try:
        threshold = float(metrics.threshold_at_far(scores, far=far))
    except ValueError as error:
        raise InputError(f"{len(faces.people)} people set the threshold. {error}") from error
    return {"threshold": threshold, "target_far": far, "threshold_people": faces.people}


def _decide(draws: Draws, pairs: Pairs, threshold: float) -> dict[str, np.ndarray]:
    scores, fractions = draws.scores(pairs), draws.fractions(pairs, threshold)
    return {
        "accepted": scores >= np.float32(threshold),
        "score": scores,
        "accepted_fraction": fractions,
        "entropy": np.asarray(metrics.binary_entropy(fractions)),
    }


def _rates(columns: dict[str, np.ndarray], genuine: np.ndarray) -> Results:
    wrong, entropy = columns["accepted"] != genuine, columns["entropy"]
    both_occur = wrong.any() and not wrong.all()
    return {
        "num_genuine": int(genuine.sum()),
        "num_impostor": int((~genuine).sum()),
        "far": float(wrong[~genuine].mean()),
        "frr": float(wrong[genuine].mean()),
        "entropy": float(entropy.mean()),
        "entropy_right": float(entropy[~wrong].mean()) if not wrong.all() else None,
        "entropy_wrong": float(entropy[wrong].mean()) if wrong.any() else None,
        "entropy_auroc": float(metrics.auroc(entropy, wrong)) if both_occur else None,
    }


def _examples(draws: Draws, pairs: Pairs, columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The sampled scores of the genuine pairs of median entropy, among right and wrong ones."""
    examples = {}
    for name, accepted in (("rightly accepted", True), ("wrongly rejected", False)):
        rows = np.flatnonzero(pairs.genuine & (columns["accepted"] == accepted))
        if len(rows):
            row = rows[
                np.lexsort((columns["score"][rows], columns["entropy"][rows]))[len(rows) // 2]
            ]
            examples[name] = draws.all_scores(pairs.left[row], pairs.right[row])
    return examples


def _path(text: str | os.PathLike[str]) -> Path:
    return Path(text).expanduser()
