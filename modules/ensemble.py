"""The base classes of ensembles, which map an observation and an action to ``"members"``."""

from abc import ABC, abstractmethod

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from prefworld.modules.distributions import best_guess
from prefworld.modules.keys import Keyed
from prefworld.modules.modes import evaluation_mode
from prefworld.modules.saving import Saveable


class Ensemble(Keyed, Saveable, TensorDictModuleBase, ABC):
    """Reads ``"observation"`` and ``"action"``, and writes ``"members"``, ``[*batch, E]``."""

    @property  # type: ignore[misc]
    def in_keys(self) -> list[NestedKey]:
        return [self.tensor_keys.observation, self.tensor_keys.action]

    @property  # type: ignore[misc]
    def out_keys(self) -> list[NestedKey]:
        return [self.tensor_keys.members]

    @abstractmethod
    def stacked(self, observation: Tensor, action: Tensor) -> dict[str, Tensor]:
        """Map inputs ``[N, ...]`` to the entries of ``"members"``, each ``[E, N, ...]``."""

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        batch = tensordict.batch_size
        inputs = [tensordict[key] for key in self.in_keys]
        outputs = self.stacked(*(x.reshape(batch.numel(), *x.shape[len(batch) :]) for x in inputs))
        members = {
            name: value.reshape(len(value), *batch, *value.shape[2:]).movedim(0, len(batch))
            for name, value in outputs.items()
        }
        member_count = len(next(iter(outputs.values())))
        return tensordict.set(self.tensor_keys.members, TensorDict(members, [*batch, member_count]))


class WorldModel(Ensemble):
    """An ensemble whose members predict the next observation."""

    @torch.no_grad()
    def predict(self, tensordict: TensorDictBase) -> TensorDictBase:
        """Write the ensemble's mode to ``("next", "observation")`` of ``tensordict``."""
        keys = self.tensor_keys
        with evaluation_mode(self):
            mode = best_guess(self(tensordict.select(*self.in_keys))[keys.members])
        return tensordict.set(keys.next_observation, mode.to(tensordict[keys.observation].dtype))


def require_shape(value: Tensor, shape: tuple[int, ...], name: str) -> None:
    """Raise unless ``value`` is ``[N, *shape]``. The message calls each row a ``name``."""
    if value.shape[1:] != shape:
        raise ValueError(
            f"each {name} must have shape {list(shape)}, got {list(value.shape[1:])}: "
            "check it and the TensorDict's batch size"
        )
