import numpy as np
import pytest
from scipy import special, stats

import uqjax
from tests import tiny
from tests.tiny import KEY
from uqjax import methods
from uqjax.core.sampling import Scheme
from uqjax.evaluation.baseline import against_baseline
from uqjax.evaluation.predictions import Predictions
from uqjax.models.noise import Noise
from uqjax.tasks import Classification


def mean_logits(ensemble, inputs, **options):
    logits = np.asarray(uqjax.sample(ensemble, inputs, key=KEY, **options), float)
    return special.log_softmax(logits, axis=-1)


def losses(samples, labels, temperature):
    scaled = special.log_softmax(special.logsumexp(samples, axis=0) / temperature, axis=-1)
    return -scaled[np.arange(len(labels)), labels]


@pytest.mark.parametrize("mirror", [False, True])
def test_both_sides_are_scaled_on_validation_rows_and_see_the_same_views(mirror):
    data = tiny.images()
    method = methods.MCSD(drop_rate=0.5, num_members=2, head_depth=1)
    model, x = tiny.random_ensemble(method, "resnet8", data), data["x_train"]
    plain = mean_logits(model, x, sampling_rate=0, mirror=mirror)[::2]
    sampled = mean_logits(model, x, num_samples=4, mirror=mirror)
    # Labels that follow the model keep each temperature inside its bounds.
    labels = np.where(np.arange(len(x)) % 4, sampled.mean(0).argmax(1), data["y_train"])
    options = {"validation": (x[:40], labels[:40]), "num_samples": 4, "mirror": mirror}
    options |= {"scale_samples": False, "sampler": "loop"}
    results = uqjax.evaluate(model, (x[40:], labels[40:]), key=KEY, progress=False, **options)

    entry, scored = results["baseline"], {}
    for side, samples in (("method", sampled), ("plain", plain)):
        temperature = tiny.best_temperature(special.logsumexp(samples[:, :40], 0), labels[:40])
        scored[side] = losses(samples[:, 40:], labels[40:], temperature)
        assert entry[side]["temperature"] == pytest.approx(temperature, rel=2e-3)
        assert entry[side]["nll"] == pytest.approx(scored[side].mean(), abs=1e-3)
    gaps = scored["method"] - scored["plain"]
    assert entry["difference"]["nll"] == pytest.approx(gaps.mean(), abs=1e-3)
    assert entry["intervals"]["nll"] == pytest.approx(
        stats.norm.interval(0.95, gaps.mean(), stats.sem(gaps)), abs=0.6 * stats.sem(gaps)
    )
    trunk, head, views = results["cost"]["trunk_flops"], results["cost"]["head_flops"], 1 + mirror
    assert entry["flops_ratio"] == pytest.approx((trunk + 4 * head / views) / (trunk + head))


def compared(method, plain, labels):
    def of(logits):
        validation = logits[None, :500], labels[:500]
        return Predictions(
            Classification(("a", "b")), logits[None, 500:], labels[500:], None, validation
        )

    return against_baseline(of(method), of(plain), Scheme.of(1, Noise()))


def test_only_what_a_temperature_cannot_give_counts_as_better():
    random = np.random.default_rng(0)
    labels = random.integers(0, 2, 1000)
    weak, strong = (
        np.float32(size * np.eye(2)[labels] + random.normal(size=(1000, 2))) for size in (1, 2)
    )
    assert compared(strong, weak, labels)["summary"] == (
        "By NLL after scaling, this method is better than one plain pass."
    )
    assert compared(weak, strong, labels)["verdict"] == "worse"
    overconfident = compared(weak, 5 * weak, labels)
    assert overconfident["verdict"] == "no clear difference"
    assert overconfident["difference"]["nll"] == pytest.approx(0, abs=1e-5)


def test_a_sure_gain_of_under_one_percent_is_a_tie():
    random = np.random.default_rng(0)
    labels = random.integers(0, 2, 1000)
    plain = np.float32(np.eye(2)[labels] + random.normal(size=(1000, 2)))
    entry = compared(np.float32(plain + 0.005 * np.eye(2)[labels]), plain, labels)
    assert entry["intervals"]["nll"][1] < 0
    assert entry["verdict"] == "no clear difference"


def test_without_a_mistake_the_prior_bounds_the_temperature_and_there_is_no_verdict():
    labels = np.arange(1000) % 2
    entry = compared(*[logits := np.float32(np.eye(2)[labels])] * 2, labels)
    expected = tiny.best_temperature(logits[:500], labels[:500])
    assert entry["plain"]["temperature"] == pytest.approx(expected, rel=1e-3)
    assert "rests on 0 wrong of the 500 validation examples" in entry["summary"]
    assert entry["verdict"] is None


def test_regression_scales_the_variance():
    data = tiny.lines()
    model = tiny.random_ensemble(methods.DeepEnsemble(num_members=2), "mlp", data)
    validation = data["x_train"], data["y_train"]
    entry = uqjax.evaluate(model, data, key=KEY, validation=validation, progress=False)["baseline"]

    def first_member(inputs):
        return (np.asarray(leaf[0], float) for leaf in uqjax.sample(model, inputs, key=KEY))

    mean, variance = first_member(data["x_train"])
    scale = (np.square(data["y_train"] - mean) / variance).mean(axis=0)
    mean, variance = first_member(data["x_test"])
    densities = stats.norm.logpdf(data["y_test"], mean, np.sqrt(scale * variance))
    assert entry["plain"]["nll"] == pytest.approx(-densities.sum(axis=1).mean(), rel=1e-4)
    assert entry["plain"]["mse"] == pytest.approx(np.square(data["y_test"] - mean).mean(), rel=1e-4)


@pytest.mark.slow
def test_the_commands_report_it_unasked_unless_the_model_is_the_baseline(tmp_path):
    flags = {"dataset": tiny.saved(tmp_path / "blobs.npz", tiny.blobs()), "epochs": 1}
    trained = tiny.command("train", "--json", method="mcsd", workdir=tmp_path / "a", **flags).json
    again = tiny.command("evaluate", "--all_figures", workdir=tmp_path / "a").stdout
    assert trained["baseline"]["summary"] in " ".join(again.split())
    plain = tiny.command("train", "--json", method="deterministic", workdir=tmp_path / "b", **flags)
    assert "baseline" not in plain.json
