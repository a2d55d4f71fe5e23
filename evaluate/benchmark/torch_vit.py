"""DINOv2 in PyTorch, as timm runs it: one product for query, key and value, and fused attention."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import uqjax
from evaluate.benchmark.pytorch import DEVICE
from evaluate.benchmark.race import Runner
from uqjax.models.vit_design import EPSILON, Design

Function = Callable[[Tensor], Tensor]


class Transformer:
    """The network with the weights of `ensemble`. `branches` are attention and MLP in turn."""

    def __init__(self, ensemble: uqjax.Ensemble) -> None:
        self._design = design = Design.named(ensemble.spec.architecture.model)
        self._dtype, self._scaling = getattr(torch, ensemble.network.dtype), ensemble.scaling
        self._mean, self._std = map(self.tensor, (self._scaling.mean, self._scaling.std))
        self._params = params = jax.tree.map(self.tensor, ensemble.member_variables(0)["params"])
        kernel = params["stem"]["proj"]["kernel"].view(design.patch, design.patch, 3, -1)
        self._kernel = kernel.permute(3, 2, 0, 1).contiguous()
        self.output = _linear(params["output"], "linear")
        self.branches: list[Function] = []
        for i in range(1, design.blocks + 1):
            attention, mlp = params[f"block{i}_0"], params[f"block{i}_1"]
            self.branches += [_attention(attention, design.heads), _mlp(mlp)]

    def tensor(self, array: Any) -> Tensor:
        return torch.tensor(np.array(array), dtype=self._dtype, device=DEVICE)

    def tokens(self, images: Tensor) -> Tensor:
        stem = self._params["stem"]
        x = (images.to(self._dtype) / self._scaling.divisor - self._mean) / self._std
        x = x.permute(0, 3, 1, 2)
        x = functional.conv2d(x, self._kernel, stem["proj"]["bias"], self._design.patch)
        first = stem["class_token"].expand(len(x), 1, -1)
        return torch.cat([first, (x.permute(0, 2, 3, 1) + stem["positions"]).flatten(1, 2)], 1)

    def class_token(self, x: Tensor) -> Tensor:
        return _norm(x[:, 0], self._params[f"block{self._design.blocks}_2"])


def features(
    ensemble: uqjax.Ensemble, images: np.ndarray, batch_size: int, *, compiled: bool
) -> Runner:
    model = Transformer(ensemble)

    def network(x: Tensor) -> Tensor:
        x = model.tokens(x)
        for branch in model.branches:
            x = x + branch(x)
        return model.class_token(x).float()

    run = torch.inference_mode()(torch.compile(network) if compiled else network)
    batches = torch.tensor(images, device=DEVICE).split(batch_size)
    return Runner(lambda turn: torch.cat([run(batch) for batch in batches]).cpu().numpy())


def sampling_loop(ensemble: uqjax.Ensemble, images: np.ndarray, gates: np.ndarray) -> Runner:
    """One pass at a time, skipping dropped branches. `gates` is `[turns, passes, branches]`."""
    model, inputs = Transformer(ensemble), torch.tensor(images, device=DEVICE)

    @torch.inference_mode()
    def run(turn: int) -> np.ndarray:
        tokens, logits = model.tokens(inputs), []
        for own_gates in gates[turn].tolist():
            x = tokens
            for branch, gate in zip(model.branches, own_gates, strict=True):
                x = torch.add(x, branch(x), alpha=gate) if gate else x
            logits.append(model.output(model.class_token(x)))
        return torch.stack(logits).float().cpu().numpy()

    return Runner(run)


def sampling_batched(ensemble: uqjax.Ensemble, images: np.ndarray, gates: np.ndarray) -> Runner:
    """All passes as one batch, with dropped branches masked."""
    model, inputs = Transformer(ensemble), torch.tensor(images, device=DEVICE)
    passes, factors = gates.shape[1], model.tensor(gates)

    @torch.inference_mode()
    def run(turn: int) -> np.ndarray:
        x = torch.cat([model.tokens(inputs)] * passes)
        each = factors[turn].T.repeat_interleave(len(inputs), 1)[..., None, None]
        for branch, gate in zip(model.branches, each, strict=True):
            x = torch.addcmul(x, gate, branch(x))
        logits = model.output(model.class_token(x))
        return logits.view(passes, len(inputs), -1).float().cpu().numpy()

    return Runner(run)


def _norm(x: Tensor, layer: Any) -> Tensor:
    scale, bias = layer["norm"]["scale"], layer["norm"]["bias"]
    return functional.layer_norm(x, scale.shape, scale, bias, EPSILON)


def _linear(branch: Any, *names: str) -> Function:
    weight = torch.cat([branch[name]["kernel"].T for name in names])
    bias = torch.cat([branch[name]["bias"] for name in names])
    return lambda x: functional.linear(x, weight, bias)


def _attention(layer: Any, heads: int) -> Function:
    qkv, proj = _linear(layer["branch"], "query", "key", "value"), _linear(layer["branch"], "proj")

    def branch(x: Tensor) -> Tensor:
        q, k, v = qkv(_norm(x, layer)).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        return layer["gamma"] * proj(mixed)

    return branch


def _mlp(layer: Any) -> Function:
    fc1, fc2 = (_linear(layer["branch"], name) for name in ("fc1", "fc2"))
    return lambda x: layer["gamma"] * fc2(functional.gelu(fc1(_norm(x, layer))))
