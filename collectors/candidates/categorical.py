"""Candidates for grids that differ from the model's prediction in one clear way."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from prefworld.collectors.candidates.stepwise import StepwiseGenerator
from prefworld.modules.distributions import CategoricalDistribution, EnsembleDistribution
from prefworld.modules.layers import one_hot
from prefworld.modules.members import sample_index


@dataclass
class CategoricalAlternatives(StepwiseGenerator):
    """For grids: the ensemble's prediction first, and then alternatives to it.

    By default an alternative changes the most uncertain cell to its second most probable tile.

    Args:
        random_cell_prob: the probability that it instead changes a random cell near a change or a
            rare tile, since the members can be wrong together.
        identity_prob: the probability that it is the unchanged observation.
        member_mode_prob: the probability that it is the mode of a member that disagrees.
        inverse_temperature: at which the random cell's tile is sampled from the model.
        sample_prediction: the first candidate is a sample, and not the mode. In a stochastic env
            the model then learns an event's probability.
    """

    random_cell_prob: float = 0.35
    identity_prob: float = 0.15
    member_mode_prob: float = 0.1
    inverse_temperature: float = 0.0
    sample_prediction: bool = False

    def __post_init__(self) -> None:
        probs = (self.random_cell_prob, self.identity_prob, self.member_mode_prob)
        if min(probs) < 0 or sum(probs) > 1:
            raise ValueError(f"probabilities must be at least 0 and sum to at most 1, got {probs}")

    def make_outcomes(self, distribution: EnsembleDistribution, observation: Tensor) -> Tensor:
        if not isinstance(distribution, CategoricalDistribution) or observation.ndim != 4:
            raise ValueError("disputed candidates need a model of grids")
        probs = distribution.mean_probs()
        if self.sample_prediction:
            prediction = sample_index(probs[:, :1]).expand_as(observation)
        else:
            prediction = probs.argmax(-1)
        default = _change_uncertain_cell(prediction, probs, distribution.mutual_information())
        alternative, uniform = default, torch.rand(*prediction.shape[:2], 1, 1, device=probs.device)
        tile_weights = probs**self.inverse_temperature
        for probability, other in (
            (
                self.random_cell_prob,
                _change_random_cell(prediction, observation.long(), tile_weights),
            ),
            (self.identity_prob, observation),
            (self.member_mode_prob, _sample_member_mode(prediction, distribution)),
        ):
            alternative = torch.where((uniform >= 0) & (uniform < probability), other, alternative)
            uniform = uniform - probability
        alternative = alternative.where(_differs(alternative, prediction)[..., None, None], default)
        return torch.cat([prediction[:, :1], alternative[:, 1:]], 1)


def _differs(grid: Tensor, other: Tensor) -> Tensor:
    return (grid != other).flatten(-2).any(-1)


def _replace_cell(grid: Tensor, cell: Tensor, tiles: Tensor) -> Tensor:
    """``grid`` with the cell of flat index ``cell``, ``[B, K]``, taken from ``tiles``."""
    is_replaced = one_hot(cell, grid.shape[-2] * grid.shape[-1]).view_as(grid)
    return torch.where(is_replaced > 0, tiles, grid)


def _change_uncertain_cell(prediction: Tensor, probs: Tensor, uncertainty: Tensor) -> Tensor:
    """Candidate k gets the second most probable tile in the k-th most uncertain cell."""
    ranked = uncertainty.argsort(-1, descending=True)
    rank = (torch.arange(prediction.shape[1], device=prediction.device) - 1) % ranked.shape[-1]
    cell = ranked.take_along_dim(rank.view(1, -1, 1), -1).squeeze(-1)
    return _replace_cell(
        prediction, cell, probs.scatter(-1, prediction.unsqueeze(-1), -1).argmax(-1)
    )


def _sample_member_mode(prediction: Tensor, distribution: CategoricalDistribution) -> Tensor:
    """The mode of a member that disagrees with ``prediction``, where there is one."""
    modes = distribution.members["logits"].argmax(-1)
    member = sample_index(_differs(modes, prediction.unsqueeze(2)) + 1e-9)
    return modes.take_along_dim(member[..., None, None, None], 2).squeeze(2)


def _change_random_cell(prediction: Tensor, observation: Tensor, tile_weights: Tensor) -> Tensor:
    """Another tile, more often a neighbouring one, in or beside a change or a rare tile."""

    def dilate(values: Tensor) -> Tensor:
        return F.max_pool2d(values.flatten(0, -3), 3, 1, 1).view_as(values)

    tiles = one_hot(observation, tile_weights.shape[-1]).movedim(-1, 2).contiguous()
    rarity = (tiles / tiles.sum((-2, -1), keepdim=True).clamp_min(1).square()).sum(2)
    salience = rarity + 2 * (prediction != observation)
    cell = sample_index((salience + dilate(salience) / 4 + 1e-3).flatten(2))
    weights = tile_weights * (1 + 2 * dilate(tiles)).movedim(2, -1)
    return _replace_cell(
        prediction, cell, sample_index(weights.scatter(-1, prediction.unsqueeze(-1), 0))
    )
