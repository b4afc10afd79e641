"""The ways to train a reward model: gradient steps, a full-batch fit, or the true reward."""

from abc import ABC, abstractmethod
from typing import Any

import torch

from prefworld.data import PreferenceStore, Replay, subsample_segments
from prefworld.modules import DistanceReward
from prefworld.objectives import PreferenceLoss, TrueRewardLoss, fit_reward
from prefworld.trainers.learner import Learner


class RewardFitter(ABC):
    """Trains a reward model while labels arrive. Subclass it and write :meth:`update`.

    Attributes:
        learner: takes the gradient steps, if any. The caller anneals, reports and saves it.
    """

    learner: Learner | None = None

    def is_ready(self, store: PreferenceStore) -> bool:
        """Return whether :meth:`update` can train on ``store``."""
        return len(store) > 0

    @abstractmethod
    def update(self, store: PreferenceStore, *, step: int = 0, final: bool = False) -> None:
        """Train on ``store``.

        Args:
            store: the labels so far.
            step: the number of the agent's updates so far.
            final: whether all queries have been issued.
        """

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Restore what :meth:`state_dict` returned."""


class GradientRewardFitter(RewardFitter):
    """Takes one gradient step in each update.

    Args:
        learner: optimises a :class:`PreferenceLoss`.
        pairs: the batch size, in labelled pairs.
        stride: each segment is subsampled to one step in ``stride``.
    """

    learner: Learner

    def __init__(self, learner: Learner, *, pairs: int, stride: int = 1) -> None:
        self.learner, self.pairs, self.stride = learner, pairs, stride

    def update(self, store: PreferenceStore, *, step: int = 0, final: bool = False) -> None:
        self.learner(subsample_segments(store.sample(self.pairs), self.stride))


class FullBatchRewardFitter(RewardFitter):
    """Fits a :class:`DistanceReward` to all labels with :func:`fit_reward`, when they have changed.

    Args:
        loss: supplies the reward model, the label noise and the step cost.
        interval: the minimum number of agent updates between fits, until ``final`` is true.
        size: the root mean square to which the reward is scaled. 0 leaves it unscaled.
    """

    def __init__(self, loss: PreferenceLoss, interval: int = 0, size: float = 0.0) -> None:
        if not isinstance(loss.reward_model, DistanceReward):
            raise ValueError(
                f"a full-batch fit needs a DistanceReward, got {type(loss.reward_model).__name__}"
            )
        self.loss, self.model, self.interval, self.size = loss, loss.reward_model, interval, size
        self.fitted_labels, self.next_step = torch.zeros(0), 0

    def update(self, store: PreferenceStore, *, step: int = 0, final: bool = False) -> None:
        if (step < self.next_step and not final) or not len(store):
            return
        labels = store.comparisons["label"].nan_to_num(-1).cpu()
        if not labels.equal(self.fitted_labels):
            fit_reward(
                self.model,
                store.pairs,
                mistakes=self.loss.mistakes,
                step_cost=self.loss.step_cost > 0,
                size=self.size,
            )
            self.fitted_labels, self.next_step = labels, step + self.interval

    def state_dict(self) -> dict[str, Any]:
        return {"fitted": self.fitted_labels, "due": self.next_step, "gain": self.model.gain.cpu()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.fitted_labels, self.next_step = state["fitted"], state["due"]
        self.model.gain.copy_(state["gain"])


class TrueRewardFitter(RewardFitter):
    """A diagnostic that needs no labels: gradient steps on the true reward.

    If a task is learned this way but not from preferences, the fault lies in the reward.

    Args:
        loss: regresses the reward model on the true reward.
        replay: holds the true rewards, under ``"privileged"``.
        batch_size: the number of steps in a batch.
        recent: half of each batch is sampled from this many of the newest steps.
        options: keyword arguments of :class:`Learner`.
    """

    learner: Learner

    def __init__(
        self, loss: TrueRewardLoss, replay: Replay, *, batch_size: int, recent: int, **options: Any
    ) -> None:
        if isinstance(loss.reward_model, DistanceReward):
            raise ValueError(
                "a DistanceReward cannot fit the true reward: set agent.distances to 0"
            )
        self.learner = Learner(loss, **options)
        self.replay, self.batch_size, self.recent = replay, batch_size, recent

    def is_ready(self, store: PreferenceStore) -> bool:
        return True

    def update(self, store: PreferenceStore, *, step: int = 0, final: bool = False) -> None:
        indices = self.replay.draw(self.batch_size, 1, recent=self.recent)
        self.learner(self.replay.segments(indices, 1, privileged=True))
