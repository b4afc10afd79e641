"""Start states, offline transitions and validation transitions, sampled from a ``MarkovEnv``."""

from tensordict import TensorDict, TensorDictBase

from prefworld.envs.markov import MarkovEnv
from prefworld.modules.states import mask_excluded_states

OFFLINE_ROLLOUT_LENGTH = 9  # transitions, as in the RENEW paper's code


def validation_transitions(env: MarkovEnv, count: int) -> TensorDictBase:
    """Sample transitions from held-out states, ``[N]``.

    Args:
        env: the env to sample from.
        count: the maximum of ``N``. A tabular Gymnasium env returns all transitions instead.
    """
    return env.sample_held_out_steps(count)


def start_states(
    env: MarkovEnv, count: int, *, avoid: TensorDictBase | None = None
) -> TensorDictBase:
    """Sample start states for queries, ``[N]``, with only the key ``"observation"``.

    Args:
        env: the env to sample from. The steps taken are added to its ``learner_steps``.
        count: the maximum of ``N``.
        avoid: held-out transitions, whose observations are excluded. A tabular env ignores it.
    """
    states, step_count = env.sample_typical_states(count)
    env.learner_steps += step_count
    states = states[mask_excluded_states(states, None if env.is_tabular else avoid)]
    return TensorDict(observation=states, batch_size=[len(states)])


def offline_transitions(
    env: MarkovEnv,
    count: int,
    *,
    blocked_moves: bool = True,
    rollout_length: int = OFFLINE_ROLLOUT_LENGTH,
    avoid: TensorDictBase | None = None,
) -> TensorDictBase:
    """Sample transitions from short rollouts of a random policy, ``[count]``.

    Args:
        env: the env to sample from. The steps used are added to its ``learner_steps``.
        count: the number of transitions.
        blocked_moves: whether to keep transitions that leave the observation unchanged. Without
            them the data resemble demonstrations, which never collide with a wall.
        rollout_length: the transitions from each reset.
        avoid: held-out transitions, whose observations are excluded. A tabular env ignores it.
    """
    if rollout_length < 1:
        raise ValueError(f"rollout_length must be at least 1, got {rollout_length}")
    rollout_count = 4 * (count // rollout_length) + 16  # oversampled, for the filters below
    states = env.initial_states(rollout_count)
    steps = []
    for _ in range(rollout_length):
        steps.append(env.sample_random_step(states))
        states = steps[-1]["next", "observation"]
    transitions = TensorDict.stack(steps, 1).reshape(-1)
    observation, outcome = transitions["observation"], transitions["next", "observation"]
    is_usable = mask_excluded_states(observation, None if env.is_tabular else avoid)
    is_usable &= env.is_representable(observation)
    is_usable &= env.is_representable(outcome)
    if not blocked_moves:
        is_usable &= (observation != outcome).flatten(1).any(1)
    usable_count = int(is_usable.sum())
    if usable_count < count:
        raise ValueError(f"random rollouts gave only {usable_count} of {count} usable transitions")
    if count:
        last_used_index = int(is_usable.nonzero()[count - 1])
        env.learner_steps += last_used_index + 1
    return transitions[is_usable][:count].clone()
