"""The checks that `test_at_scale.py` runs in a process with 8 CPU devices."""

import functools
import re

import chex
import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from uqjax import calibration, metrics
from uqjax.metrics import ClassificationTotals

close = functools.partial(chex.assert_trees_all_close, rtol=2e-5, atol=2e-6)
random = np.random.default_rng(0)
LOGITS = 2 * random.normal(size=(16, 6, 10)).astype(np.float32)
LABELS = (LOGITS / 2 + random.gumbel(size=LOGITS.shape)).argmax(axis=-1)
WHERE = random.uniform(size=LABELS.shape) < 0.8
WHERE[:2] = False  # All rows of one device.
DATA = LOGITS, LABELS, WHERE


def additive(logits, labels, where):
    found = {}
    for from_logits, x in ((True, logits), (False, jax.nn.softmax(logits))):
        options = {"from_logits": from_logits, "where": where}
        scores = metrics.nll, metrics.expected_calibration_error, metrics.brier_score
        found[from_logits] = [score(x, labels, **options) for score in scores]
    options = {"from_logits": True, "where": where}
    return found, {
        "totals": ClassificationTotals.empty().update(logits, labels, **options).compute(),
        "smooth": metrics.smooth_ece(logits, labels, **options),
        "temperature": calibration.fit_temperature(logits, labels, **options),
    }


def inputs_are_never_gathered():
    expected = jax.jit(additive)(*DATA)
    for kind in (AxisType.Auto, AxisType.Explicit):
        mesh = jax.make_mesh((4, 2), ("data", "model"), axis_types=(kind, kind))
        specs = P("data", None, "model"), P("data"), P("data")
        sharded = [
            jax.device_put(a, NamedSharding(mesh, s)) for a, s in zip(DATA, specs, strict=True)
        ]
        program = jax.jit(additive).lower(*sharded).compile()
        text = program.as_text()
        assert not re.search("all-gather|all-to-all", text), re.findall(".*all-gather.*", text)
        # Nor does any device hold all rows or all classes, by whatever way.
        assert "[4,6,5]" in text
        assert not re.search(r"\[(16,6,\d\d*|\d+,6,10)\]", text.partition("\n")[2])
        close(jax.device_get(program(*sharded)), expected)
        entropy = functools.partial(metrics.entropy, from_logits=True)
        close(float(jax.numpy.median(entropy(sharded[0])[1])), float(np.median(entropy(LOGITS)[1])))
        ranked = functools.partial(metrics.aurc, from_logits=True)
        close(float(ranked(*sharded[:2])), float(ranked(*DATA[:2])))


def a_sharded_step_accumulates_the_unsharded_figures():
    mesh = jax.make_mesh((8,), ("data",))

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=P("data"), out_specs=P())
    def step(logits, labels, where):
        def add(totals, row):
            return totals.update(row[0], row[1], from_logits=True, where=row[2]), None

        totals, _ = jax.lax.scan(
            add, ClassificationTotals.empty(axis_name="data"), (logits, labels, where)
        )
        options = {"from_logits": True, "where": where, "axis_name": "data"}
        return totals.merge_across("data"), calibration.fit_temperature(logits, labels, **options)

    def run(*data):
        return jax.device_get(step(*jax.device_put(data, NamedSharding(mesh, P("data")))))

    (totals, temperature), options = run(*DATA), {"from_logits": True, "where": WHERE}
    assert totals.num_examples == WHERE.sum()
    close(totals.compute()["nll"], metrics.nll(LOGITS, LABELS, **options))
    close(totals.compute()["ece"], metrics.expected_calibration_error(LOGITS, LABELS, **options))
    close(temperature, calibration.fit_temperature(LOGITS, LABELS, **options))

    totals, temperature = run(LOGITS, np.where(np.arange(16)[:, None] == 9, 99, LABELS), WHERE)
    assert np.isnan([temperature, totals.high[0]]).all()


def each_device_may_also_work_alone():
    mesh = jax.make_mesh((8,), ("data",))

    def own(logits, labels):
        scores = calibration.fit_temperature, metrics.smooth_ece
        return [score(logits, labels, from_logits=True)[None] for score in scores]

    sharded = jax.device_put(DATA[:2], NamedSharding(mesh, P("data")))
    found = jax.jit(jax.shard_map(own, mesh=mesh, in_specs=P("data"), out_specs=P("data")))(
        *sharded
    )
    close([each[-1:] for each in jax.device_get(found)], own(LOGITS[-2:], LABELS[-2:]))


if __name__ == "__main__":
    inputs_are_never_gathered()
    a_sharded_step_accumulates_the_unsharded_figures()
    each_device_may_also_work_alone()
    print("agree")
