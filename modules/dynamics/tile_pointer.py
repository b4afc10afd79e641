"""A grid model for environments in which a tile, such as a facing agent, has a direction."""

from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torchrl.envs import EnvBase

from prefworld.modules.dynamics.grid import TokenizedEnv
from prefworld.modules.dynamics.tile_copy import TileCopyModel
from prefworld.modules.layers import make_uniform_parameter, one_hot

L1_COEFFICIENT = 0.1  # of the penalty on weights that is added to TileCopyModel's


class TilePointerModel(TileCopyModel):
    """A :class:`TileCopyModel` with tile-conditioned attention, shared traits and global pooling.

    Each tile learns attention weights over its window: its pointers. A cell attends to the cells
    that it points at and to those that point at it, so one rule covers every orientation. Tiles
    that share a trait share its weights. Features that are max-pooled over the grid provide global
    state, such as an inventory.

    Args:
        num_tiles, num_actions, options: see :class:`TileCopyModel`.
        traits: whether each tile has each trait, ``[tiles, traits]``.
        allowed: whether each cell can hold each tile, ``[rows, cols, tiles]``.
        pointers: the number of pointers per tile.
    """

    traits: Tensor
    logit_mask: Tensor
    tile_axes: ClassVar = TileCopyModel.tile_axes | {"point": (0, None)}

    def __init__(
        self,
        num_tiles: int,
        num_actions: int,
        *,
        traits: Tensor | None = None,
        allowed: Tensor | None = None,
        pointers: int = 2,
        **options: Any,
    ) -> None:
        super().__init__(num_tiles, num_actions, extra_heads=2 * pointers, **options)
        members, hidden, input_count, symbol_count = self.read.shape
        traits = torch.zeros(num_tiles, 0) if traits is None else traits.float()
        logit_mask = torch.zeros(()) if allowed is None else -1e4 * ~allowed
        self.register_buffer("traits", nn.functional.pad(traits, (0, 0, 0, 1)), persistent=False)
        self.register_buffer("logit_mask", logit_mask, persistent=False)
        self.point = nn.Parameter(
            0.1 * torch.randn(symbol_count, members * pointers, len(self.distance))
        )
        self.read_traits = make_uniform_parameter(
            members, hidden, input_count, traits.shape[1], fan_in=input_count
        )
        self.pool = make_uniform_parameter(members, hidden, hidden, fan_in=hidden**2)

    @classmethod
    def for_env(cls, env: EnvBase, **options: Any) -> Self:
        if (codes := getattr(env, "codes", None)) is not None:
            options |= {"traits": codes.traits, "allowed": codes.allowed}
        return super().for_env(env, **options)

    def get_translated_arguments(
        self, env: TokenizedEnv, sources: Tensor, targets: Tensor
    ) -> dict[str, Any]:
        traits = torch.zeros(len(env.code_table.tiles), self.traits.shape[1])
        traits[targets] = self.traits.cpu()[sources]
        allowed = getattr(getattr(env, "codes", None), "allowed", None)
        arguments = super().get_translated_arguments(env, sources, targets)
        return arguments | {"traits": traits, "allowed": allowed}

    def get_input_weights(self) -> Tensor:
        return self.read + self.read_traits @ self.traits.T

    def complexity(self) -> Tensor:
        l1_norm = self.read.abs().sum() + self.read_traits.abs().sum() / 2 + self.pool.abs().sum()
        return super().complexity() + L1_COEFFICIENT * l1_norm / len(self.read)

    def attend(self, grid: Tensor, action: Tensor) -> Tensor:
        windows = self.extract_windows(grid)  # [N, window², symbols, cells]
        pointers = (3 * self.point - self.distance).softmax(-1) * (self.distance > 0)
        tiles = one_hot(grid.flatten(1), self.num_tiles + 1)
        outgoing = torch.einsum("nchp,npsc->hsnc", torch.tensordot(tiles, pointers, 1), windows)
        incoming = torch.einsum("shp,npsc->hsnc", pointers.flip(-1), windows)
        pointer_heads = [x.unflatten(0, (len(self.read), -1)) for x in (outgoing, incoming)]
        return torch.cat([super().attend(grid, action), *pointer_heads], 1)

    def add_context(self, hidden: Tensor) -> Tensor:
        return hidden + (self.pool @ hidden.amax(-1)).unsqueeze(-1)

    def compute_logits(self, grid: Tensor, action: Tensor) -> Tensor:
        return super().compute_logits(grid, action) + self.logit_mask
