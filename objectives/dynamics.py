"""The multi-step prediction loss of a dynamics ensemble."""

from dataclasses import dataclass

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn

from prefworld.modules.rollouts import get_distribution, iterate_rollout
from prefworld.objectives.keyed_loss import KeyedLoss, compute_weighted_mean


class DynamicsLoss(KeyedLoss):
    """``"loss_dynamics"`` on windows of consecutive steps, ``[B, T]``: TD-MPC2's consistency loss.

    The ensemble is unrolled along its mean from each window's first observation, and each member
    is scored by its mean log-likelihood per feature of the observed next state.

    Args:
        dynamics: writes ``"members"``.
        encoder: maps observations to the space that ``dynamics`` works in.
        decay: step t of a window has weight ``decay ** t``.
    """

    @dataclass
    class _AcceptedKeys(KeyedLoss._AcceptedKeys):
        mask: NestedKey = "mask"

    next_key_names = ("observation",)

    def __init__(
        self,
        dynamics: TensorDictModuleBase,
        *,
        encoder: nn.Module | None = None,
        decay: float = 0.5,
    ) -> None:
        super().__init__()
        self.dynamics, self.decay = dynamics, decay
        self.encoder = nn.Identity() if encoder is None else encoder
        self.out_keys = ["loss_dynamics"]

    def unroll_windows(self, windows: TensorDictBase) -> tuple[Tensor, TensorDictBase]:
        """The loss on ``windows``, ``[B, T]``, and their steps in the encoder's space.

        The steps hold predicted states, encoded next observations, the members and a ``"weight"``.
        """
        keys = self.tensor_keys
        with torch.no_grad():
            targets = self.encoder(windows["next", keys.observation])
        first_state = self.encoder(windows[keys.observation][:, 0])
        start = TensorDict({keys.observation: first_state}, windows.shape[:1])
        predictions = list(
            iterate_rollout(self.dynamics, start, windows[keys.action], keys=self.model_keys)
        )
        losses = [
            -get_distribution(step, self.model_keys).element_log_prob(target).flatten(1).mean(1)
            for step, target in zip(predictions, targets.unbind(1), strict=True)
        ]
        timesteps = torch.arange(len(losses), device=targets.device)
        weight = (self.decay**timesteps).expand(windows.shape)
        if (mask := windows.get(keys.mask, None)) is not None:
            weight = weight * mask
        states = [step[keys.observation] for step in predictions]
        members = [step[keys.members].detach() for step in predictions]
        steps = windows.exclude("privileged", keys.observation, ("next", keys.observation))
        steps.set("weight", weight)
        steps.set(keys.observation, torch.stack(states, 1))
        steps.set(("next", keys.observation), targets)
        steps.set(keys.members, TensorDict.stack(members, 1))
        return compute_weighted_mean(torch.stack(losses, 1), weight), steps

    def forward(self, windows: TensorDictBase) -> TensorDictBase:
        return TensorDict({"loss_dynamics": self.unroll_windows(windows)[0]}, [])
