"""Learned models in TorchRL: a reward model as a transform, and a world model as an env."""

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.data import Composite, TensorSpec, Unbounded
from torchrl.envs import EnvBase, Transform

from prefworld.modules.keys import Keys
from prefworld.modules.modes import evaluation_mode
from prefworld.modules.rollouts import (
    HISTORY,
    StepFunction,
    burn_in,
    get_next_hidden_state,
    get_recurrent_keys,
    predict_next_step,
)

KEYS = Keys()


@torch.no_grad()
def predict_reward(model: TensorDictModuleBase, step: TensorDictBase) -> Tensor:
    """Predict rewards, ``[*batch, 1]``, on the device of ``step``.

    Args:
        model: an ensemble, whose members are averaged, or a module that writes ``"reward"``.
        step: transitions, ``[*batch]``.
    """
    inputs = step.select(*model.in_keys)
    input_device = next(iter(inputs.values(True, True))).device
    parameter = next(model.parameters(), None)
    model_device = input_device if parameter is None else parameter.device
    with evaluation_mode(model):
        output = model(inputs.to(model_device))
    reward = output["members", "loc"].mean(step.ndim) if "members" in output else output["reward"]
    return reward.reshape(*step.shape, 1).to(input_device)


class LearnedReward(Transform):
    """Replaces ``("next", "reward")`` with the current prediction of a reward model.

    On an env, it lets any TorchRL agent train on the learned reward. On a replay buffer, it
    relabels each sampled batch, so that rewards stay current while the model trains.

    Args:
        reward_model: an ensemble, whose members are averaged, or a module that writes ``"reward"``.

    >>> from tensordict.nn import TensorDictModule
    >>> from torchrl.envs import GymEnv
    >>> penalty = TensorDictModule(lambda action: -action.abs(), ["action"], ["reward"])
    >>> rollout = GymEnv("Pendulum-v1").append_transform(LearnedReward(penalty)).rollout(3)
    >>> rollout["next", "reward"].equal(-rollout["action"].abs())
    True
    """

    def __init__(self, reward_model: TensorDictModuleBase) -> None:
        super().__init__()
        self.reward_model = reward_model

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        step = tensordict.copy().set("next", next_tensordict)
        return next_tensordict.set("reward", predict_reward(self.reward_model, step))

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        return tensordict.set(("next", "reward"), predict_reward(self.reward_model, tensordict))

    def transform_reward_spec(self, reward_spec: Composite) -> Composite:
        return reward_spec.set(
            "reward", Unbounded((*reward_spec.shape, 1), device=reward_spec.device)
        )


class WorldModelEnv(EnvBase):
    """An env that steps a TensorDict of any batch size with a world model's prediction.

    Episodes never end: add a ``StepCounter``. A recurrent model's hidden state is part of the
    observation, and is initialised from the start state's ``"history"`` if it has one.

    Args:
        world_model: predicts the next observation.
        start_states: ``[N]``, on the model's device. A reset samples uniformly from them.
        action_spec: the spec of one action.
        reward_model: predicts the reward. If None, the reward is 0.
    """

    batch_locked = False

    def __init__(
        self,
        world_model: StepFunction,
        start_states: TensorDictBase,
        action_spec: TensorSpec,
        *,
        reward_model: TensorDictModuleBase | None = None,
    ) -> None:
        states = start_states["observation"]
        super().__init__(device=states.device)
        self.world_model, self.reward_model = world_model, reward_model
        self.starts = start_states.select("observation", HISTORY, strict=False)
        self.observation_spec = Composite(
            observation=Unbounded(states.shape[1:], dtype=states.dtype)
        )
        self.action_spec, self.reward_spec = action_spec, Unbounded(1)
        self._set_seed(0)
        self._is_recurrent = bool(get_recurrent_keys(world_model, KEYS))
        self._zero_hidden_state: TensorDictBase = TensorDict()
        if self._is_recurrent:  # one step reveals the shapes of the hidden state
            step = self.starts[0].exclude(HISTORY).set("action", action_spec.rand())
            with torch.no_grad(), evaluation_mode(world_model):
                step = predict_next_step(world_model, step, KEYS)
                hidden_state = get_next_hidden_state(world_model, step, KEYS)
            self._zero_hidden_state = hidden_state.clone().zero_()
            for key, value in self._zero_hidden_state.items(True, True):
                self.observation_spec[key] = Unbounded(value.shape, dtype=value.dtype)

    def _set_seed(self, seed: int | None) -> None:
        self.generator = torch.Generator().manual_seed(seed or 0)

    def _reset(self, tensordict: TensorDictBase | None, **_: object) -> TensorDictBase:
        batch = torch.Size() if tensordict is None else tensordict.batch_size
        start = self.starts[torch.randint(len(self.starts), batch, generator=self.generator)]
        with torch.no_grad(), evaluation_mode(self.world_model):
            start = burn_in(self.world_model, start, KEYS).exclude(HISTORY)
        return self._zero_hidden_state.expand(batch).update(start).clone().to(self.device)

    @torch.no_grad()
    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        model = self.world_model
        step = tensordict.select("action", *self.observation_spec.keys(True, True))
        with evaluation_mode(model):
            if hasattr(model, "predict") and not self._is_recurrent:
                step = model.predict(step)
            else:
                step = predict_next_step(model, step, KEYS)
        outcome = self.full_done_spec.zero(step.shape)
        outcome.update(self.full_reward_spec.zero(step.shape))
        if self.reward_model is not None:
            outcome["reward"] = predict_reward(self.reward_model, step)
        outcome.update(get_next_hidden_state(model, step, KEYS))
        observation = step["next", "observation"].to(tensordict["observation"].dtype)
        return outcome.set("observation", observation)
