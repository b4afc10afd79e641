"""Encoders from observations to latent vectors, and a wrapper that prepends one to a model."""

import math
from collections.abc import Sequence

from tensordict import NestedKey, TensorDictBase, unravel_key
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn

from prefworld.modules.layers import make_simnorm_layers, make_stacked_mlp
from prefworld.modules.saving import Saveable


class Encoder(Saveable):
    """TD-MPC2's encoder: ``[*batch, observation_dim] -> [*batch, latent_dim]``.

    Args:
        observation_dim: the number of input features.
        latent_dim: the number of output features, a multiple of 8.
        hidden: the width of each hidden layer.
    """

    def __init__(
        self, observation_dim: int, latent_dim: int, *, hidden: Sequence[int] = (256,)
    ) -> None:
        super().__init__()
        sizes = [observation_dim, *hidden, latent_dim]
        self.layers = make_stacked_mlp(1, sizes, activation="mish", layer_norm=True)
        self.layers.extend(make_simnorm_layers(1, latent_dim))

    def forward(self, observation: Tensor) -> Tensor:
        latent = self.layers(observation.reshape(-1, observation.shape[-1]).float())
        return latent.reshape(*observation.shape[:-1], -1).float()


class ImageEncoder(Saveable):
    """Three strided convolutions and an :class:`Encoder`: ``[*batch, *shape] -> [*batch, latent]``.

    Args:
        shape: of one image, whose pixels are bytes or floats in [0, 1].
        latent_dim: the number of output features, a multiple of 8.
        channels: the number of output channels of each convolution.
        channels_first: whether ``shape`` is (channels, height, width), not (height, width,
            channels).

    >>> import torch
    >>> ImageEncoder((32, 48, 3), 16)(torch.zeros(5, 2, 32, 48, 3, dtype=torch.uint8)).shape
    torch.Size([5, 2, 16])
    """

    def __init__(
        self,
        shape: Sequence[int],
        latent_dim: int,
        *,
        channels: int = 32,
        channels_first: bool = False,
    ) -> None:
        super().__init__()
        self.channel_dim = 1 if channels_first else -1
        if channels_first:
            image_channels, height, width = shape
        else:
            height, width, image_channels = shape
        self.convolutions = nn.Sequential()
        for in_channels in (image_channels, channels, channels):
            convolution = nn.Conv2d(in_channels, channels, 3, stride=2, padding=1)
            self.convolutions.extend([convolution, nn.SiLU()])
        self.head = Encoder(channels * math.ceil(height / 8) * math.ceil(width / 8), latent_dim)

    def forward(self, observation: Tensor) -> Tensor:
        images = observation.reshape(-1, *observation.shape[-3:]).movedim(self.channel_dim, 1)
        if not images.is_floating_point():
            images = images / 255
        return self.head(self.convolutions(images - 0.5).reshape(*observation.shape[:-3], -1))


class Encoded(Saveable, TensorDictModuleBase):
    """Runs ``model`` on ``encoder(observation)``, and leaves the observation itself unchanged.

    Args:
        encoder: maps an observation, a tensor or a TensorDict, to the model's input.
        model: its first input key is the observation. If it reads the next observation, that is
            encoded too.

    >>> import torch
    >>> from tensordict import TensorDict
    >>> from prefworld.modules import RewardEnsemble
    >>> reward = Encoded(Encoder(39, 16), RewardEnsemble(16, 4))
    >>> reward(TensorDict(observation=torch.zeros(39), action=torch.zeros(4)))["members"].shape
    torch.Size([3])
    """

    def __init__(self, encoder: nn.Module, model: TensorDictModuleBase) -> None:
        super().__init__()
        self.encoder, self.model = encoder, model

    @property  # type: ignore[misc]
    def in_keys(self) -> list[NestedKey]:
        return self.model.in_keys

    @property  # type: ignore[misc]
    def out_keys(self) -> list[NestedKey]:
        return self.model.out_keys

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        inputs = tensordict.select(*self.in_keys)
        observation_key = self.in_keys[0]
        for key in (observation_key, unravel_key(("next", observation_key))):
            if key in self.in_keys:
                inputs.set(key, self.encoder(tensordict[key]))
        output = self.model(inputs)
        for key in self.out_keys:
            tensordict.set(key, output[key])
        return tensordict
