"""The Hydra configuration of each ``env=<name>`` on the command line."""

from typing import Any

NAMED_ENVS: dict[str, dict[str, Any]] = {
    "sokoban": {"_target_": "prefworld.envs.SokobanEnv", "levels": None},
    **{f"maze{n}": {"_target_": "prefworld.envs.MazeEnv", "size": n} for n in range(4, 33)},
    **{f"sliding{n}": {"_target_": "prefworld.envs.SlidingEnv", "size": n} for n in range(3, 9)},
    "2048": {"_target_": "prefworld.envs.Game2048Env"},
    "mountaincar": {"_target_": "prefworld.envs.MountainCarEnv"},
    "acrobot": {"_target_": "prefworld.envs.AcrobotEnv"},
    "pointmaze": {"_target_": "prefworld.envs.PointMazeEnv", "maze": "UMaze"},
    "gymnasium": {"_target_": "prefworld.envs.GymnasiumWorld", "task": "", "survey": 20_000},
    "none": {
        "_target_": "prefworld.envs.RecordedWorld",
        "stochastic": False,
        "tiles": None,
        "action_names": None,
        "low": None,
        "high": None,
    },
}
