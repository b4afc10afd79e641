"""The learned components of PEBBLE, RUNE and MRN, in the form that TorchRL's ``SACLoss`` takes."""

import math
from collections.abc import Sequence

import torch
from tensordict import NestedKey
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import Tensor, nn
from torch.distributions import (
    AffineTransform,
    Categorical,
    Independent,
    Normal,
    TanhTransform,
    TransformedDistribution,
)
from torchrl.envs import EnvBase
from torchrl.modules import MLP, ProbabilisticActor, ValueOperator

from prefworld.modules.agent import TaskAgent
from prefworld.modules.heads import RewardEnsemble
from prefworld.modules.normalizer import Normalizer
from prefworld.modules.policy import DiscretePolicy, Policy, make_policy
from prefworld.modules.state_action import get_action_options

TARGET_ENTROPY_FRACTION = 0.5  # of the maximum entropy, for discrete actions


class _DistributionParameters(nn.Module):
    """Maps an observation to the policy's logits, or to its loc and scale."""

    def __init__(self, policy: Policy | DiscretePolicy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, observation: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        if isinstance(self.policy, DiscretePolicy):
            return self.policy.log_probs(observation)
        mean, log_std = self.policy.gaussian(observation)
        return mean, log_std.exp()


class _SquashedNormal(TransformedDistribution):
    """TorchRL's ``TanhNormal`` without its checks, which would break CUDA graph capture."""

    def __init__(self, loc: Tensor, scale: Tensor, center: Tensor, radius: Tensor) -> None:
        normal = Independent(Normal(loc, scale, validate_args=False), 1, validate_args=False)
        squash = [TanhTransform(cache_size=1), AffineTransform(center, radius, cache_size=1)]
        super().__init__(normal, squash, validate_args=False)


class SACAgent(TaskAgent):
    """A tanh-bounded ``reward`` ensemble, a ``policy``, and the actor and critics for ``SACLoss``.

    Args:
        env: its specs size the networks. Observations must be vectors.
        members: the size of the reward ensemble.
        hidden: the width of each hidden layer, in every network.

    Attributes:
        target_entropy: SAC's −dim(action), shifted for the action bounds, or half the maximum
            entropy for discrete actions.
    """

    normalizer: Normalizer

    def __init__(
        self, env: EnvBase, *, members: int = 3, hidden: Sequence[int] = (256, 256, 256)
    ) -> None:
        super().__init__()
        action_options = get_action_options(env.action_spec)
        shape = env.observation_spec["observation"].shape[len(env.batch_size) :]
        if len(shape) != 1:
            raise ValueError(f"the SAC baselines need vector observations, got shape {list(shape)}")
        self.observation_dim, self.action_dim = shape[0], action_options["action_dim"]
        self.hidden = list(hidden)
        self.normalizer = Normalizer(self.observation_dim, floor=0.05)
        self.policy = make_policy(
            env.action_spec,
            self.observation_dim,
            hidden=self.hidden,
            activation="relu",
            normalizer=self.normalizer,
        )
        self.reward = RewardEnsemble(
            self.observation_dim,
            bound=1.0,
            members=members,
            hidden=self.hidden,
            activation="relu",
            normalizer=self.normalizer,
            **action_options,
        )
        if isinstance(self.policy, DiscretePolicy):
            self.target_entropy = TARGET_ENTROPY_FRACTION * math.log(self.action_dim)
        else:
            self.target_entropy = float((self.policy.radius.log() - 1).sum())

    def actor(self) -> ProbabilisticActor:
        """A ``ProbabilisticActor`` that shares the policy's weights."""
        policy = self.policy
        if isinstance(policy, DiscretePolicy):
            return ProbabilisticActor(
                TensorDictModule(_DistributionParameters(policy), ["observation"], ["logits"]),
                ["logits"],
                distribution_class=Categorical,
                distribution_kwargs={"validate_args": False},
            )
        return ProbabilisticActor(
            TensorDictModule(_DistributionParameters(policy), ["observation"], ["loc", "scale"]),
            ["loc", "scale"],
            distribution_class=_SquashedNormal,
            distribution_kwargs={"center": policy.center, "radius": policy.radius},
        )

    def critics(self) -> list[TensorDictSequential]:
        """Two new Q-functions. For discrete actions, each writes the values of all actions."""
        policy = self.policy
        in_keys: list[NestedKey]
        if isinstance(policy, DiscretePolicy):
            in_keys, out_key = ["observation"], "action_value"
            in_features, out_features = self.observation_dim, self.action_dim
        else:
            in_keys, out_key = ["observation", "action"], "state_action_value"
            in_features, out_features = self.observation_dim + self.action_dim, 1

        # A closure, because SACLoss would copy a submodule's statistics and leave them stale.
        def normalize_inputs(observation: Tensor, action: Tensor | None = None) -> Tensor:
            inputs = [self.normalizer(observation)]
            if action is not None and isinstance(policy, Policy):
                inputs.append((action - policy.center) / policy.radius)
            return torch.cat(inputs, -1)

        def make_critic() -> TensorDictSequential:
            network = MLP(
                in_features,
                out_features,
                num_cells=self.hidden,
                activation_class=nn.ReLU,
                device=self.normalizer.mean.device,
            )
            return TensorDictSequential(
                TensorDictModule(normalize_inputs, in_keys, ["scaled"]),
                ValueOperator(network, ["scaled"], [out_key]),
            )

        return [make_critic(), make_critic()]
