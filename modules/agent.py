"""The learned components of a UBP² agent, sized by an env's specs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import nn
from torchrl.envs import EnvBase

from prefworld.modules.distance_reward import DistanceReward
from prefworld.modules.dynamics.vector import VectorDynamics
from prefworld.modules.encoders import Encoded, Encoder, ImageEncoder
from prefworld.modules.heads import QEnsemble, RewardEnsemble, TerminationEnsemble
from prefworld.modules.normalizer import Normalizer
from prefworld.modules.policy import DiscretePolicy, Policy, make_policy
from prefworld.modules.saving import MODEL_FILE, POLICY_FILE, REWARD_FILE
from prefworld.modules.state_action import get_action_options


class TaskAgent(nn.Module):
    """The base of every agent: a ``policy``, a ``reward`` and an optional ``encoder``."""

    policy: Policy | DiscretePolicy
    reward: RewardEnsemble | DistanceReward

    def __init__(self) -> None:
        super().__init__()
        self.encoder: nn.Module | None = None
        self.normalizer: Normalizer | None = None

    def observe(self, steps: TensorDictBase) -> None:
        """Update the running normalisation statistics with real ``steps``, ``[*batch]``."""
        if self.normalizer is not None:
            self.normalizer.update(steps["next", "observation"])

    def on_observations[Module: TensorDictModuleBase](self, module: Module) -> Module | Encoded:
        """``module``, a component of the agent, preceded by the encoder if there is one."""
        return module if self.encoder is None else Encoded(self.encoder, module)

    def save(self, directory: Path) -> None:
        """Write the policy and the reward model to ``directory``."""
        self.on_observations(self.policy).save(directory / POLICY_FILE)
        self.on_observations(self.reward).save(directory / REWARD_FILE)


class Agent(TaskAgent):
    """Ensembles ``dynamics``, ``reward`` and ``value``, and a ``policy``. Each is replaceable.

    Args:
        env: its observation and action specs size the networks.
        members: the size of each ensemble.
        hidden, activation, layer_norm: see :class:`StateActionMLP`. The value ensemble always has
            LayerNorm, and the termination ensemble never does.
        reward_activation: overrides ``activation`` for the reward. ReLU fits sharp rewards faster.
        distances: if positive, the reward is a :class:`DistanceReward` with at most this many
            distance features, instead of an MLP.
        abs_smoothing: see :class:`DistanceReward`.
        latent: the dimension of TD-MPC2's latent space, which images require. With 0 the
            components read observations, scaled by one shared ``normalizer``.
        channels_first: whether images are ``[channels, height, width]``. By default, whether their
            first dimension is the smallest.
        bins: see :class:`QEnsemble`.
        scale_changes: predict each feature's change in units of its running standard deviation.
        terminates: add a ``termination`` model, for episodes that can end before the time limit.
    """

    def __init__(
        self,
        env: EnvBase,
        *,
        members: int = 3,
        hidden: Sequence[int] = (128, 128),
        activation: str = "silu",
        reward_activation: str | None = None,
        distances: int = 0,
        abs_smoothing: float = 0.0,
        layer_norm: bool = False,
        latent: int = 0,
        channels_first: bool | None = None,
        bins: int = 1,
        scale_changes: bool = False,
        terminates: bool = False,
    ) -> None:
        super().__init__()
        shape = tuple(env.observation_spec["observation"].shape[len(env.batch_size) :])
        if len(shape) == 3 and latent:
            if channels_first is None:
                channels_first = shape[0] < min(shape[1:])
            self.encoder = ImageEncoder(shape, latent, channels_first=channels_first)
        elif len(shape) != 1:
            raise ValueError(
                "observations must be vectors, or images with latent > 0; "
                f"got shape {list(shape)} and latent={latent}"
            )
        elif latent:
            self.encoder = Encoder(shape[0], latent)
        if distances and latent:
            raise ValueError(
                "distance features need raw observations: set distances or latent to 0; "
                f"got distances={distances} and latent={latent}"
            )
        state_dim = latent or shape[0]
        self.normalizer = None if latent else Normalizer(state_dim, floor=0.05)
        self.changes = Normalizer(state_dim, floor=0.002) if scale_changes and not latent else None

        mlp_options: dict[str, Any] = {
            "hidden": list(hidden),
            "activation": activation,
            "normalizer": self.normalizer,
        }
        ensemble_options = mlp_options | get_action_options(env.action_spec) | {"members": members}
        self.dynamics = VectorDynamics(
            state_dim,
            output="simnorm" if latent else "change",
            learn_scale=False,
            changes=self.changes,
            layer_norm=layer_norm,
            **ensemble_options,
        )
        if distances:
            self.reward = DistanceReward(
                state_dim,
                ensemble_options["action_dim"],
                discrete="discrete" in ensemble_options,
                distances=distances,
                abs_smoothing=abs_smoothing,
            )
        else:
            reward_options: dict[str, Any] = ensemble_options | {
                "activation": reward_activation or activation
            }
            self.reward = RewardEnsemble(state_dim, layer_norm=layer_norm, **reward_options)
        # LayerNorm keeps values from diverging on out-of-distribution actions.
        self.value = QEnsemble(state_dim, bins=bins, layer_norm=True, **ensemble_options)
        self.termination = (
            TerminationEnsemble(state_dim, **ensemble_options) if terminates else None
        )
        self.policy = make_policy(env.action_spec, state_dim, layer_norm=layer_norm, **mlp_options)

    def observe(self, steps: TensorDictBase) -> None:
        super().observe(steps)
        if self.changes is not None:
            self.changes.update(steps["next", "observation"] - steps["observation"])

    def save(self, directory: Path) -> None:
        """Write the policy, the reward model and any non-latent dynamics to ``directory``."""
        super().save(directory)
        if self.encoder is None:
            self.dynamics.save(directory / MODEL_FILE)
