"""The interface through which a :class:`Run` logs, checkpoints and resumes a training loop."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from prefworld.trainers.feedback import Feedback


class Trainer(ABC):
    """An iterable of rounds. Between two rounds its state is consistent and can be saved.

    Attributes:
        unit: the unit of ``progress``, such as ``"labels"`` or ``"steps"``.
        total: the final value of ``progress``.
        feedback: holds the teacher and the labels.
        checkpointed: the names of the attributes to save: plain values, or components with a
            ``state_dict``.
    """

    unit: str
    total: int
    feedback: Feedback
    checkpointed: tuple[str, ...]

    @property
    @abstractmethod
    def progress(self) -> int:
        """The training progress, in ``unit``."""

    @abstractmethod
    def __iter__(self) -> Iterator[dict[str, float]]:
        """Train to the end, yielding the metrics of each round."""

    def state_dict(self) -> dict[str, Any]:
        attributes = {name: getattr(self, name) for name in self.checkpointed}
        return {
            name: value.state_dict() if hasattr(value, "state_dict") else value
            for name, value in attributes.items()
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self.checkpointed:
            if name not in state:  # a checkpoint of an earlier format may lack it
                continue
            if hasattr(getattr(self, name), "load_state_dict"):
                getattr(self, name).load_state_dict(state[name])
            else:
                setattr(self, name, state[name])
