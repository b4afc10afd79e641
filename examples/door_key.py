"""Repair a model of a Gymnasium env whose observation is a dict: MiniGrid's DoorKey.

python examples/door_key.py [seed=1] [teacher=human]

From a directory that holds this file, prefworld-renew env=call:door_key.make does the same.
"""

import sys

import gymnasium
import minigrid
import numpy as np
from gymnasium.spaces import Dict, Discrete
from minigrid.core.grid import Grid
from minigrid.core.world_object import WorldObj

from prefworld.trainers import renew_command


def make():
    """The whole grid, with three codes a cell; the way that the agent faces; what it carries."""
    env = minigrid.wrappers.FullyObsWrapper(gymnasium.make("MiniGrid-DoorKey-6x6-v0"))
    base_env = env.unwrapped

    def observe(raw):  # with the grid as rows and columns, oriented as its picture is
        return raw | {"image": raw["image"].swapaxes(0, 1), "key": int(bool(base_env.carrying))}

    space = Dict(env.observation_space.spaces | {"key": Discrete(2)})
    return gymnasium.wrappers.TransformObservation(env, observe, space)


def draw(observation):
    """An imagined observation, which may be invalid. The page renders the other entries."""
    rows = [[render_tile(*map(int, codes)) for codes in row] for row in observation["image"]]
    return np.vstack([np.hstack(row) for row in rows]).astype(np.uint8)


def render_tile(kind, colour, state):
    if kind == minigrid.core.constants.OBJECT_TO_IDX["agent"]:
        return Grid.render_tile(None, agent_dir=state, tile_size=64)
    return Grid.render_tile(WorldObj.decode(kind, colour, state), tile_size=64)


if __name__ == "__main__":
    settings = "teacher=person labels=600 pretrain.transitions=200 human.draw=door_key.draw"
    sys.argv[1:1] = ["env=call:door_key.make", *settings.split()]
    renew_command.main()
