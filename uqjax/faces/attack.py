"""The morphing attack: a morph is the template, and its two people are the probes."""

import dataclasses
import itertools
import logging
import re
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from uqjax.data.image_folder import open_images
from uqjax.data.splits import read_split
from uqjax.errors import InputError
from uqjax.faces.decisions import decide
from uqjax.faces.landmarks import read_landmarks
from uqjax.faces.morphs import morph
from uqjax.faces.pairs import Pairs
from uqjax.faces.people import Faces
from uqjax.faces.scoring import PairEmbeddings
from uqjax.inputs import decoding
from uqjax.inputs.layout import Layout
from uqjax.inputs.lazy import LazyImages, original
from uqjax.storage.text import folded

log = logging.getLogger(__name__)

FACTORS = tuple(tenths / 10 for tenths in range(1, 10))
_MAX_PROBES = 20


@dataclasses.dataclass(frozen=True)
class Morphs:
    """Morphed faces in the model's layout, which stand in for enrolled images.

    Attributes:
        probes: For each morph, the rows of its accomplice's images and of its impostor's.
        example: An impostor, a morph and an accomplice to show, if the sources are known.
    """

    templates: np.ndarray
    factors: np.ndarray
    probes: list[tuple[np.ndarray, np.ndarray]]
    example: dict[str, np.ndarray] | None = None


def make_morphs(
    faces: Faces, layout: Layout, count: int, landmarks: Path | None, encoding: str | None = None
) -> Morphs:
    """Makes morphs of up to `count` ordered pairs of people. A morphed image is never a probe."""
    if isinstance(faces.images, np.ndarray) and faces.images.dtype != np.uint8:
        raise InputError("Morphs are made from 8-bit images. Give files, or uint8 arrays.")
    albums = [np.flatnonzero(faces.labels == person) for person in faces.people]
    if len(albums := [rows for rows in albums if len(rows) > 1]) < 2:
        raise InputError("The attack needs two test people with two images each. Add some.")
    random, others = np.random.default_rng(0), len(albums) - 1
    couples = random.choice(len(albums) * others, min(count, len(albums) * others), replace=False)
    chosen = [
        [random.permutation(albums[i]) for i in (first, (first + 1 + step) % len(albums))]
        for first, step in zip(*np.divmod(couples, others), strict=True)
    ]
    sources = np.array([[rows[0] for rows in couple] for couple in chosen])
    names = faces.names[sources.ravel()].tolist()
    points = None if landmarks is None else read_landmarks(landmarks, names, encoding)

    templates, example = [], None
    for i, rows in enumerate(sources):
        accomplice, impostor = (
            decoding.to_bytes(original(faces.images, row), layout) for row in rows
        )
        own_points = None if points is None else (points[2 * i], points[2 * i + 1])
        series = morph(accomplice, impostor, FACTORS, landmarks=own_points)
        templates += [decoding.conform(image, layout) for image in series]
        halfway = series[FACTORS.index(0.5)]
        example = example or {"impostor": impostor, "morph": halfway, "accomplice": accomplice}
    probes = [(ours[1:], theirs[1:]) for ours, theirs in chosen for _ in FACTORS]
    return Morphs(np.stack(templates), np.tile(FACTORS, len(chosen)), probes, example)


def read_morphs(folder: Path, faces: Faces, layout: Layout) -> Morphs:
    """Reads the files named `ACCOMPLICE+IMPOSTOR+FACTOR` that are of two test people."""
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}. Give one with the morphs in it.")
    part = read_split(open_images(folder), None, "all")
    templates, factors, probes = [], [], []
    for row, name in enumerate(part.names):
        pattern = r"([^+]+)\+([^+]+)\+(0?\.\d+|0|1|1\.0+)(\+.*)?"
        if not (match := re.fullmatch(pattern, PurePath(name).stem)):
            raise InputError(
                f"{name} in {folder} does not say whose morph it is. Name it "
                "ACCOMPLICE+IMPOSTOR+FACTOR, like s1+s2+0.3.png, with the impostor's share."
            )
        ours, theirs = (np.flatnonzero(faces.shows([person])) for person in match.group(1, 2))
        if folded(match[1]) == folded(match[2]):
            raise InputError(f"{name} in {folder} names one person twice. Rename or remove it.")
        if len(ours) and len(theirs):
            templates.append(LazyImages(part.inputs, layout).image(row))
            factors.append(float(match[3]))
            probes.append((ours, theirs))
    if not templates:
        raise InputError(
            f"No morph in {folder} is of two test people ({', '.join(faces.people[:5])}, ...). "
            "With threshold_dataset or threshold, every unseen person is one."
        )
    log.info("Using the %d of %d morphs that are of two test people.", len(probes), len(part.names))
    return Morphs(np.stack(templates), np.array(factors), probes)


def decide_attempts(
    morphs: Morphs, draws: PairEmbeddings, rows: np.ndarray, threshold: float
) -> dict[str, np.ndarray]:
    """Returns a row for each attempt, which is a morph with one probe of each of its people.

    `draws.left` has the morphs, and `draws.right` has the test faces at `rows`. `curve_of`
    averages the columns from `accuracy` to `impostor_score`.
    """
    attempts = [
        (template, *probes)
        for template, albums in enumerate(morphs.probes)
        for probes in itertools.islice(zip(*albums, strict=False), _MAX_PROBES)
    ]
    templates, *sides = np.transpose(attempts)
    accomplice, impostor = (
        decide(draws, Pairs(templates, rows[side], np.zeros(len(side), bool)), threshold)
        for side in sides
    )
    return {
        "factor": morphs.factors[templates],
        "impostor_row": sides[1],
        "accuracy": ~impostor["accepted"],
        "accomplice_accepted": accomplice["accepted"],
        "success_rate": accomplice["accepted"] & impostor["accepted"],
        "entropy": impostor["entropy"],
        "accomplice_entropy": accomplice["entropy"],
        "impostor_score": impostor["score"],
    }


def curve_of(attempts: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    """Averages the attempts of each blending factor."""
    names = [name for name in attempts if name not in ("factor", "impostor_row")]
    curve = []
    for factor in np.unique(attempts["factor"]):
        rows = attempts["factor"] == factor
        means = {name: float(attempts[name][rows].mean()) for name in names}
        curve.append({"factor": float(factor), "num_attempts": int(rows.sum())} | means)
    return curve
