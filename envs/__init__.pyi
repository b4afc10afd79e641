from .classic_control import AcrobotEnv, MountainCarEnv
from .datasets import offline_transitions, start_states, validation_transitions
from .grids.game_2048 import Game2048Env
from .grids.maze import MazeEnv
from .grids.sliding import SlidingEnv
from .grids.sokoban import SokobanEnv
from .grids.sokoban_generator import generate_levels
from .grids.sokoban_levels import read_levels
from .gymnasium.batch import GymnasiumBatch
from .gymnasium.reenactment import Reenactment
from .gymnasium.world import GymnasiumWorld
from .learned import LearnedReward, WorldModelEnv
from .markov import LevelEnv, MarkovEnv
from .meta_world.catalog import LABEL_BUDGETS, META_WORLD_TASKS
from .meta_world.task import MetaWorldTask
from .names import NAMED_ENVS
from .point_maze import PointMazeEnv
from .recorded import RecordedWorld
from .tasks import make_task

__all__ = [
    "LABEL_BUDGETS",
    "META_WORLD_TASKS",
    "NAMED_ENVS",
    "AcrobotEnv",
    "Game2048Env",
    "GymnasiumBatch",
    "GymnasiumWorld",
    "LearnedReward",
    "LevelEnv",
    "MarkovEnv",
    "MazeEnv",
    "MetaWorldTask",
    "MountainCarEnv",
    "PointMazeEnv",
    "RecordedWorld",
    "Reenactment",
    "SlidingEnv",
    "SokobanEnv",
    "WorldModelEnv",
    "generate_levels",
    "make_task",
    "offline_transitions",
    "read_levels",
    "start_states",
    "validation_transitions",
]
