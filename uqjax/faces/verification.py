"""`uqjax.verify`: error rates and uncertainty on people that the model has never seen."""

import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from jax import Array

from uqjax import metrics
from uqjax.core.sampling import Sampling
from uqjax.data.examples import load_unlabelled
from uqjax.data.options import DataOptions
from uqjax.data.sources import DataLike
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.evaluation.scoring import Results
from uqjax.faces import attack as attacks
from uqjax.faces import decisions
from uqjax.faces.embedding import draw_twice
from uqjax.faces.pairs import Pairs, labelled_pairs, read_pairs, resolve_pairs
from uqjax.faces.people import Faces, open_faces
from uqjax.faces.protocol import Protocol
from uqjax.faces.scoring import PairEmbeddings
from uqjax.inputs.lazy import in_memory, spread_rows
from uqjax.machine.progress import showing_progress
from uqjax.options import check_keywords
from uqjax.storage.buckets import as_path
from uqjax.storage.text import folded

log = logging.getLogger(__name__)

_TRAINED, _SETS_THRESHOLD = "the model was trained on", "set the threshold"
# This many images already make far more pairs than are scored.
_MOST_IMAGES_FOR_THRESHOLD = 5000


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
    """Verifies faces, and returns the figures of `uqjax verify --json` as a dict.

    The further entry `pairs` has each pair's decision: the columns of `pairs.csv`, as lists.

    Args:
        ensemble: From `fit` or `load`. The people that it or its `init` trained on are left out.
        data: A folder with a folder for each person, or a pair `(images, names of people)`.
        key: The PRNG key of the noise.
        images: In place of `data`, two images to compare, as paths, PIL images or arrays.
            They need a `threshold` or a `threshold_dataset`.
        **options: The keywords below, and the protocol flags of `uqjax verify`, such as `far`.

    Keyword Args:
        seen_before: The names of further people to leave out.
        num_samples: The samples for each side of a pair. The default is that of `sample`.
        sampling_rate: As in `sample`.
        batch_size: As in `evaluate`.
        progress: Whether to show progress on stderr.
    """
    check_keywords(options, run_verification, Protocol, ["progress"])
    with showing_progress(options.pop("progress", True)):
        outcome = run_verification(ensemble, data, key=key, images=images, **options)
    return outcome.results | {"pairs": {name: x.tolist() for name, x in outcome.columns.items()}}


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
    **options: Any,
) -> Verification:
    protocol = Protocol.of(options, two_images=images is not None)
    if (data is None) == (images is None):
        raise InputError("Give either a dataset of people, or two images.")
    asked: dict[str, Any] = {"num_samples": num_samples, "sampling_rate": sampling_rate}
    scheme = Sampling.default(ensemble.spec, key).changed(ensemble.spec, **asked).scheme
    how: dict[str, Any] = {"key": key, "sampling_rate": sampling_rate, "batch_size": batch_size}
    draw = functools.partial(draw_twice, ensemble, scheme=scheme, **how)

    seen, others = {*(ensemble.classes or ()), *seen_before}, None
    seen.update(ensemble.spec.provenance.earlier_classes)
    if protocol.threshold_dataset is not None:
        others = open_faces(
            protocol.threshold_dataset, protocol.threshold_classes, ensemble.scaling
        )
        others = others.without(seen, _TRAINED)
        others = others.take(spread_rows(len(others.names), _MOST_IMAGES_FOR_THRESHOLD))
    if data is None:
        outcome = _verify_two_images(ensemble, images or (), others, protocol, draw)
    else:
        faces = open_faces(data, protocol.classes, ensemble.scaling).without(seen, _TRAINED)
        outcome = _verify_people(ensemble, faces, others, protocol, draw)
    outcome.results.update(num_samples=scheme.num_samples, sampling_rate=scheme.rate)
    return outcome


def _verify_two_images(
    ensemble: Ensemble,
    images: Sequence[Any],
    others: Faces | None,
    protocol: Protocol,
    draw: Callable[[Any], PairEmbeddings],
) -> Verification:
    def read(image: Any) -> np.ndarray:
        return in_memory(
            load_unlabelled(image, ensemble.scaling, DataOptions(), None, "all").inputs
        )

    both = list(map(read, images))
    if list(map(len, both)) != [1, 1]:
        raise InputError("images must be two single images.")
    if others is not None:
        results = decisions.set_threshold(
            others, draw(others.inputs(ensemble.scaling)), protocol.far
        )
    elif protocol.threshold is not None:
        results = {"threshold": protocol.threshold}
    else:
        raise InputError(
            "Two images need a threshold. Give threshold or threshold_dataset, or first run "
            "uqjax verify on a dataset with the same sampling."
        )
    draws = draw(np.concatenate(both))
    pair = Pairs(np.array([0]), np.array([1]), np.array([False]))
    columns = decisions.decide(draws, pair, results["threshold"])
    results |= {name: column.item() for name, column in columns.items()}
    names = (os.fspath(i) if isinstance(i, str | os.PathLike) else "array" for i in images)
    columns = dict(zip(("left", "right"), np.array([*names])[:, None], strict=True)) | columns
    return Verification(results, columns, {"this pair": draws.all_scores(pair.left, pair.right)})


def _verify_people(
    ensemble: Ensemble,
    faces: Faces,
    others: Faces | None,
    protocol: Protocol,
    draw: Callable[[Any], PairEmbeddings],
) -> Verification:
    if others is not None:
        faces = faces.without(others.people, _SETS_THRESHOLD)
    faces, pairs = _pairs(faces, protocol.pairs, protocol.encoding)
    # With no other source of a threshold, half of the people set it and the rest are tested.
    splits = others is None and protocol.threshold is None
    sets_threshold = faces.shows(faces.people[: len(faces.people) // 2] if splits else ())
    for_threshold = faces.take(sets_threshold) if splits else others
    if for_threshold is not None:
        decisions.check_threshold_pairs(for_threshold, protocol.far)
    tested = pairs.take(~(sets_threshold[pairs.left] | sets_threshold[pairs.right]))
    if tested.genuine.all() or not tested.genuine.any():
        raise InputError(
            f"Verification needs pairs of one person and pairs of two, but the test people of "
            f"{faces.source} lack one kind. Add people, or images of each."
        )
    if protocol.pairs and splits:
        log.info(
            "Testing %d of the listed pairs, and leaving those of the people who set the "
            "threshold. To test all, give threshold_dataset.",
            len(tested.left),
        )
    test_faces, morphs = faces.take(~sets_threshold), None
    if protocol.morphs:
        morphs = attacks.read_morphs(as_path(protocol.morphs), test_faces, ensemble.scaling)
    elif protocol.attack:
        landmarks = as_path(protocol.landmarks) if protocol.landmarks else None
        morphs = attacks.make_morphs(
            test_faces, ensemble.scaling, protocol.num_morphs, landmarks, protocol.encoding
        )

    draws = draw(faces.inputs(ensemble.scaling))
    results: Results = {"eer": float(metrics.equal_error_rate(draws.scores(pairs), pairs.genuine))}
    if for_threshold is None:
        results["threshold"] = protocol.threshold
    else:
        own = draws if splits else draw(for_threshold.inputs(ensemble.scaling))
        rows = np.flatnonzero(sets_threshold) if splits else None
        results |= decisions.set_threshold(for_threshold, own, protocol.far, rows)
    columns = decisions.decide(draws, tested, results["threshold"])
    results |= {"test_people": test_faces.people} | decisions.rates(columns, tested.genuine)
    if morphs is not None:
        against_probes = draw(morphs.templates).against(draws)
        rows = np.flatnonzero(~sets_threshold)
        attempts = attacks.decide_attempts(morphs, against_probes, rows, results["threshold"])
        results["attack"] = attacks.curve_of(attempts)

    names = {"left": faces.names[tested.left], "right": faces.names[tested.right]}
    return Verification(
        results,
        names | {"genuine": tested.genuine} | columns,
        decisions.examples(draws, tested, columns),
        morphs.example if morphs else None,
    )


def _pairs(faces: Faces, listing: str | None, encoding: str | None) -> tuple[Faces, Pairs]:
    """Returns the images that the pairs use, and the pairs as rows of those images."""
    if listing is None:
        return faces, labelled_pairs(faces.labels)
    listed = [
        pair
        for pair in read_pairs(as_path(listing), encoding)
        if not {folded(pair.left[0]), folded(pair.right[0])} & faces.left_out
    ]
    if not listed:
        raise InputError(f"Every pair in {listing} has a person who is left out. Use other pairs.")
    pairs = resolve_pairs(listed, faces.names.tolist())
    used, rows = np.unique([pairs.left, pairs.right], return_inverse=True)
    left, right = rows.reshape(2, -1)
    return faces.take(used), Pairs(left, right, pairs.genuine)
