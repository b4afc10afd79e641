"""What the labelling page says about Gymnasium's own envs."""

import re
from typing import NamedTuple


class EnvDescription(NamedTuple):
    """Text for a labeller. It never reaches a model.

    Attributes:
        rules: what the picture shows and what an action does, for feasibility labels.
        goal: the task, for preference labels.
        action_names: the name of each discrete action.
        speeds: the index and name of each feature that a still picture does not show.
    """

    rules: str = ""
    goal: str = ""
    action_names: tuple[str, ...] = ()
    speeds: tuple[tuple[int, str], ...] = ()


_JOINTS = (
    "The action is the force on each of its joints. The picture leaves out how far it travels."
)
_ARM = "A robot arm. The action is the force on each of its joints."
_CART = "A cart balances a pole. The action is the push on the cart."
_VALLEY = "A car with a weak engine rolls in a valley, and the wall on the left stops it dead."
_FLAG = "Reach the flag on the right, as soon as possible."
_CLIFF = "A step into the cliff leads back to the start, and the edges stop the player."
_CLIFF_WALKING = EnvDescription(
    f"The player moves one square. {_CLIFF}",
    "Reach the bottom right corner in few steps, and keep off the cliff.",
    ("up", "right", "down", "left"),
)
_FROZEN_LAKE = EnvDescription(
    "The player moves one square on slippery ice: the chosen way or to either side of it, but "
    "never backwards. The edges stop the player, who stays in a hole or at the goal for good.",
    "Reach the bottom right corner without falling into a hole.",
    ("left", "down", "right", "up"),
)
_DESCRIPTIONS = {
    "Acrobot": EnvDescription(
        "Two links hang from a pivot, and a weak motor turns the joint between them.",
        "Swing the free end above the line, as soon as possible.",
        ("turn clockwise", "rest", "turn anticlockwise"),
        ((4, "upper link’s speed"), (5, "lower link’s speed")),
    ),
    "Ant": EnvDescription(f"A robot on four legs. {_JOINTS}", "Run to the right, upright."),
    "Blackjack": EnvDescription(
        "The numbers are the player’s sum, the dealer’s open card, and 1 if an ace counts as 11.",
        "Get nearer to 21 than the dealer, without going over.",
        ("stick", "hit"),
    ),
    "CartPole": EnvDescription(
        _CART,
        "Keep the pole upright and the cart in view, for as long as possible.",
        ("push left", "push right"),
        ((1, "cart’s speed"), (3, "pole’s speed")),
    ),
    "CliffWalking": _CLIFF_WALKING,
    "CliffWalkingSlippery": _CLIFF_WALKING._replace(
        rules=f"The player moves one square: the chosen way or to either side of it. {_CLIFF}"
    ),
    "FrozenLake": _FROZEN_LAKE,
    "FrozenLake8x8": _FROZEN_LAKE,
    "HalfCheetah": EnvDescription(f"A robot on two legs. {_JOINTS}", "Run to the right, fast."),
    "Hopper": EnvDescription(f"A robot on one leg. {_JOINTS}", "Hop to the right without falling."),
    "Humanoid": EnvDescription(f"A human figure. {_JOINTS}", "Walk forwards without falling."),
    "HumanoidStandup": EnvDescription(f"A human figure. {_JOINTS}", "Get up, as high as possible."),
    "InvertedDoublePendulum": EnvDescription(_CART, "Keep both halves of the pole upright."),
    "InvertedPendulum": EnvDescription(_CART, "Keep the pole upright."),
    "LunarLander": EnvDescription(
        goal="Land gently between the flags.",
        action_names=("rest", "left engine", "main engine", "right engine"),
    ),
    "MountainCar": EnvDescription(
        _VALLEY, _FLAG, ("push left", "coast", "push right"), ((1, "speed"),)
    ),
    "MountainCarContinuous": EnvDescription(
        f"{_VALLEY} The action is the push, from −1 (left) to 1 (right).",
        "Reach the flag on the right, with little pushing.",
        speeds=((1, "speed"),),
    ),
    "Pendulum": EnvDescription(
        "A rod swings about a pivot, under gravity. The action is the push of a weak motor, from "
        "−2 (clockwise) to 2 (anticlockwise).",
        "Swing the rod up, and hold it upright and still.",
        speeds=((2, "speed: clockwise … anticlockwise"),),
    ),
    "Pusher": EnvDescription(_ARM, "Push the white cylinder onto the red disc."),
    "Reacher": EnvDescription(_ARM, "Bring the arm’s tip to the red ball, and hold it there."),
    "Swimmer": EnvDescription(f"A snake in a thick liquid. {_JOINTS}", "Swim to the right, fast."),
    "Taxi": EnvDescription(
        "The taxi moves one square, unless a wall is in the way. It picks up a passenger on its "
        "own square, and sets one down only on a coloured square.",
        "Pick up the passenger and drop them at the hotel, in few steps.",
        ("down", "up", "right", "left", "pick up", "drop off"),
    ),
    "Walker2d": EnvDescription(
        f"A robot on two legs. {_JOINTS}", "Walk to the right without falling."
    ),
}


def get_env_description(task: object) -> EnvDescription:
    """Return the description of the Gymnasium id ``task``, or an empty one for any other env."""
    match = re.fullmatch(r"(\w+)(-v\d+)?", task) if isinstance(task, str) else None
    return _DESCRIPTIONS.get(match[1] if match else "", EnvDescription())
