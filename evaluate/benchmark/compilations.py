"""How many programs are compiled, and how long they are, as members and passes are added.

Nothing is timed. A program counts whether XLA compiles it or a cache holds it.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import uqjax
from uqjax.storage.formatting import table

MEMBERS, PASSES = (2, 5, 20), (10, 50, 500)

Counts = dict[str, int]


def count_programs(work: Callable[[], Any]) -> Counts:
    """Counts the programs that `work` would compile in a new process, and their lines of text."""
    jax.clear_caches()
    before = jax.config.values["jax_dump_ir_to"]
    with tempfile.TemporaryDirectory() as folder:
        jax.config.update("jax_dump_ir_to", folder)
        try:
            work()
        finally:
            jax.config.update("jax_dump_ir_to", before)
        texts = [path.read_text() for path in Path(folder).glob("*_compile.mlir")]
    lines = (line for text in texts for line in text.splitlines() if not line.startswith("#loc"))
    return {"programs": len(texts), "lines": sum(1 for _ in lines)}


def measure() -> dict[str, dict[str, dict[str, Counts]]]:
    """Returns the counts of each kind of work, for each number of members and of passes."""
    labels, key = np.arange(600) % 3, jax.random.key(0)
    images = np.random.default_rng(0).integers(0, 200, (600, 8, 8, 1)) + labels.reshape(-1, 1, 1, 1)
    train, validation, test = zip(
        np.split(images.astype(np.uint8), 3), np.split(labels, 3), strict=True
    )
    common: dict[str, Any] = {"key": key, "progress": False}

    def fit(method: str, **options: Any) -> uqjax.Ensemble:
        return uqjax.fit(method, "resnet8", train, epochs=1, calibrate=False, **common, **options)

    def count_scoring(model: uqjax.Ensemble, **options: Any) -> dict[str, Counts]:
        options |= common
        return {
            "evaluate": count_programs(
                lambda: uqjax.evaluate(model, test, validation=validation, **options)
            ),
            "predict": count_programs(lambda: uqjax.predict(model, test[0], **options)),
        }

    def count_with_members(count: int) -> dict[str, Counts]:
        models = []
        training = count_programs(lambda: models.append(fit("sub_ensemble", num_members=count)))
        return {"fit": training} | count_scoring(models[0])

    mcsd = fit("mcsd")
    return {
        "members": {str(count): count_with_members(count) for count in MEMBERS},
        "passes": {str(count): count_scoring(mcsd, num_samples=count) for count in PASSES},
    }


def as_text(found: dict[str, dict[str, dict[str, Counts]]]) -> str:
    works = ("fit", "evaluate", "predict")
    rows = [["", *(cell for work in works for cell in (work, "lines"))]]
    for unit, by_count in found.items():
        for count, counted in by_count.items():
            cells = (
                f"{counted[work][name]:,}" if work in counted else ""
                for work in works
                for name in ("programs", "lines")
            )
            rows.append([f"{count} {unit}", *cells])
    return f"Programs compiled for a sub-ensemble and for MCSD, on ResNet-8\n{table(rows)}"


if __name__ == "__main__":
    print(as_text(measure()))
