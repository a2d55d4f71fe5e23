"""Prints as JSON what stochastic depth's programs do on this process's devices."""

import json
import re
import sys
import types

import jax

import uqjax
from tests import tiny
from uqjax.machine import devices
from uqjax.runs import ahead_of_time

METHOD, DATA = uqjax.methods.MCSD(drop_rate=0.5), tiny.images(count=83, side=8)
OPTIONS = {"validation_fraction": 0, "calibrate": False, "feature_scores": False, "epochs": 1}


def also_for_tpu(build):
    def lower(program, *arguments):
        traced = program.trace(*arguments)
        traced.lower(lowering_platforms=("tpu",))
        return traced.lower()

    return lambda *given: types.SimpleNamespace(lower=lambda *x: lower(build(*given), *x))


def programs():
    """Chooses as for a TPU, and yields the arrays that each program sends, and its batches."""
    devices.platform = lambda: "tpu"
    for name in ("jit_for_platform", "batch_sampler"):
        setattr(ahead_of_time, name, also_for_tpu(getattr(ahead_of_time, name)))
    job = tiny.job(METHOD, "resnet20", DATA, batch_size=64, **OPTIONS)
    large = tiny.job(METHOD, "resnet20", tiny.images(side=32), **OPTIONS)
    builders = {
        "training": ahead_of_time.programs(job, 50)["training"],
        "vmap": ahead_of_time.programs(job, 50)["sampling"],  # So small images leave room for it.
        "tree": ahead_of_time.programs(large, 50)["sampling"],
    }
    for name, build in builders.items():
        text = build().as_text()
        sent = re.findall(
            r"\[([\d,]*)\]\S* (?:all-gather|all-to-all|collective-permute)\S*\(", text
        )
        batches = re.findall(r"= f32\[(\d+),(?:2,2|8,8),64\]", text)
        yield name, {"sent": sent, "batches": sorted({*map(int, batches)})}


def weights():
    model = uqjax.fit(METHOD, "resnet14", DATA, key=tiny.KEY, batch_size=32, **OPTIONS)
    return [float(leaf.sum()) for leaf in jax.tree.leaves(model.heads)]


if __name__ == "__main__":
    print(json.dumps(weights() if sys.argv[1] == "weights" else dict(programs())))
