"""The latent grid model of the RENEW paper (its section 7.1)."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torchrl.envs import EnvBase

from prefworld.modules.dynamics.grid import NEW_TILE_LOGIT, GridModel
from prefworld.modules.ensemble import require_shape
from prefworld.modules.layers import StackedLayerNorm, StackedLinear, make_stacked_mlp, one_hot
from prefworld.modules.normalizer import Normalizer

TRUNCATED_STD = 0.8796  # of a unit normal truncated at ±2


class ConvNeXtBlock(nn.Module):
    """Depthwise 3×3 convolution, LayerNorm, a 4× MLP and a residual, on ``[E, cells, channels]``.

    Args:
        members: the ensemble size, E.
        channels: the number of features per cell.
        shape: the rows and columns of each grid in the flattened ``cells``.
        match_flax: use Flax's GELU approximation and LayerNorm epsilon.
    """

    def __init__(
        self, members: int, channels: int, shape: tuple[int, ...], match_flax: bool = False
    ) -> None:
        super().__init__()
        self.shape = shape
        width = members * channels
        self.depthwise = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.norm = StackedLayerNorm(members, channels, eps=1e-6 if match_flax else 1e-5)
        gelu = "gelu_tanh" if match_flax else "gelu"
        self.mlp = make_stacked_mlp(members, [channels, 4 * channels, channels], activation=gelu)

    def forward(self, x: Tensor) -> Tensor:
        members, cells, channels = x.shape
        image = x.transpose(0, 1).reshape(-1, *self.shape, members * channels)
        convolved = self.depthwise(image.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        convolved = convolved.reshape(cells, members, channels).transpose(0, 1)
        return x + self.mlp(self.norm(convolved))


class ActionConditionedStage(nn.Module):
    """Concatenates a learned action embedding to the latent, then applies ConvNeXt blocks.

    Args:
        members, channels, shape: see :class:`ConvNeXtBlock`.
        num_actions: the number of discrete actions.
        depth: the number of blocks.
        match_flax: also shares one action embedding between all cells, instead of one per cell.
    """

    def __init__(
        self,
        members: int,
        channels: int,
        shape: tuple[int, ...],
        num_actions: int,
        depth: int,
        match_flax: bool,
    ) -> None:
        super().__init__()
        self.cell_count = shape[0] * shape[1]
        self.action_map = StackedLinear(
            members, num_actions, channels * (1 if match_flax else self.cell_count)
        )
        self.join = StackedLinear(members, 2 * channels, channels)
        self.blocks = nn.Sequential(
            *(ConvNeXtBlock(members, channels, shape, match_flax) for _ in range(depth))
        )

    @torch.no_grad()
    def equalize_cell_embeddings(self) -> None:
        """Copy each action's embedding for the first cell to all other cells."""
        for parameter in self.action_map.parameters():
            cells = parameter.unflatten(-1, (-1, self.join.weight.shape[-1]))
            cells.copy_(cells[:, :, :1].clone())

    def forward(self, latent: Tensor, action: Tensor) -> Tensor:
        action_map = self.action_map(action).unflatten(-1, (-1, latent.shape[-1]))
        action_map = action_map.expand(-1, -1, self.cell_count, -1).reshape(latent.shape)
        return self.blocks(self.join(torch.cat([latent, action_map], -1)))


class ConvNeXtModel(GridModel):
    """An encoder, latent dynamics and a decoder, each of ConvNeXt blocks.

    Args:
        num_tiles, num_actions, action_box: see :class:`GridModel`.
        shape: the grid's rows and columns. Each action has a learned embedding for each cell.
        members: the ensemble size, E.
        embedding: the dimension of the tile embeddings.
        channels: the number of latent features per cell.
        depths: the number of blocks in the encoder, the dynamics and the decoder.
        even_start: initialise each action's embedding identically in every cell, so that what is
            learned at one position transfers to the others.
        as_coded: follow the authors' code where the paper differs or is unspecific: one action
            embedding for all cells, and Flax's initialisers, GELU and LayerNorm.

    >>> from tensordict import TensorDict
    >>> model = ConvNeXtModel(7, 4, shape=(5, 5))
    >>> step = TensorDict(observation=torch.zeros(5, 5).long(), action=torch.tensor(2))
    >>> model(step)["members", "logits"].shape
    torch.Size([3, 5, 5, 7])
    """

    tile_axes: ClassVar = {
        "embedding": (1, None),
        "head.weight": (-1, 0),
        "head.bias": (-1, NEW_TILE_LOGIT),
    }

    def __init__(
        self,
        num_tiles: int,
        num_actions: int,
        *,
        shape: Sequence[int],
        members: int = 3,
        embedding: int = 128,
        channels: int = 64,
        depths: Sequence[int] = (3, 4, 3),
        even_start: bool = False,
        as_coded: bool = False,
        action_box: Normalizer | None = None,
    ) -> None:
        super().__init__(num_tiles, num_actions, action_box)
        self.shape = tuple(shape)
        self.embedding = nn.Parameter(torch.randn(members, num_tiles, embedding) / embedding**0.5)
        self.project = StackedLinear(members, embedding, channels)
        blocks = (ConvNeXtBlock(members, channels, self.shape, as_coded) for _ in range(depths[0]))
        self.encoder = nn.Sequential(*blocks)
        self.dynamics = ActionConditionedStage(
            members, channels, self.shape, num_actions, depths[1], as_coded
        )
        self.decoder = ActionConditionedStage(
            members, channels, self.shape, num_actions, depths[2], as_coded
        )
        self.head = StackedLinear(members, channels, num_tiles)
        if as_coded:
            self._initialize_as_flax()
        elif even_start:
            self.dynamics.equalize_cell_embeddings()
            self.decoder.equalize_cell_embeddings()

    @torch.no_grad()
    def _initialize_as_flax(self) -> None:
        """Truncated normals of variance 1 / fan-in, and embeddings of variance 1 / width."""
        for name, layer in self.named_modules():
            if isinstance(layer, StackedLinear | nn.Conv2d) and layer.bias is not None:
                layer.bias.zero_()
                if name.endswith("action_map"):
                    layer.weight.normal_(std=layer.weight.shape[-1] ** -0.5)
                else:
                    fan_in = 9 if isinstance(layer, nn.Conv2d) else layer.weight.shape[1]
                    nn.init.trunc_normal_(layer.weight).mul_(fan_in**-0.5 / TRUNCATED_STD)

    @classmethod
    def for_env(cls, env: EnvBase, **options: Any) -> Self:
        shape = tuple(env.observation_spec["observation"].shape[-2:])
        return super().for_env(env, shape=shape, **options)

    def encode(self, grid: Tensor) -> Tensor:
        """``[N, rows, cols] -> [E, N · rows · cols, channels]``."""
        require_shape(grid, self.shape, "grid")
        # Projecting the embedding table instead of each cell is equivalent, and much cheaper.
        cells = one_hot(grid.flatten(), self.num_tiles) @ self.project(self.embedding)
        return self.encoder(cells)

    def compute_logits(self, grid: Tensor, action: Tensor) -> Tensor:
        latent = self.dynamics(self.encode(grid), action)
        return self.head(self.decoder(latent, action)).unflatten(1, grid.shape).float()


class LatentLikelihood(TensorDictModuleBase):
    """The paper's variant that scores a transition in latent space, for :class:`DLHFLoss`.

    It writes ``("members", "log_prob")``: up to a constant, a unit Gaussian's log-density of the
    encoded outcome around the predicted latent, summed over cells and averaged over channels.

    Args:
        model: the :class:`ConvNeXtModel` whose encoder and latent dynamics it uses.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        if not isinstance(model, ConvNeXtModel):
            raise ValueError(
                f"a likelihood over latents needs the ConvNeXt model, got {type(model).__name__}"
            )
        self.model = model
        in_keys: list[Any] = [*model.in_keys, model.tensor_keys.next_observation]
        self.in_keys, self.out_keys = in_keys, model.out_keys  # type: ignore[assignment]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        model, steps = self.model, tensordict.reshape(-1)
        grid, action, outcome = (steps[key] for key in self.in_keys)
        predicted = model.dynamics(model.encode(grid), model.compute_action_weights(action))
        error = (predicted - model.encode(outcome)).square().mean(-1)
        grid_error = error.unflatten(1, (len(grid), -1)).sum(-1)  # [E, N]
        log_prob = -0.5 * grid_error.T.reshape(*tensordict.shape, -1)
        return tensordict.set(self.out_keys[0], TensorDict({"log_prob": log_prob}, log_prob.shape))
