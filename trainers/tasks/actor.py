"""Runs a policy or planner on any device, for an env on the CPU."""

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torch.func import functional_call
from torchrl.envs import (
    Compose,
    EnvBase,
    ExplorationType,
    InitTracker,
    TransformedEnv,
    set_exploration_type,
)

from prefworld.modules.layers import get_matrix_weights
from prefworld.modules.lookup import lookup_option
from prefworld.modules.modes import evaluation_mode
from prefworld.planners import UBP2Planner
from prefworld.trainers.acceleration import Accelerated, with_autocast
from prefworld.trainers.speeds import SPEEDS


def add_planner_transforms(env: EnvBase, planner: UBP2Planner) -> EnvBase:
    """``env`` with the transforms that give ``planner`` its warm starts."""
    return TransformedEnv(env, Compose(InitTracker(), planner.make_tensordict_primer()))


class Actor:
    """Computes actions without gradients, and passes the module only its ``in_keys``.

    Args:
        module: a policy or a planner.
        mode: the exploration type of every call.
        speed: see :class:`Learner`. Only a planner is compiled.
    """

    def __init__(self, module: TensorDictModuleBase, mode: ExplorationType, speed: str) -> None:
        self.module, self.mode = module, mode
        self.device = next(module.parameters()).device
        self.weights: dict[str, Tensor] = {}
        if isinstance(module, UBP2Planner) and lookup_option(SPEEDS, speed, "speed").compile:
            module.compile(dynamic=False)
            if SPEEDS[speed].bfloat16:
                self.weights = get_matrix_weights(module)
        # Cast once per call: autocast would cast each matrix at every step of every rollout.
        self.bfloat16_weights = {
            name: weight.detach().bfloat16() for name, weight in self.weights.items()
        }
        self.compute_action = Accelerated(
            with_autocast(self._compute_action, speed, self.device), speed, self.device
        )

    def _compute_action(self, inputs: TensorDictBase) -> TensorDictBase:
        if not self.bfloat16_weights:
            return self.module(inputs).select(*self.module.out_keys)
        torch._foreach_copy_(list(self.bfloat16_weights.values()), list(self.weights.values()))
        output = functional_call(self.module, self.bfloat16_weights, (inputs,), tie_weights=False)
        return output.select(*self.module.out_keys)

    @torch.no_grad()
    def __call__(self, state: TensorDictBase) -> TensorDictBase:
        inputs = state.select(*self.module.in_keys).to(self.device)
        with set_exploration_type(self.mode), evaluation_mode(self.module):
            return state.update(self.compute_action(inputs).to("cpu"))
