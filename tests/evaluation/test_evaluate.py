import functools

import jax
import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics as sk

import uqjax
from tests import tiny
from tests.tiny import KEY
from uqjax import methods
from uqjax.evaluation.cost import cost
from uqjax.sampling import by_level

DATA = tiny.blobs()
evaluate = functools.partial(uqjax.evaluate, key=KEY, progress=False)


def probabilities(ensemble, inputs, **options):
    logits = np.asarray(uqjax.sample(ensemble, inputs, key=KEY, **options), float)
    return special.softmax(logits, axis=-1)


def test_every_example_counts_exactly_once():
    ensemble, x = tiny.random_ensemble(methods.Deterministic(), "mlp", DATA), DATA["x_test"][:7]
    labels = probabilities(ensemble, x)[0].argmax(axis=1)
    labels[-1] = (labels[-1] + 1) % 3
    for batch_size in (3, 100):
        results = evaluate(ensemble, (x, labels), batch_size=batch_size)
        assert (results["num_examples"], results["error"]) == (7, pytest.approx(1 / 7))


def test_figures_agree_with_scikit_learn_and_scipy():
    ensemble = tiny.random_ensemble(methods.MCSD(drop_rate=0.5), "resmlp", DATA)
    labels, ood = DATA["y_test"], 3 * DATA["x_train"][:25]
    results = evaluate(ensemble, DATA, ood=ood, num_samples=6, batch_size=16)

    samples = probabilities(ensemble, np.concatenate([DATA["x_test"], ood]), num_samples=6)
    entropy = stats.entropy(samples.mean(axis=0), axis=-1)
    information = entropy - stats.entropy(samples, axis=-1).mean(axis=0)
    is_ood = np.arange(65) >= 40
    assert results["entropy"] == pytest.approx(entropy[:40].mean(), abs=1e-5)
    assert results["mutual_information"] == pytest.approx(information[:40].mean(), abs=1e-5)
    assert results["ood"]["auroc"] == pytest.approx(sk.roc_auc_score(is_ood, entropy), abs=1e-5)
    by_information = sk.roc_auc_score(is_ood, information)
    assert results["ood"]["auroc_mutual_information"] == pytest.approx(by_information, abs=1e-5)

    full_depth = probabilities(ensemble, DATA["x_test"], sampling_rate=0)[0]
    assert results["noise_free"]["nll"] == pytest.approx(sk.log_loss(labels, full_depth), abs=1e-5)
    assert [point["num_samples"] for point in results["curve"]] == [1, 2, 5, 6]
    for point in results["curve"]:
        mean = samples[: point["num_samples"]].mean(axis=0)
        assert point["nll"] == pytest.approx(sk.log_loss(labels, mean[:40]), abs=1e-5)
        auroc = sk.roc_auc_score(is_ood, stats.entropy(mean, axis=-1))
        assert point["ood_auroc"] == pytest.approx(auroc, abs=1e-5)
    assert results["nll"] == results["curve"][-1]["nll"]


def test_the_cost_of_stochastic_depth_is_the_work_of_its_tree():
    masks = np.array([[1, 0, 1, 1], [1, 1, 0, 1], [1, 1, 0, 1], [1, 1, 1, 1]], bool)  # Sorted.
    assert by_level.count_prefixes(masks).tolist() == [1, 1, 2, 3]
    model = tiny.random_ensemble(methods.MCSD(drop_rate=0.5), "resmlp", DATA)
    work = {s: cost(model, tiny.sampling(model), s)["plain_passes"] for s in ("tree", "vmap")}
    assert work["vmap"] == 50
    assert 1 < work["tree"] < 2**model.network.num_blocks


def test_cost_by_hand():
    ensemble = tiny.random_ensemble(methods.SubEnsemble(num_members=3), "mlp", DATA)
    results = evaluate(ensemble, DATA)
    trunk, head = 5 * 64 + 65 * 64, 65 * 64 + 65 * 3
    assert results["cost"] == {
        "trunk_flops": 2 * trunk,
        "head_flops": 2 * head,
        "prediction_flops": 2 * (trunk + 3 * head),
        "plain_passes": pytest.approx((trunk + 3 * head) / (trunk + head)),
        "speedup_over_deep_ensemble": pytest.approx(3 * (trunk + head) / (trunk + 3 * head)),
        "trunk_parameters": trunk,
        "head_parameters": head,
        "parameters": sum(leaf.size for leaf in jax.tree.leaves(ensemble.weights)),
    }
    assert [point["num_samples"] for point in results["curve"]] == [1, 2, 3]


def test_warns_when_all_samples_are_equal():
    ensemble = tiny.random_ensemble(methods.MCDropout(head_depth=0), "mlp", DATA)
    with pytest.warns(UserWarning, match="All samples are equal"):
        evaluate(ensemble, DATA, num_samples=2)
