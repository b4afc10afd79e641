"""Beam search over discrete states and actions, for goals too distant for sampled plans."""

from typing import NamedTuple

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from prefworld.modules.modes import evaluation_mode
from prefworld.planners.ubp2 import UBP2Planner


class _Node(NamedTuple):
    discounted_return: float
    actions: tuple[int, ...]
    states: tuple[Tensor, ...]


def _get_state_key(state: Tensor) -> bytes:
    return state.cpu().numpy().tobytes()


@torch.no_grad()
def beam_search(
    planner: UBP2Planner, observation: Tensor, *, width: int = 32, discount: float = 0.95
) -> TensorDictBase:
    """The best plan of up to ``planner.horizon`` steps, with its predicted observations.

    It expands the ``width`` best plans by every action, and visits no state twice. A step's reward
    is the planner's score for it. A plan's value is its return if its last reward repeats forever.

    Args:
        planner: provides the dynamics, which must not be recurrent, and the score. Its actions
            must be discrete.
        observation: the start state, without a batch dimension.
        width: the number of plans that are kept at each depth.
        discount: γ, per step, below 1.

    Returns:
        ``"action"`` and ``("next", "observation")``, ``[T]``.
    """
    if planner.recurrent_keys:
        raise ValueError(
            f"planner.dynamics has the recurrent keys {planner.recurrent_keys}, so it can be used "
            "only by calling the planner, not by beam_search"
        )
    keys, action_count = planner.tensor_keys, planner.search.size
    one_step_plans = torch.eye(action_count, device=observation.device).unsqueeze(1)
    beam = [_Node(0.0, (), (observation,))]
    visited = {_get_state_key(observation)}
    best, best_value = beam[0], -torch.inf
    for depth in range(planner.horizon):
        observations = torch.stack([node.states[-1] for node in beam])
        states = TensorDict({keys.observation: observations}, [len(beam)])
        plans = one_step_plans.expand(len(beam), -1, -1, -1)
        with evaluation_mode(planner):
            rollouts = planner.imagine_rollouts(states, plans)
            discounted_rewards = (discount**depth * planner.score(rollouts).double()).tolist()
        outcomes = rollouts["steps"][keys.next_observation][:, :, 0]

        children = []
        for node, next_states, rewards in zip(beam, outcomes, discounted_rewards, strict=True):
            for action in range(action_count):
                child = _Node(
                    node.discounted_return + rewards[action],
                    (*node.actions, action),
                    (*node.states, next_states[action]),
                )
                children.append(child)
                value = node.discounted_return + rewards[action] / (1 - discount)
                if value > best_value + 1e-6:
                    best, best_value = child, value

        beam = []
        for child in sorted(children, key=lambda node: -node.discounted_return):
            if len(beam) >= width:
                break
            state_key = _get_state_key(child.states[-1])
            if state_key not in visited:
                visited.add(state_key)
                beam.append(child)
        if not beam:
            break
    steps = {
        "action": torch.tensor(best.actions),
        ("next", "observation"): torch.stack(best.states[1:]),
    }
    return TensorDict(steps, [len(best.actions)])
