"""Layers that hold every member's weights in one tensor and run them in one batched product.

All of them map ``[E, rows, features]`` to ``[E, rows, features]``.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchrl.modules import SimplicialNormalization

from prefworld.modules.lookup import lookup_option

MIN_PADDED_FEATURES = 256  # with fewer input features, padding costs more time than it saves


def make_uniform_parameter(*shape: int, fan_in: int) -> nn.Parameter:
    """A parameter of ``shape`` with ``nn.Linear``'s initialisation for ``fan_in`` inputs."""
    return nn.Parameter(torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5))


def pad_for_tensor_cores(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Zero-pad a large inner dimension of ``x @ weight`` to a multiple of 8, for tensor cores."""
    feature_count = x.shape[-1]
    padding = -feature_count % 8
    if feature_count < MIN_PADDED_FEATURES or padding == 0:
        return x, weight
    return F.pad(x, (0, padding)), F.pad(weight, (0, 0, 0, padding))


class StackedLinear(nn.Module):
    """One linear layer per member. It also takes a shared input, ``[rows, features]``."""

    def __init__(self, members: int, in_features: int, out_features: int) -> None:
        super().__init__()
        self.weight = make_uniform_parameter(members, in_features, out_features, fan_in=in_features)
        self.bias = make_uniform_parameter(members, 1, out_features, fan_in=in_features)

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.shape[-1] == 1:  # avoids autocast: scalar outputs need float32 precision
            return (x * self.weight.mT).sum(-1, keepdim=True) + self.bias
        weight: Tensor = self.weight
        if x.is_cuda:
            x, weight = pad_for_tensor_cores(x, weight)
        # Unlike baddbmm's, this bias addition fuses with the next operation when compiled.
        return torch.bmm(x.expand(len(weight), -1, -1), weight).add_(self.bias)


def get_matrix_weights(module: nn.Module) -> dict[str, Tensor]:
    """The weights in ``module`` that autocast casts to lower precision, by name."""
    return {
        f"{name}.weight": layer.weight
        for name, layer in module.named_modules()
        if isinstance(layer, StackedLinear) and layer.weight.shape[-1] > 1
    }


class StackedLayerNorm(nn.Module):
    """LayerNorm with one weight and bias per member."""

    def __init__(self, members: int, features: int, eps: float = 1e-5) -> None:
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(torch.ones(members, 1, features))
        self.bias = nn.Parameter(torch.zeros(members, 1, features))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.bias, F.layer_norm(x, x.shape[-1:], eps=self.eps), self.weight)


class Mish(nn.Module):
    """``nn.Mish``, which compiles to one exponential instead of exp, log1p and tanh."""

    def forward(self, x: Tensor) -> Tensor:
        if not torch.compiler.is_compiling():
            return F.mish(x)
        exp = x.float().clamp_max(20).exp()
        return (x * (exp * (exp + 2)) / (exp * (exp + 2) + 2)).to(x.dtype)


ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "gelu": nn.GELU,
    "gelu_tanh": lambda: nn.GELU("tanh"),
    "mish": Mish,
    "relu": lambda: nn.ReLU(inplace=True),
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
}


def make_stacked_mlp(
    members: int, sizes: Sequence[int], *, activation: str, layer_norm: bool = False
) -> nn.Sequential:
    """One MLP per member, with a linear output layer.

    Args:
        members: the ensemble size, E.
        sizes: the widths of the input, each hidden layer and the output.
        activation: a key of ``ACTIVATIONS``.
        layer_norm: apply LayerNorm before each activation.
    """
    layers: list[nn.Module] = []
    for in_features, out_features in pairwise(sizes[:-1]):
        layers.append(StackedLinear(members, in_features, out_features))
        if layer_norm:
            layers.append(StackedLayerNorm(members, out_features))
        layers.append(lookup_option(ACTIVATIONS, activation, "activation")())
    return nn.Sequential(*layers, StackedLinear(members, *sizes[-2:]))


def make_simnorm_layers(members: int, features: int) -> list[nn.Module]:
    """TD-MPC2's latent output layers: LayerNorm, then a softmax over each group of 8 features."""
    return [StackedLayerNorm(members, features), SimplicialNormalization(8)]


def one_hot(index: Tensor, classes: int) -> Tensor:
    """Float one-hot vectors. Unlike ``F.one_hot``, it never synchronises with the device."""
    return (index.unsqueeze(-1) == torch.arange(classes, device=index.device)).float()
