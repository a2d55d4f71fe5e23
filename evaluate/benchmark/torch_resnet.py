"""The CIFAR ResNet in PyTorch, with the weights of one of ours."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

import uqjax
from evaluate.benchmark.ours import unstacked
from uqjax.models.noise import Variables


class ConvNorm(nn.Module):
    def __init__(self, variables: Variables, number: int, stride: int) -> None:
        super().__init__()
        params, stats = variables["params"], variables["batch_stats"][f"bn{number}"]
        kernel, norm = params[f"conv{number}"]["kernel"], params[f"bn{number}"]
        self.conv = nn.Conv2d(kernel.shape[2], kernel.shape[3], 3, stride, padding=1, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(kernel.shape[3])
        _load(self.conv, weight=kernel.transpose(3, 2, 0, 1))
        _load(self.norm, weight=norm["scale"], bias=norm["bias"])
        _load(self.norm, running_mean=stats["mean"], running_var=stats["var"])

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x))

    def fold(self) -> None:
        """Merges BatchNorm into the convolution, for inference."""
        assert isinstance(self.norm, nn.BatchNorm2d)
        self.conv, self.norm = nn.utils.fuse_conv_bn_eval(self.conv, self.norm), nn.Identity()


class Block(nn.Module):
    def __init__(self, branch: Variables) -> None:
        super().__init__()
        before, after = branch["params"]["conv1"]["kernel"].shape[2:]
        self.padding = (after - before) // 2
        self.first, self.second = ConvNorm(branch, 1, after // before), ConvNorm(branch, 2, 1)

    def shortcut(self, x: Tensor) -> Tensor:
        if not self.padding:
            return x
        x = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.padding, self.padding))
        return x.contiguous(memory_format=torch.channels_last)

    def forward(self, x: Tensor, gate: Tensor | None = None) -> Tensor:
        branch = self.second(self.first(x).relu_())
        if gate is None:
            return (self.shortcut(x) + branch).relu_()
        return torch.addcmul(self.shortcut(x), gate, branch).relu_()


class ResNet(nn.Module):
    """Takes raw NHWC pixels, as `uqjax.sample` does."""

    mean: Tensor
    std: Tensor

    def __init__(self, ensemble: uqjax.Ensemble) -> None:
        super().__init__()
        (stem, *blocks, output), scaling = unstacked(ensemble), ensemble.scaling
        self.register_buffer("mean", torch.tensor(scaling.mean) * scaling.divisor)
        self.register_buffer("std", torch.tensor(scaling.std) * scaling.divisor)
        self.stem = ConvNorm(stem, 1, 1)
        self.blocks = nn.Sequential(*map(Block, blocks))
        linear = output["params"]["linear"]
        self.linear = nn.Linear(*linear["kernel"].shape)
        _load(self.linear, weight=linear["kernel"].T, bias=linear["bias"])

    def enter(self, images: Tensor) -> Tensor:
        x = ((images - self.mean) / self.std).to(self.stem.conv.weight.dtype)
        return self.stem(x.permute(0, 3, 1, 2)).relu_()

    def leave(self, x: Tensor) -> Tensor:
        return self.linear(x.mean((2, 3), dtype=torch.float32))

    def forward(self, images: Tensor) -> Tensor:
        return self.leave(self.blocks(self.enter(images)))


def _load(module: nn.Module, **arrays: np.ndarray) -> None:
    module.load_state_dict({name: torch.tensor(a) for name, a in arrays.items()}, strict=False)
