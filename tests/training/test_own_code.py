"""The user's own optimiser, schedule, loss, augmentation, class weights and callback."""

import functools
import json

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.utils.class_weight import compute_class_weight

import uqjax
from tests import tiny
from tests.tiny import KEY, command
from uqjax import InputError

DATA = tiny.blobs()
fit = functools.partial(
    uqjax.fit, method="det", network="mlp", data=DATA, key=KEY, epochs=2, progress=False
)
close = functools.partial(chex.assert_trees_all_close, atol=1e-5)


@pytest.mark.slow
def test_own_code_that_does_what_ours_does_gives_our_weights():
    options = {"method": "sub_ensemble", "network": "resmlp", "num_members": 2}
    ours = fit(**options, optimizer="sgd", schedule="constant", learning_rate=0.05, weight_decay=0)
    own = {
        "optimizer": optax.MultiSteps(optax.sgd(0.05, 0.9, nesterov=True), 1),
        "augment": lambda key, x: x,
    }
    close(fit(**options, **own, loss=optax.softmax_cross_entropy_with_integer_labels), ours)
    scheduled = fit(**options, optimizer="sgd", learning_rate=lambda step: 0.05, weight_decay=0)
    close(scheduled, ours)
    assert scheduled.history[0]["learning_rate"] == 0.05


def test_all_own_code_together_equals_a_hand_written_loop():
    data = DATA | {"y_train": np.minimum(DATA["y_train"], 1), "y_test": np.arange(40) % 2}
    module, x, y = nn.Dense(2), data["x_train"], data["y_train"]
    weights = compute_class_weight("balanced", classes=np.arange(2), y=y)
    # This mask spares the biases only if the optimiser sees them with their true shapes.
    optimizer = optax.adamw(
        0.1, weight_decay=1, mask=lambda p: jax.tree.map(lambda a: a.ndim > 1, p)
    )

    def loss(logits, labels):
        return jnp.square(jax.nn.softmax(logits) - jax.nn.one_hot(labels, 2)).sum(axis=1)

    options = {"network": module, "data": data, "batch_size": 160, "validation_fraction": 0}
    params = fit(**options, optimizer=optax.set_to_zero()).member_variables(0)["params"]
    state = optimizer.init(params)
    for _ in range(3):
        gradients = jax.grad(
            lambda p: (weights[y] * loss(module.apply({"params": p}, 2 * x), y)).mean()
        )(params)
        updates, state = optimizer.update(gradients, state, params)
        params = optax.apply_updates(params, updates)
    own = {"optimizer": optimizer, "loss": loss, "augment": lambda key, x: 2 * x}
    ensemble = fit(**options, **own, class_weight="balanced", epochs=3)
    close(ensemble.member_variables(0), {"params": params})


def test_class_weights_by_name_move_the_predictions():
    data = DATA | {"classes": ["a", "b", "c"]}
    ensemble = fit(data=data, class_weight={"c": 0}, epochs=20)
    assert set(uqjax.predict(ensemble, DATA["x_test"], key=KEY)["class"]) == {"a", "b"}


def test_a_regression_loss_gets_standardised_values():
    data = tiny.lines()
    ensemble = fit(data=data, epochs=30, loss=lambda predicted, y: (predicted.mean - y) ** 2)
    errors = np.asarray(uqjax.sample(ensemble, data["x_test"], key=KEY).mean[0]) - data["y_test"]
    assert (errors.std(axis=0) < 0.3 * data["y_test"].std(axis=0)).all()
    assert ensemble.history[-1]["loss"] == pytest.approx(
        (errors / data["y_test"].std(0)).var(), abs=0.05
    )


def test_a_callback_sees_each_row_and_stops_a_member_early(tmp_path):
    seen = []

    def stop_the_first(row, ensemble):
        scores = uqjax.evaluate(ensemble, (DATA["x_test"], DATA["y_test"]), key=KEY)
        assert scores["nll"] == pytest.approx(row["validation_nll"], rel=1e-4)
        seen.append(row)
        if (row["member"], row["epoch"]) == (1, 2):
            uqjax.save(ensemble, tmp_path)
        return row["member"] == 0 and row["epoch"] == 2

    data = {"x_val": DATA["x_test"], "y_val": DATA["y_test"]} | {
        n: DATA[n] for n in ("x_train", "y_train")
    }
    options = {"method": "deep_ensemble", "num_members": 2, "schedule": "constant", "data": data}
    options |= {"validation_split": "validation", "test_split": "train[:5]"}
    ensemble = fit(**options, epochs=3, callback=stop_the_first)
    assert ensemble.history == seen
    assert [(r["member"], r["epoch"]) for r in seen] == [(0, 1), (0, 2), (1, 1), (1, 2), (1, 3)]
    rows = []
    shorter = fit(**options, epochs=2, callback=rows.append)
    chex.assert_trees_all_equal(ensemble.member(0), shorter.member(0))
    assert rows == shorter.history
    chex.assert_trees_all_equal(uqjax.load(tmp_path).member(0), shorter.member(1))


def test_a_run_with_own_code_says_so_asks_for_it_to_resume_and_predicts_without(tmp_path):
    data = tiny.saved(tmp_path / "data.npz", DATA)
    own = {
        "optimizer": optax.noisy_sgd(0.01, key=KEY),  # Its state holds a PRNG key.
        "loss": optax.softmax_cross_entropy_with_integer_labels,
        "augment": lambda key, x: x + jax.random.normal(key, x.shape),
        "callback": lambda row: None,
    }
    train = functools.partial(fit, data=data, workdir=tmp_path / "run", epochs=4)
    with pytest.raises(KeyboardInterrupt):
        train(**own | {"callback": tiny.interrupt_at(2)}, class_weight=[1, 2, 3])
    stored = json.loads((tmp_path / "run/config.json").read_text())["training"]
    assert [stored[name] for name in (*own, "class_weight")] == [*["custom"] * 4, [1, 2, 3]]

    assert (
        "optimizer=, loss=, augment=, callback= again"
        in command("train", workdir=tmp_path / "run").message
    )
    with pytest.raises(InputError, match="your own loss,"):
        train(**own | {"loss": None})
    with pytest.raises(InputError, match="optimizer is custom there and adam here"):
        train(**own | {"optimizer": "adam"})
    with pytest.raises(InputError, match="another optimizer"):
        train(**own | {"optimizer": optax.adam(0.1)})
    resumed, whole = train(**own), train(**own, workdir=None, class_weight=[1, 2, 3])
    chex.assert_trees_all_equal(resumed, whole, uqjax.load(tmp_path / "run"), train())
    assert resumed.history == whole.history
    results = command("evaluate", "--json", workdir=tmp_path / "run").json
    assert results["nll"] == pytest.approx(uqjax.evaluate(whole, DATA, key=KEY)["nll"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": optax.adam}, "Build the optimizer"),
        ({"optimizer": optax.adam(0.1), "learning_rate": 0.1}, "learning_rate has no effect"),
        ({"loss": "mse"}, "must be a function"),
        ({"loss": lambda x, y: x.mean(), "class_weight": "balanced"}, "one value for each example"),
        ({"loss": lambda x, y: jnp.log(-abs(x))}, "Check your own loss"),
        ({"augment": lambda key, x: (x, x)}, "same shape"),
        ({"class_weight": [1, 2]}, "each of the 3 classes"),
        ({"class_weight": {"cat": 2}}, "names 'cat'"),
        ({"class_weight": "balanced", "data": "toy"}, "for classification"),
        ({"callback": lambda row, model: None}, r"must take \(row\)"),
        ({"network": [nn.Dense(8), nn.relu, nn.Dense(3)]}, "plain function cannot be a stage"),
        ({"tensorboard": True}, "needs a workdir"),
        ({"seed": 1}, "no seed"),
    ],
)
def test_bad_own_code(options, message):
    with pytest.raises(InputError, match=message):
        fit(**options)
