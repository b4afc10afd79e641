"""Offline datasets with a coverage gap, for the experiments with a simulated labeller."""

from pathlib import Path

import numpy as np

from prefworld.envs import Game2048Env, MountainCarEnv, start_states

OUTPUT_DIRECTORY = Path("runs/offline")


def sample_transitions(env, count):
    observations = start_states(env, count)["observation"]
    actions = env.random_actions(len(observations))
    return {
        "observations": observations,
        "actions": actions,
        "next_observations": env.transition(observations, actions),
    }


def make_2048_dataset(seed):
    """2048 transitions, and the mask of those that start with no tile of 32 or more."""
    transitions = sample_transitions(Game2048Env(seed=seed), 20_000)
    return transitions, transitions["observations"].flatten(1).amax(1) < 5


def make_mountain_car_dataset(seed):
    """MountainCar transitions, and the mask of those that do not reach the left wall."""
    transitions = sample_transitions(MountainCarEnv(seed=seed), 2000)
    return transitions, transitions["next_observations"][:, 0] > -1.2


DATASETS = {"short_games": make_2048_dataset, "clear_of_the_wall": make_mountain_car_dataset}


def write_datasets(overrides, seed):
    """Write the file for ``seed`` of each of ``DATASETS`` that ``overrides`` names."""
    for name, make_dataset in DATASETS.items():
        path = OUTPUT_DIRECTORY / f"{name}-{seed}.npz"
        if name in overrides and not path.exists():
            OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
            transitions, mask = make_dataset(1000 + seed)  # differs from the held-out states' seed
            np.savez(path, **{key: values[mask].numpy() for key, values in transitions.items()})
