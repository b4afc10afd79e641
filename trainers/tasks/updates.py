"""The interface between the task loop and a method's gradient steps."""

from abc import ABC, abstractmethod
from typing import Any

from torch import nn

from prefworld.data import PreferenceStore, Replay
from prefworld.modules import TaskAgent
from prefworld.objectives import PreferenceLoss
from prefworld.trainers.learner import Learner

UPDATES_PER_CHUNK = 16  # the batches of a chunk are sampled in one call
REPORT_INTERVAL = 100  # in updates, because reading a metric synchronises with the device


class Updates(ABC):
    """The gradient steps of a method, and their state. Subclass it and implement :meth:`steps`.

    Args:
        agent: the policy and the reward model.
        learners: one per loss, by name. They are annealed, reported and checkpointed.

    Attributes:
        reward_loss: the preference loss, which also scores held-out labels.
        count: the number of the agent's gradient steps so far.
    """

    reward_loss: PreferenceLoss

    def __init__(self, agent: TaskAgent, learners: dict[str, Learner]) -> None:
        self.agent, self.learners = agent, learners
        self.losses = nn.ModuleList(learner.module for learner in learners.values())
        self.count = 0
        self._metrics: dict[str, float] = {}
        self._last_report_count = -REPORT_INTERVAL

    @abstractmethod
    def steps(self, count: int, replay: Replay, store: PreferenceStore, spent: float) -> None:
        """Take gradient steps, or none if there is no training signal, and add to ``self.count``.

        Args:
            count: the number of steps to take.
            replay: the transitions.
            store: the training labels.
            spent: the fraction of the label budget that is due, from 0 to 1.
        """

    def __call__(self, count: int, replay: Replay, store: PreferenceStore, *, spent: float) -> None:
        for start in range(0, count, UPDATES_PER_CHUNK):
            self.steps(min(UPDATES_PER_CHUNK, count - start), replay, store, spent)

    def scale_lr(self, factor: float) -> None:
        for learner in self.learners.values():
            learner.scale_lr(factor)

    def report(self, *, force: bool = False) -> dict[str, float]:
        """Recent metrics, refreshed if ``force``. Raises if a loss or a weight is not finite."""
        if force or self.count >= self._last_report_count + REPORT_INTERVAL:
            self._last_report_count = self.count
            for learner in self.learners.values():
                self._metrics |= learner.report()
        return self._metrics

    def state_dict(self) -> dict[str, Any]:
        self.report(force=True)  # non-finite weights must not overwrite a valid checkpoint
        learners = {name: learner.state_dict() for name, learner in self.learners.items()}
        return {"count": self.count, "weights": self.losses.state_dict(), "learners": learners}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.count = state["count"]
        # Losses share their models, so a tensor has several keys, and loading one of them suffices.
        tensors = self.losses.state_dict(keep_vars=True)
        loaded = {id(tensors[name]) for name in state["weights"] if name in tensors}
        for name in self.losses.load_state_dict(state["weights"], strict=False).missing_keys:
            if id(tensors[name]) not in loaded:
                raise ValueError(f"the checkpoint lacks {name}")
        for name, learner in self.learners.items():
            learner.load_state_dict(state["learners"][name])
