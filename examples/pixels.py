"""Repair a model that sees only pictures: MiniGrid's DoorKey, at 96×96 pixels.

python examples/pixels.py [seed=1] [teacher=human]

The run learns a dictionary of the patches that repeat in the frames, and a model of their codes.
The teacher sees frames that are decoded from those.
"""

import sys

import gymnasium
import minigrid  # noqa: F401 (it registers its envs)
import numpy as np

from prefworld.trainers import renew_command


def make():
    env = gymnasium.make("MiniGrid-DoorKey-6x6-v0")
    return gymnasium.wrappers.TransformObservation(
        env,
        lambda _: env.unwrapped.get_frame(highlight=False, tile_size=16),
        gymnasium.spaces.Box(0, 255, (96, 96, 3), np.uint8),
    )


if __name__ == "__main__":
    sys.argv[1:1] = ["env=call:pixels.make", "teacher=person", "labels=500"]
    renew_command.main()
