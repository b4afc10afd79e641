"""Trains a world model to reproduce given predictions."""

from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torch.nn import functional as F

from prefworld.modules.distributions import GaussianDistribution
from prefworld.modules.rollouts import get_distribution
from prefworld.objectives.keyed_loss import KeyedLoss


class DistillationLoss(KeyedLoss):
    """``"loss_distillation"``: each member's error on the next observations of some steps.

    For grids it is the cross-entropy. For vectors it is a Huber loss on the mean, and where the
    steps hold a ``"scale"``, ``[N, E, features]``, also on the log of the standard deviation.

    Args:
        world_model: writes ``"members"``.
        unit: of each feature's error, ``[features]``. Grids ignore it.
    """

    next_key_names = ("observation",)

    def __init__(self, world_model: TensorDictModuleBase, unit: Tensor) -> None:
        super().__init__()
        self.world_model, self.unit, self.out_keys = world_model, unit, ["loss_distillation"]

    def forward(self, steps: TensorDictBase) -> TensorDictBase:
        keys = self.model_keys
        output = self.world_model(steps.select(keys.observation, keys.action))
        distribution, target = get_distribution(output, keys), steps[keys.next_observation]
        if not isinstance(distribution, GaussianDistribution):
            return TensorDict(loss_distillation=-distribution.log_prob(target).mean())
        errors = [(distribution.members["loc"] - target.unsqueeze(1)) / self.unit]
        if "scale" in steps:
            errors.append((distribution.scale / steps["scale"]).log())
        losses = [F.smooth_l1_loss(error, 0 * error.detach(), beta=0.1) for error in errors]
        return TensorDict(loss_distillation=sum(losses))
