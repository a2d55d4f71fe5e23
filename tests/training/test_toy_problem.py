"""The sub-ensembles paper's Figure 3."""

import numpy as np
import pytest

import uqjax
from tests.tiny import KEY
from uqjax import methods, metrics

pytestmark = pytest.mark.slow


@pytest.mark.usefixtures("optimised_networks")
@pytest.mark.parametrize(
    "method",
    [methods.SubEnsemble(num_members=15, head_depth=2), methods.DeepEnsemble(num_members=15)],
    ids=lambda method: method.name,
)
def test_noise_is_learned_inside_and_members_disagree_outside(method):
    ensemble = uqjax.fit(method, None, "toy", key=KEY, progress=False)
    x = np.linspace(-2 * np.pi, 2 * np.pi, 400)
    samples, inside = uqjax.sample(ensemble, x, key=KEY), abs(x) < np.pi
    noise = np.sqrt(metrics.aleatoric_variance(samples))[inside, 0]
    true_noise = 0.15 / (1 + np.exp(-x[inside]))
    assert np.corrcoef(noise, true_noise)[0, 1] > 0.98
    assert np.median(abs(noise / true_noise - 1)) < 0.1
    spread = np.sqrt(metrics.epistemic_variance(samples))
    assert spread[~inside].mean() > 3 * spread[inside].mean()
