import jax
import numpy as np
import pytest

import uqjax
from tests import tiny
from tests.models.test_network import example
from tests.models.test_pretrained import numpy_conv


def test_a_wide_resnet_is_the_papers():
    network, variables, x = example("wrn16_2", (8, 8, 3))
    flax = jax.device_get(network.to_flax(variables))
    params, stats = flax["params"], flax["batch_stats"]

    def conv(x, layer, stride=1):
        return numpy_conv(x, layer["kernel"].transpose(3, 2, 0, 1), stride)

    def activate(x, block, name):
        x = (x - stats[block][name]["mean"]) / np.sqrt(stats[block][name]["var"] + 1e-5)
        return (x * params[block][name]["scale"] + params[block][name]["bias"]).clip(0)

    y = conv(x, params["stem"])
    for block in (f"stage{stage}_{number}" for stage in (1, 2, 3) for number in (0, 1)):
        own, stride = params[block], 2 if block in ("stage2_0", "stage3_0") else 1
        active = activate(y, block, "bn1")
        branch = conv(activate(conv(active, own["conv1"], stride), block, "bn2"), own["conv2"])
        y = branch + (conv(active, own["shortcut"], stride) if block.endswith("0") else y)
    linear = params["output"]["linear"]
    expected = activate(y, "stage3_2", "bn").mean(axis=(1, 2)) @ linear["kernel"] + linear["bias"]
    np.testing.assert_allclose(jax.jit(network.apply)(variables, x)[0], expected, atol=1e-4)


@pytest.mark.slow
def test_a_pre_activation_resnet_learns_with_mcsd():
    data, options = tiny.images(), {"key": tiny.KEY, "progress": False}
    model = uqjax.fit("mcsd", "preact_resnet8", data, epochs=12, batch_size=16, **options)
    assert model.spec.training.optimizer == "sgd"
    assert uqjax.evaluate(model, data, num_samples=4, **options)["error"] < 0.11


@pytest.mark.parametrize("model", ["wrn27_10", "wrn28_0", "preact_resnet21", "preact_resnet170"])
def test_other_depths_are_refused(model):
    with pytest.raises(uqjax.InputError, match="There is no"):
        uqjax.Architecture(model)
