"""Selects among a run's policy checkpoints by their learned return."""

from collections.abc import Callable, Sequence

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.envs import EnvBase

from prefworld.envs.learned import predict_reward
from prefworld.evaluation.episodes import MAX_DECISIONS
from prefworld.modules.modes import preserve_rng_state

SELECTION_SEED = 2**31 - 2  # training seeds are even, and evaluation seeds odd


@torch.no_grad()
def evaluate_learned_return(
    env: EnvBase, policy: Callable[[TensorDictBase], TensorDictBase], reward: TensorDictModuleBase
) -> tuple[Tensor, int]:
    """The learned return of one episode in each env, ``[B]``, and the decisions taken per env.

    Args:
        env: a batch of B envs. Every call resets it to the same states.
        policy: writes ``"action"``.
        reward: the learned reward model.
    """
    with preserve_rng_state():
        env.set_seed(SELECTION_SEED)
        state = env.reset()
        returns, decision_count = torch.zeros(env.batch_size), 0
        is_running = torch.ones(env.batch_size, dtype=torch.bool)
        while is_running.any() and decision_count < MAX_DECISIONS:
            step, state = env.step_and_maybe_reset(policy(state))
            returns += is_running * predict_reward(reward, step).squeeze(-1)
            is_running &= ~step["next", "done"].squeeze(-1)
            decision_count += 1
    return returns, decision_count


def select_best_policy(returns: Sequence[Tensor]) -> int:
    """The index of the last policy, unless another is better by more than one standard error.

    Args:
        returns: for each policy, its returns from the same start states, ``[B]``.

    >>> last = torch.tensor([1.0, 9.0])
    >>> select_best_policy([last + 1, last])
    0
    >>> select_best_policy([torch.tensor([8.0, 8.0]), last])
    1
    """
    differences = torch.stack(list(returns)) - returns[-1]
    standard_error = differences.std(1, correction=0) / max(differences.shape[1] - 1, 1) ** 0.5
    lower_bound = differences.mean(1) - standard_error
    return len(returns) - 1 - int(lower_bound.flip(0).argmax())  # a tie selects the later policy
