"""A small, game-agnostic grid model whose inductive bias is that tiles persist and move."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from prefworld.modules.dynamics.grid import NEW_TILE_LOGIT, GridModel
from prefworld.modules.layers import make_uniform_parameter
from prefworld.modules.normalizer import Normalizer


class TileCopyModel(GridModel):
    """Action-conditioned local attention, followed by one MLP for all cells and actions.

    Each cell has a few attention heads over the window around it, whose weights are learned for
    each action. The MLP reads the cell's own tile and the attended ones, and outputs logits for the
    next tile, plus a copy gate for each input. Weights are thereby shared across directions, tiles
    and positions. The model starts as the identity, and accepts any grid size.

    Args:
        num_tiles, num_actions, action_box: see :class:`GridModel`.
        members: the ensemble size, E.
        window: the side of the square that a head attends over, in cells. It must be odd.
        num_heads: the number of attention heads, excluding the cell itself.
        mirrored: tie half of the heads to the point reflections of the others, so that learning
            where a tile comes from also gives a head on the cell that it moves to.
        hidden: the width of the MLP.
        depth: the number of its hidden-to-hidden layers.
        extra_heads: the number of heads that a subclass adds in :meth:`attend`.

    >>> from tensordict import TensorDict
    >>> step = TensorDict(observation=torch.tensor([[0, 1, 2]]), action=torch.tensor(3))
    >>> TileCopyModel(num_tiles=3, num_actions=4).predict(step)["next", "observation"]
    tensor([[0, 1, 2]])
    """

    distance: Tensor  # the Manhattan distance of each window position from the centre
    tile_axes: ClassVar = {"read": (-1, None), "write": (1, 0), "write_bias": (1, NEW_TILE_LOGIT)}

    def __init__(
        self,
        num_tiles: int,
        num_actions: int,
        *,
        members: int = 3,
        window: int = 5,
        num_heads: int = 8,
        mirrored: bool = False,
        hidden: int = 32,
        depth: int = 1,
        extra_heads: int = 0,
        action_box: Normalizer | None = None,
    ) -> None:
        super().__init__(num_tiles, num_actions, action_box)
        if window < 3 or window % 2 == 0:
            raise ValueError(f"window must be odd and at least 3, got {window}")
        if mirrored and num_heads % 2:
            raise ValueError(f"num_heads must be even if mirrored is set, got {num_heads}")
        self.radius, self.mirrored = window // 2, mirrored
        offsets = (torch.arange(window) - self.radius).abs()
        self.register_buffer("distance", (offsets[:, None] + offsets).flatten(), persistent=False)

        input_count = 1 + num_heads + extra_heads  # the cell itself, and each head
        symbol_count = num_tiles + 1  # the last symbol is the padding outside the grid
        output_count = num_tiles + input_count  # a logit per tile, and a copy gate per input
        learned_heads = num_heads // 2 if mirrored else num_heads
        # Attention logits.
        self.aim = nn.Parameter(0.1 * torch.randn(num_actions, members, learned_heads, window**2))
        # The input layer.
        self.read = make_uniform_parameter(
            members, hidden, input_count, symbol_count, fan_in=input_count
        )
        self.read_bias = make_uniform_parameter(members, hidden, 1, fan_in=input_count)
        self.action_bias = nn.Parameter(torch.zeros(members, hidden, num_actions))
        # The hidden layers.
        self.mix = make_uniform_parameter(depth, members, hidden, hidden, fan_in=hidden)
        self.mix_bias = make_uniform_parameter(depth, members, hidden, 1, fan_in=hidden)
        # The output layer.
        self.write = make_uniform_parameter(members, output_count, hidden, fan_in=hidden)
        self.write_bias = make_uniform_parameter(members, output_count, 1, fan_in=hidden)
        self.write_bias.data[:, num_tiles] += 4  # the gate that copies a cell onto itself

    def compute_attention(self) -> Tensor:
        """Attention weights, ``[actions, E, heads, window²]``, with a prior for near positions."""
        attention = (3 * self.aim - self.distance).softmax(-1)
        return torch.cat([attention, attention.flip(-1)], 2) if self.mirrored else attention

    def complexity(self) -> Tensor:
        """A group lasso over heads, an L½ penalty on attention, and L1 on the action's bias."""
        head_norms = (self.get_input_weights().square().sum((1, 3)) + 1e-8).sqrt()
        attention_penalty = (self.compute_attention() + 1e-6).sqrt().sum((0, 3))
        # An unused head is not penalised for diffuse attention, so it can still specialise later.
        head_usage = head_norms[:, 1 : 1 + attention_penalty.shape[1]].detach().clamp_max(1)
        attention_penalty = attention_penalty * head_usage
        total = head_norms.sum() + attention_penalty.sum() + self.action_bias.abs().sum()
        return total / len(self.read)

    def get_input_weights(self) -> Tensor:
        """The first layer's weights, ``[E, hidden, heads + 1, symbols]``."""
        return self.read

    def add_context(self, hidden: Tensor) -> Tensor:
        """A hook to modify ``hidden``, the first layer's output, ``[E, hidden, N, cells]``."""
        return hidden

    def extract_windows(self, grid: Tensor) -> Tensor:
        """The one-hot tiles around each cell of ``grid``: ``[N, window², symbols, cells]``."""
        batch_size, rows, cols = grid.shape
        padded = F.pad(grid, [self.radius] * 4, value=self.num_tiles).unsqueeze(1)
        symbols = torch.arange(self.num_tiles + 1, device=grid.device).view(-1, 1, 1)
        windows = (padded == symbols).float().unfold(2, rows, 1).unfold(3, cols, 1)
        return windows.permute(0, 2, 3, 1, 4, 5).reshape(batch_size, -1, len(symbols), rows * cols)

    def attend(self, grid: Tensor, action: Tensor) -> Tensor:
        """Each cell's attended tiles, its own first: ``[E, heads + 1, symbols, N, cells]``."""
        windows = self.extract_windows(grid).flatten(2)
        attention = self.compute_attention()
        identity_head = (self.distance == 0).float().expand_as(attention[:, :, :1])
        attention = torch.cat([identity_head, attention], 2)
        weights = (action @ attention.flatten(1)).view(len(grid), -1, len(self.distance))
        attended = (weights @ windows).view(
            len(grid), *attention.shape[1:3], self.num_tiles + 1, -1
        )
        return attended.movedim(0, 3).contiguous()

    def compute_logits(self, grid: Tensor, action: Tensor) -> Tensor:
        # Cells lie along the last dimension throughout: features are few and vectorise badly.
        attended = self.attend(grid, action)
        hidden = self.get_input_weights().flatten(2) @ attended.flatten(3).flatten(1, 2)
        bias = self.read_bias + self.action_bias @ action.T
        hidden = (hidden.unflatten(2, (len(grid), -1)) + bias.unsqueeze(-1)).relu_()
        hidden = self.add_context(hidden).flatten(2)
        for mix, mix_bias in zip(self.mix, self.mix_bias, strict=True):
            hidden = torch.baddbmm(mix_bias, mix, hidden).relu_()
        output = torch.baddbmm(self.write_bias, self.write, hidden)
        tile_logits, gates = output.split([self.num_tiles, attended.shape[1]], 1)
        copy_logits = (gates.unsqueeze(2) * attended.flatten(3)).sum(1)[:, :-1]
        return (tile_logits + copy_logits).unflatten(2, grid.shape).movedim(1, -1)
