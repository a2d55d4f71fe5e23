"""Cutout, mixup, averaged weights, the best epoch, and how heads start and train."""

import dataclasses
import functools

import chex
import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from scipy import special, stats

import uqjax
from tests import tiny
from tests.tiny import KEY
from uqjax import InputError, methods
from uqjax.inputs.augmentation import mix_up
from uqjax.inputs.image import cut_out
from uqjax.machine.signals import Stopped
from uqjax.training import feeds
from uqjax.training.resolve import resolve

DATA = tiny.blobs()
fit = functools.partial(uqjax.fit, key=KEY, progress=False, feature_scores=False)
close = functools.partial(chex.assert_trees_all_close, atol=1e-5)
NO_LEARNING = {"optimizer": optax.sgd(0.0), "epochs": 1}


def test_cutout_blanks_one_square_around_any_pixel():
    expected = set()
    for row, column in np.ndindex(4, 5):
        image = np.ones((4, 5, 2))
        image[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2] = 7, 8
        expected.add(tuple(image.ravel()))
    blanked = np.asarray(cut_out(KEY, np.ones((400, 4, 5, 2)), 3, np.array([7.0, 8.0])))
    assert {tuple(image.ravel()) for image in blanked} == expected


def test_mixup_blends_neighbours_by_shares_from_a_beta():
    mixed, shares = map(np.asarray, mix_up(KEY, np.eye(500), 2.0))
    np.testing.assert_allclose(np.diag(mixed), shares, atol=1e-6)
    np.testing.assert_allclose(np.diag(mixed, -1), 1 - shares[1:], atol=1e-6)
    assert stats.kstest(shares, stats.beta(2, 2).cdf).pvalue > 0.01


def test_mixup_teaches_that_a_blend_has_blended_labels():
    labels = np.arange(256) % 2
    options = {"epochs": 40, "learning_rate": 0.01, "validation_fraction": 0}
    model = fit("deterministic", "mlp", (np.eye(2)[labels], labels), mixup=1.0, **options)
    shares = np.array([0.2, 0.5, 0.8])
    logits = uqjax.sample(model, np.stack([shares, 1 - shares], axis=1), key=KEY)[0]
    np.testing.assert_allclose(special.softmax(logits, axis=1)[:, 0], shares, atol=0.06)


def test_bare_flags_take_the_usual_strengths(tmp_path):
    flags = {"dataset": tiny.saved(tmp_path / "a.npz", tiny.images()), "model": "mlp", "epochs": 1}
    words = "--cutout", "--mixup", "--ema", "--method=det", f"--workdir={tmp_path / 'run'}"
    for _ in range(2):  # The second time, the run must be recognised.
        assert tiny.command("train", *words, **flags).status == 0
    training = uqjax.load(tmp_path / "run").spec.training
    assert (training.cutout, training.mixup, training.ema) == (4, 0.2, 0.999)


def test_the_strong_recipe_yields_to_flags():
    given = {"dataset": tiny.images(side=32, channels=3), "recipe": "strong_cifar", "ema": 0.0}
    training = resolve(given).spec.training
    assert (training.epochs, training.cutout, training.ema) == (200, 16, 0)


@pytest.mark.parametrize("name", ["cutout", "mixup"])
def test_augmented_inputs_are_not_cached(name):
    assert not feeds.can_cache(
        tiny.job(methods.SubEnsemble(), "cnn", tiny.images(), **{name: True})
    )


def one_step_epochs(**options):
    """The model, and its variables after each step."""
    steps = []

    def record(row, ensemble):
        steps.append(jax.device_get(ensemble.member(0)))

    options = {"batch_size": 144, "epochs": 6, "learning_rate": 0.03, "callback": record} | options
    return fit("deterministic", "resmlp", DATA, **options), steps


@pytest.mark.slow
def test_ema_is_the_moving_average_of_the_plain_run():
    plain, steps = one_step_epochs()
    average = fit("deterministic", "resmlp", DATA, batch_size=144, **NO_LEARNING).member(0)
    for index, now in enumerate(steps):
        decay = min(0.3, (1 + index) / (10 + index))
        average = jax.tree.map(lambda a, b, d=decay: d * a + (1 - d) * b, average, now)
    averaged = one_step_epochs(ema=0.3)[0].member(0)
    close(averaged, average, atol=2e-3)  # The start's BatchNorm statistics are one step on.
    with pytest.raises(AssertionError):
        close(averaged, plain.member(0), atol=2e-3)


def noise_labels():
    random = np.random.default_rng(0)
    return random.normal(size=(160, 6)), random.integers(0, 2, 160)


@pytest.mark.parametrize("together", [False, True])
def test_each_member_ends_at_its_best_epoch(together):
    x, y = noise_labels()
    data = tiny.with_test_split(x, y, 40) | {"x_val": x[:40], "y_val": y[:40]}
    options = {"epochs": 12, "learning_rate": 0.01, "heads_together": together}
    options |= {"keep_best": True, "stopping_share": 1.0, "calibrate": False}
    model = fit("deep_ensemble", "mlp", data, num_members=2, **options)
    for member, logits in enumerate(np.asarray(uqjax.sample(model, x[:40], key=KEY))):
        history = [row["validation_nll"] for row in model.history if row["member"] == member]
        nll = -special.log_softmax(logits, axis=1)[np.arange(40), y[:40]].mean()
        assert nll == pytest.approx(min(history), abs=1e-5)
        assert nll < history[-1] - 0.02


@pytest.mark.parametrize("factor", [0.99, 1.01])
def test_the_last_epoch_stays_unless_another_beats_it_by_the_margin(factor):
    x, y = noise_labels()
    data = tiny.with_test_split(x, y, 40) | {"x_val": x[:40], "y_val": y[:40]}
    options = {"epochs": 12, "learning_rate": 0.01, "keep_best": True, "stopping_share": 1.0}
    train = functools.partial(fit, "deterministic", "mlp", data, calibrate=False, **options)
    history = [row["validation_nll"] for row in train().history]
    model = train(stopping_margin=factor * 40 * (history[-1] - min(history)))
    nll = uqjax.metrics.nll(uqjax.sample(model, x[:40], key=KEY)[0], y[:40], from_logits=True)
    assert nll == pytest.approx(history[-1] if factor > 1 else min(history), abs=1e-5)


def test_the_average_and_the_best_epoch_survive_a_stop(tmp_path, monkeypatch):
    options = {"epochs": 6, "learning_rate": 0.01, "keep_best": True, "ema": 0.9, "mixup": 0.2}
    train = functools.partial(fit, "deterministic", "mlp", noise_labels(), **options)
    whole = train()
    tiny.interrupt_after(monkeypatch, 4)
    with pytest.raises(Stopped):
        train(workdir=tmp_path)
    chex.assert_trees_all_equal(train(workdir=tmp_path), whole)


def test_small_tables_get_enough_steps_unless_epochs_are_given():
    def chosen(data, **given):
        training = resolve({"dataset": data, "model": "resmlp"} | given).spec.training
        return training.epochs, training.keep_best, training.folds

    x = np.random.default_rng(0).normal(size=(4000, 3))
    few, many = ({"x_train": x[:rows], "y_train": x[:rows, 0]} for rows in (360, 4000))
    assert chosen(few) == (300, True, 5)  # 324 rows are 10 batches.
    assert chosen(few, epochs=7) == (7, False, 0)
    assert chosen(few, validation_fraction=0) == (30, False, 0)
    assert chosen(many) == (30, True, 0)


def test_the_recipe_for_tables_changes_smoothly_with_the_rows():
    x, found = np.random.default_rng(0).normal(size=(40_000, 3)), []
    for rows in np.geomspace(400, 40_000, 12).astype(int):
        job = resolve({"dataset": (x[:rows], x[:rows, 0])})
        assert job.spec.training.keep_best
        found.append((job.num_steps, 1 / job.spec.training.weight_decay))
    growth = np.divide(found[1:], found[:-1])
    assert ((growth > 1) & (growth < 1.55)).all()


@pytest.mark.slow
@pytest.mark.parametrize("together", [False, True])
def test_warm_heads_start_from_the_trained_first_head(together):
    first = fit("deterministic", "mlp", DATA, epochs=1)
    more = functools.partial(fit, "sub_ensemble", None, DATA, init=first, heads_together=together)
    still, moved = more(warm_heads=True, **NO_LEARNING), more(warm_heads=True, epochs=1)
    for member in range(5):
        chex.assert_trees_all_equal(still.member(member), first.member(0))
    kernels = np.asarray(moved.heads["output"]["params"]["linear"]["kernel"]).reshape(5, -1)
    assert len(np.unique(kernels, axis=0)) == 5
    assert np.corrcoef(kernels).min() > 0.8


def test_heads_are_warm_by_default_for_enough_batches_of_images():
    for data, size, is_warm in (
        (tiny.images(), 8, True),
        (tiny.images(), 9, False),
        (DATA, 8, False),
    ):
        job = tiny.job(methods.SubEnsemble(), "mlp", data, batch_size=size)
        assert job.spec.training.warm_heads == is_warm


def test_a_method_that_gathers_weights_keeps_its_last_epoch():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Gathering(methods.Method):
        name = "gathering"

        def after_step(self, variables, step, num_steps):
            return variables

    assert tiny.job(methods.Deterministic(), "mlp", DATA).spec.training.keep_best
    assert not tiny.job(Gathering(), "mlp", DATA).spec.training.keep_best


def test_head_dropout_zeroes_and_rescales_features_in_training_alone():
    seen = []

    class Head(nn.Module):
        @nn.compact
        def __call__(self, x):
            jax.debug.callback(seen.append, x)
            return nn.Dense(3)(x)

    def ones(x):
        return jax.numpy.ones((len(x), 50))

    options = {"epochs": 1, "head_dropout": 0.2, "validation_fraction": 0}
    model = fit("deterministic", Head(), DATA, trunk=ones, **options)
    values = np.concatenate([x for x in seen if len(x) == model.spec.training.batch_size])
    assert set(np.unique(values).round(5)) == {0, 1.25}
    assert (values == 0).mean() == pytest.approx(0.2, abs=0.03)
    uqjax.sample(model, DATA["x_test"], key=KEY).block_until_ready()
    assert (seen[-1] == 1).all()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"cutout": 2}, "cutout are for images"),
        ({"cutout": 9, "dataset": tiny.images()}, "at most the images' side, 8"),
        ({"mixup": True, "dataset": tiny.lines()}, "mixup is for classification"),
        ({"std_weighting": True}, "is for regression"),
        ({"ema": 1.0}, "ema must be a number of at least 0 and below 1"),
        ({"keep_best": True, "validation_fraction": 0}, "needs validation data"),
        ({"folds": 1}, "at least 2"),
        ({"head_dropout": 0.1}, "for heads on a trunk"),
        ({"warm_heads": True, "head_depth": 1}, "all heads start alike"),
    ],
)
def test_settings_that_cannot_act_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        resolve({"dataset": DATA} | given)
