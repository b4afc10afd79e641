"""The constructor arguments of the simulated teacher that ``teacher=<name>`` selects."""

from typing import Any

B_PREF: dict[str, dict[str, Any]] = {
    "oracle": {},
    "stochastic": {"beta": 1.0},
    "mistake": {"mistakes": 0.1},
    "skip": {"skip": 0.1},
    "equal": {"equal": 0.1},
    "myopic": {"myopia": 0.9},
}
REALISM_TEACHERS: dict[str, dict[str, Any]] = {
    "oracle": {},
    "mistake": {"mistakes": 0.1},
    "noisy": {"mistakes": 0.1, "strict": True},
    "revealing": {"reveal": True},
}
