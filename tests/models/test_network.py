import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.tiny import KEY, random_variables
from uqjax import Architecture, InputError
from uqjax.methods.mc_dropconnect import DropConnectNoise
from uqjax.methods.mc_dropout import DropoutNoise
from uqjax.models.architecture import build
from uqjax.models.cost import count_flops, count_parameters
from uqjax.models.modules import Mode
from uqjax.models.noise import BranchNoise, Noise


def network_of(model, classes=10, **options):
    return build(Architecture(model, **options)).with_output(classes)


def shapes_of(network, shape):
    return jax.eval_shape(network.init, KEY, jnp.zeros((1, *shape)))


def example(model, shape, **options):
    network = network_of(model, **options)
    x = np.random.default_rng(0).normal(size=(3, *shape)).astype(np.float32)
    return network, random_variables(shapes_of(network, shape)), x


@pytest.mark.parametrize(
    ("model", "shape", "noise"),
    [
        ("resnet14", (8, 8, 3), BranchNoise(0.5, per_example=True)),
        pytest.param("resnet18", (8, 8, 3), Noise(), marks=pytest.mark.slow),
        pytest.param("wrn10_2", (8, 8, 3), BranchNoise(0.5), marks=pytest.mark.slow),
        pytest.param("vit_2x16x2_patch4", (8, 8, 3), DropoutNoise(0.3), marks=pytest.mark.slow),
        ("cnn", (8, 8, 1), DropoutNoise(0.3)),
        pytest.param("vgg", (16, 16, 3), Noise(), marks=pytest.mark.slow),
        ("mlp", (4,), DropConnectNoise(0.3)),
        pytest.param("resmlp", (4,), DropoutNoise(0.3, per_example=True), marks=pytest.mark.slow),
    ],
)
def test_head_of_trunk_is_the_whole_at_every_split(model, shape, noise):
    network, variables, x = example(model, shape)
    mode = Mode(noise=noise, key=KEY)

    @jax.jit
    def outputs(variables, x):
        splits = [network.split(depth) for depth in range(len(network.stages))]
        return network.apply(variables, x, mode)[0], [
            head.apply(head.select(variables), trunk.apply(variables, x, mode)[0], mode)[0]
            for trunk, head in splits
        ]

    whole, composed = outputs(variables, x)
    assert whole.std(axis=0).min() > 0
    np.testing.assert_allclose(composed, [whole] * len(composed), rtol=1e-5, atol=1e-6)


def test_split_by_depth_or_name():
    network = network_of("resnet20")
    assert [stage.name for stage in network.split(2)[1].stages] == ["stage2", "stage3", "output"]
    assert network.split("stage2") == network.split(2)
    for bad in (5, -1, "stage9"):
        with pytest.raises(InputError, match="stem, stage1, stage2, stage3, output"):
            network.split(bad)


@pytest.mark.parametrize("per_example", [False, True])
def test_keep_frequencies_follow_the_linear_schedule(per_example):
    network, noise, draws = network_of("resnet110"), BranchNoise(0.5, per_example), 20_000

    def gates(key):
        drawn = network.gates(Mode(noise=noise, key=key), draws)
        return jnp.concatenate([drawn[x.name] for x in network.layers if x.is_residual])

    if per_example:
        drawn = np.asarray(jax.jit(gates)(KEY)).T
    else:
        drawn = np.asarray(jax.jit(jax.vmap(gates))(jax.random.split(KEY, draws)))
    keep = 1 - 0.5 * np.arange(1, 55) / 54
    assert (abs((drawn > 0).mean(axis=0) - keep) < 4 * np.sqrt(keep * (1 - keep) / draws)).all()
    np.testing.assert_allclose(drawn.max(axis=0), 1 / keep, rtol=1e-6)
    assert abs(np.corrcoef(drawn.T) - np.eye(54)).max() < 0.04


def test_noise_and_batch_statistics_are_separate_switches():
    network, variables, x = example("resmlp", (4,))
    plain, _ = network.apply(variables, x)
    noisy, after_noise = network.apply(variables, x, Mode(noise=BranchNoise(0.5), key=KEY))
    _, after_batch = network.apply(variables, x, Mode(batch_stats=True))
    assert not np.allclose(plain, noisy)
    chex.assert_trees_all_equal(after_noise, variables)
    means = [
        v["stage1_0"]["batch_stats"]["branch"]["bn1"]["mean"] for v in (variables, after_batch)
    ]
    assert not np.allclose(*means)


def test_weight_decay_of_equation_12():
    network = network_of("resnet8", shortcut="projection")
    ones = jax.tree.map(lambda leaf: np.ones(leaf.shape), shapes_of(network, (8, 8, 3)))
    branches = 9 * np.array([2 * 16 * 16, 16 * 32 + 32 * 32, 32 * 64 + 64 * 64])
    never_dropped = 9 * 3 * 16 + 16 * 32 + 32 * 64 + 64 * 10
    assert network.squared_norm(ones, BranchNoise(0.3)) == never_dropped + branches.sum()
    scaled = network.squared_norm(ones, BranchNoise(0.3, scale_decay=True))
    assert scaled == pytest.approx(never_dropped + branches @ [0.9, 0.8, 0.7])


def test_bfloat16_is_close_to_float32():
    network, variables, x = example("resnet8", (8, 8, 3))
    half = dataclasses.replace(network, dtype="bfloat16")
    exact, rough = (jax.jit(n.apply)(variables, x)[0] for n in (network, half))
    assert rough.dtype == jnp.float32
    assert 0 < abs(exact - rough).max() < 0.05 * abs(exact).max()


@pytest.mark.slow
def test_the_program_does_not_grow_with_depth():
    def program_lines(model):
        network, variables, x = example(model, (8, 8, 3))
        mode = Mode(batch_stats=True, noise=BranchNoise(0.5, True), key=KEY, cpu_gradient=True)
        gradient = jax.grad(lambda variables: network.apply(variables, x, mode)[0].sum())
        return jax.jit(gradient).lower(variables).as_text().count("\n")

    assert program_lines("resnet110") < 1.1 * program_lines("resnet20")


@pytest.mark.parametrize(
    ("model", "shape", "classes", "count"),
    [
        # From torchvision's table of models, and Idelbayev's CIFAR ResNets.
        ("resnet18", (224, 224, 3), 1000, 11_689_512),
        ("resnet50", (224, 224, 3), 1000, 25_557_032),
        ("resnet152", (224, 224, 3), 1000, 60_192_808),
        ("resnet20", (32, 32, 3), 10, 269_722),
        ("resnet110", (32, 32, 3), 10, 1_727_962),
        # From the papers, which round to 36.5 and 1.7 million, and from timm's table of models.
        ("wrn28_10", (32, 32, 3), 10, 36_479_194),
        ("preact_resnet110", (32, 32, 3), 10, 1_730_522),
        ("preact_resnet164", (32, 32, 3), 10, 1_703_258),
        ("resnet18_32x32", (32, 32, 3), 10, 11_173_962),
        ("resnet_bottleneck_2_2_2_2", (224, 224, 3), 1000, 15_995_176),
        # The class token has no position of its own here, because the two are only ever added.
        ("vit_base", (224, 224, 3), 1000, 86_567_656 - 768),
    ],
)
def test_parameter_counts(model, shape, classes, count):
    assert count_parameters(shapes_of(network_of(model, classes), shape)) == count


def test_width_and_type_a_shortcuts():
    wide = shapes_of(network_of("resnet8", width=2), (8, 8, 3))
    assert wide["output"]["params"]["linear"]["kernel"].shape == (1, 128, 10)
    type_a = count_parameters(
        shapes_of(network_of("resnet50", 1000, shortcut="type_a"), (32, 32, 3))
    )
    projections = sum((i + 2) * o for i, o in [(64, 256), (256, 512), (512, 1024), (1024, 2048)])
    assert type_a == 25_557_032 - projections


@pytest.mark.parametrize(
    ("model", "options", "shape", "megaflops", "speedups"),
    [
        ("resnet20", {"shortcut": "projection"}, (32, 32, 3), 82.0, [2.74, 1.50]),
        ("vgg", {}, (32, 32, 3), 91.8, [14.70, 4.72, 2.00, 1.27]),
        ("cnn", {}, (28, 28, 1), 24.1, [6.32, 1.02]),
    ],
)
def test_flops_match_the_sub_ensembles_paper(model, options, shape, megaflops, speedups):
    network = network_of(model, **options)
    flops = count_flops(network, jax.ShapeDtypeStruct((1, *shape), np.float32))
    assert sum(flops.values()) / 1e6 == pytest.approx(megaflops, rel=0.02)
    for depth, speedup in enumerate(speedups, start=1):
        trunk, head = (sum(flops[x.name] for x in part.layers) for part in network.split(depth))
        assert 15 * (trunk + head) / (trunk + 15 * head) == pytest.approx(speedup, rel=0.02)


def test_flops_of_a_transformer_block():
    flops = count_flops(network_of("vit_small"), jax.ShapeDtypeStruct((1, 224, 224, 3), np.float32))
    tokens, d = 197, 384
    assert flops["block1_0"] == 2 * tokens * 4 * (d * d + d) + 4 * tokens**2 * d
    assert flops["block1_1"] == 2 * tokens * (8 * d * d + 5 * d)
