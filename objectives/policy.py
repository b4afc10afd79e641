"""Policy improvement against a value ensemble."""

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torch.func import functional_call

from prefworld.modules.distributions import best_guess
from prefworld.modules.policy import DiscretePolicy, Policy
from prefworld.objectives.keyed_loss import KeyedLoss, compute_weighted_mean


class PolicyLoss(KeyedLoss):
    """``"loss_policy"``: maximises the members' mean value, normalised over the batch.

    Only the policy gets a gradient. An optional ``"weight"`` weighs transitions. Over
    discrete actions the expectation is exact.

    Args:
        policy: the policy to train.
        value: an ensemble of Q-functions, which writes ``"members"``.
        entropy: the weight of the policy's entropy.
        imitation: the weight of behaviour cloning: the squared distance to the replayed actions,
            or their negative log-probability. It keeps the policy near the value's training data,
            and distils the planner.
    """

    def __init__(
        self,
        policy: Policy | DiscretePolicy,
        value: TensorDictModuleBase,
        *,
        entropy: float = 1e-4,
        imitation: float = 0.0,
    ) -> None:
        super().__init__()
        self.policy, self.value = policy, value
        self.entropy, self.imitation = entropy, imitation
        self.out_keys = ["loss_policy"]

    def predict_normalized_value(self, state: Tensor, action: Tensor) -> Tensor:
        """The mean Q-value, ``[*batch]``, divided by its standard deviation if that is above 1."""
        keys = self.tensor_keys
        frozen = {name: parameter.detach() for name, parameter in self.value.named_parameters()}
        inputs = TensorDict({keys.observation: state, keys.action: action}, state.shape[:-1])
        value = best_guess(functional_call(self.value, frozen, (inputs,))[keys.members]).squeeze(-1)
        return value / value.detach().std(correction=0).clamp_min(1)

    def forward(self, steps: TensorDictBase, entropy_scale: Tensor | float = 1.0) -> TensorDictBase:
        """The loss on ``steps``. ``entropy_scale``, above 0, multiplies ``entropy``."""
        keys = self.tensor_keys
        state, replayed_action = steps[keys.observation].detach(), steps.get(keys.action, None)
        if isinstance(self.policy, DiscretePolicy):
            log_probs = self.policy.log_probs(state)
            actions = torch.arange(log_probs.shape[-1], device=state.device).expand_as(log_probs)
            states = state.unsqueeze(-2).expand(*actions.shape, -1)
            values = self.predict_normalized_value(states, actions)
            # Cross-entropy to the soft-optimal policy: its gradient does not vanish when the
            # policy is confident and wrong.
            target_probs = (values / max(self.entropy, 1e-8) / entropy_scale).softmax(-1)
            losses = -(target_probs * log_probs).sum(-1)
            if self.imitation:
                is_replayed = actions == replayed_action[..., None]
                losses = losses - self.imitation * (log_probs * is_replayed).sum(-1)
        else:
            action, log_density = self.policy.sample(state)
            entropy_loss = entropy_scale * self.entropy * log_density
            losses = entropy_loss - self.predict_normalized_value(state, action)
            if self.imitation:
                error = (action - replayed_action) / self.policy.radius.clamp_min(1e-8)
                losses = losses + self.imitation * error.square().mean(-1)
        loss = compute_weighted_mean(losses, steps.get("weight", None))
        return TensorDict({"loss_policy": loss}, [])
