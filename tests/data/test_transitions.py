import gymnasium
import numpy as np
import pytest
import torch
from toys import Reach

from prefworld.data import Trajectories, load_transitions
from prefworld.envs import GymnasiumBatch, MountainCarEnv

# Two episodes of three steps. Each observation is a unique integer, repeated in two features.
STATES = np.array([[1, 2, 3, 4], [11, 12, 13, 14]], float)[..., None].repeat(2, -1)
ACTIONS = np.array([[0, 1, 2], [2, 1, 0]])
DONES = np.array([[0, 0, 1], [0, 0, 1]], bool)
OBSERVATIONS = STATES[:, :-1]
NEXT_OBSERVATIONS = STATES[:, 1:]
ALL_TRANSITIONS = [(1, 0, 2), (2, 1, 3), (3, 2, 4), (11, 2, 12), (12, 1, 13), (13, 0, 14)]
NONFINAL_TRANSITIONS = ALL_TRANSITIONS[:2] + ALL_TRANSITIONS[3:5]


def flatten_episodes(values):
    return values.reshape(-1, *values.shape[2:])


def pad_episodes(values):
    return np.concatenate([values, np.zeros_like(values[:, :2])], 1)


FLAT_LOG = {"observations": flatten_episodes(OBSERVATIONS), "actions": flatten_episodes(ACTIONS)}
COMPLETE_LOG = FLAT_LOG | {"next_observations": flatten_episodes(NEXT_OBSERVATIONS)}
LAYOUTS = {
    "truncations": (
        FLAT_LOG | {"terminations": np.zeros(6), "truncations": flatten_episodes(DONES)},
        NONFINAL_TRANSITIONS,
    ),
    "terminations": (
        FLAT_LOG | {"Terminations": flatten_episodes(DONES)[:, None], "timeouts": np.zeros(6)},
        NONFINAL_TRANSITIONS,
    ),
    "next_obs": (
        FLAT_LOG | {"next_obs": flatten_episodes(NEXT_OBSERVATIONS), "dones": np.zeros(6)},
        ALL_TRANSITIONS,
    ),
    "column actions": (
        COMPLETE_LOG | {"actions": flatten_episodes(ACTIONS)[:, None]},
        ALL_TRANSITIONS,
    ),
    "float actions": (
        COMPLETE_LOG | {"actions": flatten_episodes(ACTIONS)[:, None].astype(float)},
        ALL_TRANSITIONS,
    ),
    "unused objects": (COMPLETE_LOG | {"infos": np.array([{}] * 6)}, ALL_TRANSITIONS),
    "episodes": (
        {"obs": OBSERVATIONS, "actions": ACTIONS, "next_obs": NEXT_OBSERVATIONS},
        ALL_TRANSITIONS,
    ),
    "episodes with end flags": (
        {"obs": OBSERVATIONS, "actions": ACTIONS, "dones": DONES},
        NONFINAL_TRANSITIONS,
    ),
    "episodes without end flags": (
        {"obs": OBSERVATIONS, "actions": ACTIONS[..., None]},
        NONFINAL_TRANSITIONS,
    ),
    "episodes with final observations": ({"obs": STATES, "actions": ACTIONS}, ALL_TRANSITIONS),
    "padded": (
        {
            "obs": pad_episodes(STATES),
            "actions": pad_episodes(ACTIONS),
            "dones": pad_episodes(DONES),
        },
        ALL_TRANSITIONS,
    ),
    "one episode with its final observation": (
        {"obs": STATES[0], "actions": ACTIONS[0]},
        ALL_TRANSITIONS[:3],
    ),
    "final observation per episode": (
        {
            "obs": flatten_episodes(STATES),
            "actions": flatten_episodes(ACTIONS),
            "dones": flatten_episodes(DONES),
        },
        ALL_TRANSITIONS,
    ),
    "one trailing observation": (
        FLAT_LOG
        | {
            "observations": [*flatten_episodes(OBSERVATIONS), [21, 21]],
            "dones": flatten_episodes(DONES),
        },
        NONFINAL_TRANSITIONS,
    ),
    "reset as next observation": (
        FLAT_LOG
        | {
            "next_obs": [*flatten_episodes(OBSERVATIONS)[1:], [14, 14]],
            "dones": flatten_episodes(DONES),
        },
        ALL_TRANSITIONS[:2] + ALL_TRANSITIONS[3:],
    ),
}


@pytest.mark.parametrize("env", [None, MountainCarEnv()], ids=["without env", "with env"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_loads_the_true_transitions(tmp_path, layout, env):
    arrays, expected = LAYOUTS[layout]
    np.savez(tmp_path / "log.npz", **arrays)
    steps = load_transitions(tmp_path / "log.npz", env)
    columns = steps["observation"][:, 0], steps["action"], steps["next", "observation"][:, 0]
    assert list(zip(*(column.tolist() for column in columns), strict=True)) == expected
    assert (steps["action"].dtype, steps["observation"].dtype) == (torch.int64, torch.float32)


def test_integer_valued_actions_stay_continuous_for_a_continuous_spec(tmp_path):
    np.savez(tmp_path / "log.npz", obs=np.zeros((4, 3)), actions=[0.0, 1, 2])
    steps = load_transitions(tmp_path / "log.npz", GymnasiumBatch("Pendulum-v1"))
    assert steps["action"].tolist() == [[0], [1], [2]] and steps["action"].is_floating_point()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (FLAT_LOG, "needs observations, actions, and next_observations or terminals"),
        (FLAT_LOG | {"next_observations": np.zeros((2, 2))}, "differ in length"),
        (FLAT_LOG | {"dones": np.zeros(5)}, "differ in length"),
        (FLAT_LOG | {"next_observations": np.full((6, 2), np.nan)}, "NaN"),
        (FLAT_LOG | {"next_observations": np.array([{}] * 6)}, "Object arrays cannot be loaded"),
        ({name: values[:0] for name, values in COMPLETE_LOG.items()}, "holds no transition"),
        (FLAT_LOG | {"dones": np.ones(6)}, "holds no transition"),
        (COMPLETE_LOG | {"actions": np.full(6, 0.5)}, "is discrete"),
        (COMPLETE_LOG | {"actions": np.zeros((6, 3))}, r"has shape \[3\], and the env's \[\]"),
    ],
)
def test_invalid_npz_file_raises_a_specific_error(tmp_path, arrays, message):
    np.savez(tmp_path / "log.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        load_transitions(tmp_path / "log.npz", MountainCarEnv())


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("space_type", [gymnasium.spaces.Dict, gymnasium.spaces.Tuple])
def test_minari_observations_match_gymnasium_flatten(tmp_path, monkeypatch, space_type):
    import minari
    from minari.data_collector import EpisodeBuffer

    def nest_components(arm, gear):
        return {"gear": gear, "arm": arm} if space_type is gymnasium.spaces.Dict else (gear, arm)

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    arms, gears = np.arange(16, dtype=np.float32).reshape(4, 4) / 16, np.array([0, 2, 1, 0])
    space = space_type(nest_components(Reach.observation_space, gymnasium.spaces.Discrete(3)))
    episode = EpisodeBuffer(
        observations=nest_components(arms, gears),
        actions=np.full((3, 2), 15, np.float32),
        rewards=[0.0] * 3,
        terminations=[False] * 3,
        truncations=[False, False, True],
    )
    spaces = {"observation_space": space, "action_space": Reach.action_space}
    minari.create_dataset_from_buffers("toy/reach-v0", [episode] * 2, **spaces)
    steps = load_transitions("minari:toy/reach-v0")
    states = [
        gymnasium.spaces.flatten(space, nest_components(*x)) for x in zip(arms, gears, strict=True)
    ]
    assert np.array_equal(steps["observation"], states[:-1] * 2)
    assert np.array_equal(steps["next", "observation"], states[1:] * 2)

    data = Trajectories("minari:toy/reach-v0")
    assert data.steps["observation"].equal(steps["observation"])
    data.write(tmp_path / "written.npz", torch.arange(6.0))
    written = np.load(tmp_path / "written.npz")
    assert written["rewards"].tolist() == list(range(6))
    assert written["timeouts"].tolist() == data.done.tolist() == [False, False, True] * 2
