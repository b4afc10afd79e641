"""Self-distillation, which limits forgetting on the transitions that no label covers."""

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase

from prefworld.modules.distributions import (
    CategoricalDistribution,
    EnsembleDistribution,
    GaussianDistribution,
)
from prefworld.modules.feasibility import cauchy_loss
from prefworld.modules.members import flatten_event
from prefworld.modules.modes import evaluation_mode
from prefworld.objectives.keyed_loss import KeyedLoss

CHUNK_SIZE = 64  # steps per forward pass when the targets are computed


class RehearsalLoss(KeyedLoss):
    """``"loss_rehearsal"``: the KL divergence from stored predictions of ``world_model``.

    It passes through :func:`cauchy_loss`, so that labels can override a stored prediction. It needs
    no true outcome. For an observation with a vector and a grid, it constrains only the vector.

    Args:
        world_model: writes ``"members"``.

    >>> from prefworld.modules import TileCopyModel
    >>> loss = RehearsalLoss(TileCopyModel(3, 4, members=1))
    >>> steps = TensorDict(observation=torch.randint(3, (8, 4, 4)), batch_size=[8])
    >>> remembered = loss.compute_targets(steps.set("action", torch.zeros(8).long()))
    >>> bool(loss(remembered)["loss_rehearsal"] < 1e-5)
    True
    """

    def __init__(self, world_model: TensorDictModuleBase) -> None:
        super().__init__()
        self.world_model, self.out_keys = world_model, ["loss_rehearsal"]

    @property
    def in_keys(self) -> list[NestedKey]:
        return [*super().in_keys, "remembered"]

    @torch.no_grad()
    def compute_targets(self, steps: TensorDictBase) -> TensorDictBase:
        """``steps``, ``[N]``, with the model's current prediction as the target, ``"remembered"``.

        For grids it returns only the steps whose mutual information is at most the median.
        """
        keys = self.tensor_keys
        steps = steps.select(keys.observation, keys.action)
        with evaluation_mode(self.world_model):
            chunks = [
                self.world_model(chunk.copy())[keys.members] for chunk in steps.split(CHUNK_SIZE)
            ]
        distribution = EnsembleDistribution.from_members(TensorDict.cat(chunks)).factors[0]
        if not isinstance(distribution, CategoricalDistribution):
            return steps.set("remembered", distribution.mode())
        uncertainty = distribution.mutual_information().mean(-1)
        steps.set("remembered", distribution.mean_probs())
        return steps[uncertainty <= uncertainty.median()]

    def forward(self, steps: TensorDictBase) -> TensorDictBase:
        members = self.world_model(steps.copy())[self.tensor_keys.members]
        distribution = EnsembleDistribution.from_members(members).factors[0]
        target = steps["remembered"].unsqueeze(1)
        if isinstance(distribution, CategoricalDistribution):
            divergence = target.xlogy(target) - target * distribution.class_log_probs()
        else:
            scale = GaussianDistribution(distribution.members).scale.detach()
            divergence = ((distribution.members["loc"] - target) / scale).square() / 2
        return TensorDict(loss_rehearsal=cauchy_loss(flatten_event(divergence, 2).sum(-1)).mean())
