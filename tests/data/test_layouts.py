"""Logs in other libraries' layouts load as their true transitions, or raise an error."""

import gymnasium
import numpy as np
import pytest
import torch
from tensordict import TensorDict

from prefworld.data import Trajectories, load_transitions
from prefworld.envs import RecordedWorld

LENGTHS = [4, 7, 5]


@pytest.fixture
def load_log(tmp_path):
    def load_arrays(arrays, env=None, **reader):
        np.savez(tmp_path / "log.npz", **arrays)
        return load_transitions(tmp_path / "log.npz", env, **reader)

    return load_arrays


def make_states(lengths, extra_count=0):
    """Observations are (100 × episode, step), so a true transition adds (0, 1)."""
    rows = [
        (100 * episode, step)
        for episode, length in enumerate(lengths)
        for step in range(length + extra_count)
    ]
    return np.array(rows, np.float32)


def make_actions(states):
    """Derive each action from its observation, so that misalignment is detectable."""
    return states + 0.5


def pad_episodes(values, lengths):
    episodes = np.split(values, np.cumsum(lengths)[:-1])
    return np.stack([np.pad(x, ((0, max(lengths) - len(x)), (0, 0))) for x in episodes])


def assert_true_transitions(transitions, expected_count):
    differences = transitions["next", "observation"] - transitions["observation"]
    assert differences.tolist() == [[0, 1]] * expected_count
    assert transitions["action"].equal(transitions["observation"] + 0.5)


STATES = make_states(LENGTHS)
STATES_WITH_FINAL = make_states(LENGTHS, extra_count=1)
FLAT_LOG = {"obs": STATES, "actions": make_actions(STATES)}
END_OFFSETS = np.cumsum(LENGTHS)
IS_FIRST = STATES_WITH_FINAL[:, 1] == 0
IS_FINAL = np.roll(IS_FIRST, -1)
LOG_WITH_FINAL_ROWS = {
    "obs": STATES_WITH_FINAL,
    "actions": make_actions(STATES_WITH_FINAL) * ~IS_FINAL[:, None],
}
LAYOUTS = {
    "episode_starts": (FLAT_LOG | {"episode_starts": STATES[:, 1] == 0}, 13),
    "lengths": (FLAT_LOG | {"lengths": LENGTHS}, 13),
    "lengths, final observations": (FLAT_LOG | {"obs": STATES_WITH_FINAL, "lengths": LENGTHS}, 16),
    "padded lengths": (
        {k: pad_episodes(x, LENGTHS) for k, x in FLAT_LOG.items()} | {"lengths": LENGTHS},
        13,
    ),
    "episode_ends": (FLAT_LOG | {"episode_ends": END_OFFSETS}, 13),
    "RLDS": (
        LOG_WITH_FINAL_ROWS | {"is_first": IS_FIRST, "is_last": IS_FINAL, "is_terminal": IS_FINAL},
        16,
    ),
    "OGBench": (
        LOG_WITH_FINAL_ROWS | {"valids": ~IS_FINAL, "terminals": IS_FINAL | np.roll(IS_FINAL, -1)},
        16,
    ),
    "imitation": (
        {
            "obs": STATES_WITH_FINAL,
            "acts": FLAT_LOG["actions"],
            "indices": END_OFFSETS[:-1],
            "terminal": [1, 0, 1],
        },
        16,
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_episode_markers_delimit_transitions_and_episodes(load_log, tmp_path, name):
    arrays, expected_count = LAYOUTS[name]
    assert_true_transitions(load_log(arrays), expected_count)
    data = Trajectories(tmp_path / "log.npz")
    within_episode = data.steps["observation"].diff(dim=0)[~data.done[:-1]]
    assert len(within_episode) >= 13 and (within_episode == torch.tensor([0, 1])).all()


@pytest.mark.parametrize("seed", range(12))
def test_time_major_buffer_equals_its_episode_major_copy(load_log, tmp_path, seed):
    rng = np.random.default_rng(seed)
    env_count, length = rng.integers(2, 6), rng.integers(20, 40)
    random_walks = rng.normal(size=(env_count, length + 1, 3)).cumsum(1)
    states = random_walks + 20 * rng.normal(size=(env_count, 1, 3))
    arrays = {"obs": states[:, :-1], "actions": rng.normal(size=(env_count, length, 2))}
    expected_count = env_count * length
    if seed % 3 == 0:
        arrays["next_obs"] = states[:, 1:]
    elif seed % 3 == 1:
        arrays["obs"] = states
    else:
        arrays["dones"] = np.zeros((env_count, length))
        expected_count -= env_count  # the final observations are missing
    expected = load_log(arrays)
    assert len(expected) == expected_count
    assert (load_log({name: x.swapaxes(0, 1) for name, x in arrays.items()}) == expected).all()

    data = Trajectories(tmp_path / "log.npz")
    data.write(tmp_path / "relabelled.npz", data.steps["action"][:, 0])
    written = np.load(tmp_path / "relabelled.npz")
    np.testing.assert_allclose(written["rewards"], written["actions"][..., 0], rtol=1e-6)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("has_explicit_next", [True, False])
def test_gymnasium_autoreset_rows_are_dropped(load_log, mode, has_explicit_next):
    envs = gymnasium.make_vec("CartPole-v1", 3, "sync", {"autoreset_mode": mode})
    envs.action_space.seed(0)
    observation, rows = envs.reset(seed=0)[0], []
    for _ in range(150):
        action = envs.action_space.sample()
        next_observation, _, terminated, truncated, _ = envs.step(action)
        rows.append((observation, action, terminated, truncated, next_observation))
        observation = next_observation
    names = ["obs", "actions", "terminations", "truncations"]
    if has_explicit_next:
        names.append("next_obs")
    arrays = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=False))
    transitions = load_log(arrays)
    before, after = transitions["observation"], transitions["next", "observation"]
    torch.testing.assert_close(after[:, ::2], before[:, ::2] + 0.02 * before[:, 1::2])  # Euler
    assert 450 - 6 <= len(transitions) + arrays["terminations"].sum() <= 450 + 3


@pytest.mark.parametrize("has_explicit_next", [True, False])
def test_goal_flags_do_not_split_a_continuing_episode(load_log, tmp_path, has_explicit_next):
    states = make_states([30, 30])
    arrays = {"obs": states, "actions": make_actions(states), "timeouts": states[:, 1] == 29}
    arrays["terminals"] = (states[:, 1] > 10) & (states[:, 1] < 20)
    if has_explicit_next:
        arrays["next_obs"] = states + np.float32([0, 1])
    assert_true_transitions(load_log(arrays), 60 if has_explicit_next else 58)
    assert Trajectories(tmp_path / "log.npz").done.nonzero().flatten().tolist() == [29, 59]


def test_collector_padding_is_dropped():
    states = torch.from_numpy(pad_episodes(STATES, LENGTHS))
    entries = {"observation": states, "action": states + 0.5}
    entries["next", "observation"] = states + torch.tensor([0, 1])
    entries["collector", "mask"] = torch.arange(7) < torch.tensor(LENGTHS).unsqueeze(1)
    assert_true_transitions(load_transitions(TensorDict(entries, [3, 7])), 16)


def test_square_grids_with_one_hot_actions_are_not_episodes(load_log):
    grids, actions = torch.randint(3, (2, 50, 4, 4)), torch.randint(4, (50,))
    transitions = load_log(
        {"obs": grids[0], "actions": torch.eye(4)[actions], "next_obs": grids[1]}
    )
    assert transitions["observation"].equal(grids[0]) and transitions["action"].equal(actions)


RNG = np.random.default_rng(0)
RAMP = np.arange(41.0)[:, None]
AMBIGUOUS_LOGS = {
    "layout=time_major": (
        {"obs": RNG.normal(size=(9, 8, 2)), "actions": RNG.normal(size=(9, 8, 2))},
        64,
    ),
    "autoreset=next_step": (
        {"obs": RAMP[:-1], "actions": RAMP[1:] / 7, "next_obs": RAMP[1:], "dones": RAMP[1:] == 9},
        39,
    ),
    "actions=continuous": ({"obs": RAMP, "actions": 10 * RAMP[1:]}, 40),
    "action_timing=previous": (
        {
            "obs": STATES_WITH_FINAL,
            "actions": (STATES_WITH_FINAL - 0.5) * ~IS_FIRST[:, None],
            "is_first": IS_FIRST,
        },
        16,
    ),
}


@pytest.mark.parametrize("override", AMBIGUOUS_LOGS)
def test_ambiguous_log_error_names_the_setting_that_resolves_it(load_log, override):
    arrays, expected_count = AMBIGUOUS_LOGS[override]
    name, value = override.split("=")
    with pytest.raises(ValueError, match=f"reader.{name}"):
        load_log(arrays)
    assert len(load_log(arrays, **{name: value})) == expected_count


def test_previous_actions_are_shifted_to_their_transitions(load_log):
    actions = (STATES_WITH_FINAL + np.float32([0.5, -0.5])) * ~IS_FIRST[:, None]
    arrays = {"obs": STATES_WITH_FINAL, "actions": actions, "is_first": IS_FIRST}
    assert_true_transitions(load_log(arrays, action_timing="previous"), 16)


def test_many_integer_valued_floats_are_continuous_actions(load_log):
    transitions = load_log({"obs": RNG.normal(size=(3001, 2)), "actions": np.arange(3000.0)})
    assert transitions["action"].is_floating_point()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (FLAT_LOG | {"lengths": [4, 7]}, "do not partition its 16 steps"),
        (FLAT_LOG | {"lengths": LENGTHS, "observations": -STATES}, "two different arrays"),
        (FLAT_LOG | {"lengths": LENGTHS, "obs": 1e300 * STATES.astype(float)}, "beyond the range"),
        (
            FLAT_LOG | {"lengths": LENGTHS, "obs": 1e12 + STATES.astype(float)},
            "subtract that offset",
        ),
    ],
)
def test_inconsistent_log_raises_a_specific_error(load_log, arrays, message):
    with pytest.raises(ValueError, match=message):
        load_log(arrays)


def test_corrupt_archive_error_names_the_file(tmp_path):
    path = tmp_path / "log.npz"
    np.savez_compressed(path, obs=RNG.integers(9, size=(999, 4)), acts=RAMP)
    original_bytes = path.read_bytes()
    for offset in range(64, 400, 24):
        path.write_bytes(original_bytes[:offset] + b"\xff" * 16 + original_bytes[offset + 16 :])
        with pytest.raises(ValueError, match=r"cannot read .*log\.npz as an \.npz"):
            load_transitions(path)


def test_data_outside_env_bounds_are_rejected(load_log):
    with pytest.raises(ValueError, match=r"feature 0 of the data reaches 100, outside env\.low"):
        RecordedWorld(load_log(FLAT_LOG | {"lengths": LENGTHS}), low=[0, 0], high=[50, 10])


@pytest.mark.parametrize("header", ["", "first second label", "first,second,label"])
def test_default_savetxt_output_is_a_table_of_pairs(load_log, tmp_path, header):
    load_log(FLAT_LOG | {"lengths": LENGTHS})
    options = {"header": header, "delimiter": "," if "," in header else " "}
    np.savetxt(tmp_path / "pairs.txt", [[1, 5, -1], [12, 4, 1]], **options)
    pairs = Trajectories(tmp_path / "log.npz").labelled_pairs(tmp_path / "pairs.txt", 2)
    assert pairs["label"].tolist() == [0.5, 1]
    assert pairs["segments", "observation"][:, :, 0].tolist() == [
        [[0, 1], [100, 1]],
        [[200, 1], [100, 0]],
    ]


def test_bounds_extend_to_data_that_slightly_exceed_them():
    states = torch.tensor([[0.0], [1.04], [0.5]])
    steps = {"observation": states[:2], "action": torch.zeros(2).long()}
    transitions = TensorDict(steps | {("next", "observation"): states[1:]}, [2])
    spec = RecordedWorld(transitions, low=[0], high=[1]).observation_spec["observation"]
    assert (spec.low.item(), spec.high.item()) == pytest.approx((0, 1.04))
