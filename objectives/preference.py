"""Reward learning from preferences."""

from dataclasses import dataclass

from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from prefworld.modules.rollouts import run_sequence
from prefworld.objectives.bradley_terry import BradleyTerryLoss
from prefworld.objectives.keyed_loss import compute_simplicity_term, get_simplicity_keys

MIN_STEP_COST = 0.3  # the margin of the step-cost hinge: rewards are pushed below its negative


def compute_shorter_win_margin(mask: Tensor, label: Tensor) -> Tensor:
    """Among pairs of unequal length, the shorter segment's win rate minus the longer's, or 0.

    Lengths that differ by 1 count as equal, since subsampling alone can cause that difference.

    Args:
        mask: the steps that are not padding, ``[B, 2, T]``.
        label: the probability that the second segment wins, ``[B]``.
    """
    length_difference = mask[:, 0].sum(1) - mask[:, 1].sum(1)
    is_unequal = length_difference.abs() > 1
    margins = is_unequal * length_difference.sign() * (2 * label - 1)
    return (margins.sum() / is_unequal.sum().clamp_min(1)).relu()


class PreferenceLoss(BradleyTerryLoss):
    """Bradley-Terry on the segments' sums of predicted rewards: ``"loss_preference"``.

    Args:
        reward_model: writes ``"members"``, or ``"reward"`` of shape ``[*batch, 1]``.
        scale: multiplies the sums. By default it is the ``"stride"`` that
            :func:`subsample_segments` writes, or else 1.
        simplicity: the weight of ``"loss_simplicity"``, which is ``reward_model.complexity()``.
        shrinkage: the weight of ``"loss_shrinkage"``, the mean squared reward. Labels that never
            contradict each other would otherwise drive rewards to their bounds.
        step_cost: the weight of ``"loss_step_cost"``, a squared hinge on each member's largest
            reward, scaled by :func:`compute_shorter_win_margin`. Without it, an agent can collect
            positive rewards by avoiding a successful termination.
        ties, mistakes: see :class:`BradleyTerryLoss`.

    >>> import torch
    >>> from tensordict import TensorDict
    >>> from tensordict.nn import TensorDictModule
    >>> model = TensorDictModule(lambda x: x, ["observation"], ["reward"])
    >>> segments = TensorDict(observation=torch.tensor([0.0, 1, 1, 2]).view(1, 2, 2, 1))
    >>> segments.batch_size = [1, 2, 2]
    >>> pairs = TensorDict(segments=segments, label=torch.tensor([1.0]), batch_size=[1])
    >>> PreferenceLoss(model)(pairs)["loss_preference"]  # −log logistic(3 − 1)
    tensor(0.1269)
    """

    @dataclass
    class _AcceptedKeys(BradleyTerryLoss._AcceptedKeys):
        reward: NestedKey = "reward"

    loss_key = "loss_preference"

    def __init__(
        self,
        reward_model: TensorDictModuleBase,
        *,
        scale: float | None = None,
        simplicity: float = 0.0,
        shrinkage: float = 0.0,
        step_cost: float = 0.0,
        ties: float = 1.0,
        mistakes: float = 0.0,
    ) -> None:
        super().__init__(ties=ties, mistakes=mistakes)
        self.reward_model, self.scale = reward_model, scale
        self.simplicity, self.shrinkage, self.step_cost = simplicity, shrinkage, step_cost
        self.out_keys = [self.loss_key, "accuracy", *get_simplicity_keys(reward_model, simplicity)]
        if shrinkage:
            self.out_keys += ["loss_shrinkage"]
        if step_cost:
            self.out_keys += ["loss_step_cost"]

    def _predict_rewards(self, segments: TensorDictBase) -> Tensor:
        """Each member's rewards, ``[B, 2, T, E]``. E is 1 for a model that is not an ensemble."""
        keys = self.tensor_keys
        output = run_sequence(self.reward_model, segments, self.model_keys)
        if (members := output.get(keys.members, None)) is not None:
            return members["loc"].reshape(members.shape)
        rewards = output.get(keys.reward, None)
        if rewards is None:
            raise ValueError(f'reward_model wrote neither "members" nor {keys.reward!r}')
        if rewards.shape != (*segments.shape, 1):
            raise ValueError(
                f"{keys.reward!r} must have shape {[*segments.shape, 1]}, got {list(rewards.shape)}"
            )
        return rewards

    def score_steps(
        self, segments: TensorDictBase, mask: Tensor, pairs: TensorDictBase
    ) -> tuple[Tensor, dict[str, Tensor]]:
        label = pairs[self.tensor_keys.label].float()
        rewards = self._predict_rewards(segments)
        terms = compute_simplicity_term(self.reward_model, self.simplicity)
        if self.shrinkage:
            mean_square = (rewards.square().mean(-1) * mask).sum() / mask.sum().clamp_min(1)
            terms["loss_shrinkage"] = self.shrinkage * mean_square
        if self.step_cost:
            excess = ((rewards + MIN_STEP_COST).relu() * mask.unsqueeze(-1)).amax((0, 1, 2))
            hinge = (compute_shorter_win_margin(mask, label) * excess).square().mean()
            terms["loss_step_cost"] = self.step_cost * hinge
        if self.scale is not None:
            rewards = self.scale * rewards
        elif "stride" in segments:
            rewards = segments["stride"].unsqueeze(-1) * rewards
        return rewards, terms
