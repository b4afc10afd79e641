"""Regression on the true reward, which separates reward-learning errors from control errors."""

from tensordict import NestedKey, TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase

from prefworld.objectives.keyed_loss import KeyedLoss


class TrueRewardLoss(KeyedLoss):
    """``"loss_reward"``: each member's squared error on steps with ``("privileged", "reward")``.

    It is the only loss that reads ``"privileged"``, and no preference-based method uses it.

    Args:
        reward_model: writes ``"members"``.
        scale: multiplies the true reward, to bring it within the model's bound.
    """

    def __init__(self, reward_model: TensorDictModuleBase, *, scale: float = 1.0) -> None:
        super().__init__()
        self.reward_model, self.scale = reward_model, scale
        self.out_keys = ["loss_reward"]

    @property
    def in_keys(self) -> list[NestedKey]:
        return [*super().in_keys, ("privileged", "reward")]

    def forward(self, steps: TensorDictBase) -> TensorDictBase:
        members = self.reward_model(steps.exclude("privileged"))[self.tensor_keys.members]
        error = members["loc"].reshape(members.shape) - self.scale * steps["privileged", "reward"]
        return TensorDict({"loss_reward": error.square().mean()}, [])
