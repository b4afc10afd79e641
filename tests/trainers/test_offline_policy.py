"""``prefworld-reward`` on a file of labelled clips, its policy stage, and logged camera frames."""

import gymnasium
import h5py
import numpy as np
import pytest
import torch
from tensordict import TensorDict
from toys import have_equal_weights, run

from prefworld.modules import Policy, load_policy
from prefworld.teachers.teacher import NoTeacher
from prefworld.trainers.rewards import factories

PAIR_COUNT, LENGTH = 80, 5
QUICK_IQL = (
    "policy=iql iql.steps=150 iql.batch_size=128 iql.n_step=1 iql.temperature=30 iql.lr=0.01"
)


class Force(gymnasium.Env):
    """The reward is the action, scaled to [-1, 1], so random actions return 0."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, is_discrete):
        spaces = gymnasium.spaces
        self.action_space = spaces.Discrete(2) if is_discrete else spaces.Box(-1, 1, (1,))
        self.is_discrete = is_discrete

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.float32([1])
        return self.state, {}

    def step(self, action):
        force = 2 * int(action) - 1 if self.is_discrete else float(action[0])
        return self.state, force, False, False, {}


for name, is_discrete in {"Continuous": False, "Discrete": True}.items():
    gymnasium.register(
        f"{name}Force-v0", Force, max_episode_steps=10, kwargs={"is_discrete": is_discrete}
    )


def write_pairs(path, *, is_discrete=False, preferred_sign=1):
    """Clips of random actions. The label prefers the larger sum of signed actions."""
    rng = np.random.default_rng(0)
    observations = rng.uniform(-1, 1, (2, PAIR_COUNT, LENGTH, 1))
    shape = observations.shape
    actions = rng.integers(2, size=shape[:-1]) if is_discrete else rng.uniform(-1, 1, shape)
    returns = preferred_sign * actions.reshape(2, PAIR_COUNT, -1).sum(2)
    arrays = {"obs_1": observations[0], "obs_2": observations[1]}
    arrays |= {"action_1": actions[0], "action_2": actions[1]}
    np.savez(path, label=(np.sign(returns[1] - returns[0]) + 1) / 2, **arrays)
    return f"data={path}"


@pytest.mark.parametrize(("name", "preferred_sign"), [("Continuous", 1), ("Discrete", -1)])
def test_policy_follows_the_labels_and_not_the_env_reward(tmp_path, name, preferred_sign):
    data = write_pairs(
        tmp_path / "pairs.npz", is_discrete=name == "Discrete", preferred_sign=preferred_sign
    )
    overrides = f"{data} {QUICK_IQL} iql.reward_offset=0 iql.gamma=0.1 task={name}Force-v0"
    metrics = run("reward", tmp_path / "run", overrides)
    assert (metrics["labels"], metrics["held_out_labels"]) == (80, 16)
    assert metrics["final"]["accuracy"] > 0.9
    assert preferred_sign * metrics["policy"]["return"] > 5 and metrics["policy"]["length"] == 10
    action = load_policy(tmp_path / "run")(TensorDict(observation=torch.ones(1)))["action"]
    force = 2 * action - 1 if name == "Discrete" else action
    assert 10 * force.item() == pytest.approx(metrics["policy"]["return"], abs=1e-3)


def test_policy_is_independent_of_the_task_and_of_resuming(tmp_path):
    overrides = f"{write_pairs(tmp_path / 'pairs.npz')} policy=iql iql.steps=3"
    run("reward", tmp_path / "evaluated", f"{overrides} task=ContinuousForce-v0")
    for _ in range(2):
        assert "policy" not in run("reward", tmp_path / "resumed", overrides)
    assert have_equal_weights(tmp_path / "evaluated/policy.pt", tmp_path / "resumed/policy.pt")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("policy=iql task=Pendulum-v1", r"shapes \[\[3\], \[1\]\], but .* are \[\[1\], \[1\]\]"),
        ("task=Pendulum-v1", "requires policy=iql"),
        ("policy=iql iql.expectile=1", r"iql.expectile must be in \(0, 1\)"),
        ("teacher=human", "requires a render function in human.draw"),
    ],
)
def test_invalid_settings_fail_before_training(tmp_path, overrides, message):
    with pytest.raises(SystemExit, match=message):
        run("reward", tmp_path / "run", f"{write_pairs(tmp_path / 'pairs.npz')} {overrides}")
    assert not (tmp_path / "run" / "reward_model.pt").exists()


def test_policy_distribution_matches_its_sampler():
    policy = Policy(3, torch.tensor([-2.0, 10.0]), torch.tensor([2.0, 20.0]))
    observation = torch.randn(8, 3, generator=torch.manual_seed(0))
    action, unit_box_log_density = policy.sample(observation)
    log_density = policy.get_dist(TensorDict(observation=observation)).log_prob(action)
    torch.testing.assert_close(log_density, unit_box_log_density - np.log(2 * 5), atol=0.01, rtol=0)


def test_teacher_gets_logged_frames_without_a_render_function(tmp_path, monkeypatch):
    views = []

    def record_view(run, simulated, make_view):
        views.append(make_view(None))
        return NoTeacher()

    monkeypatch.setattr(factories, "open_teacher", record_view)
    rng = np.random.default_rng(0)
    with h5py.File(tmp_path / "demos.hdf5", "w") as file:
        for index in range(4):
            demo = file.create_group(f"data/demo_{index}")
            demo.update({name: rng.normal(size=(20, 2)) for name in ("actions", "obs/object")})
            demo["obs/agentview_image"] = np.tile(np.uint8([200, 40, 90]), (20, 8, 8, 1))
    (tmp_path / "pairs.csv").write_text("first,second,label\n0,20,1\n45,60,0\n")
    files = f"data={tmp_path}/demos.hdf5 stored_labels={tmp_path}/pairs.csv"
    run("reward", tmp_path / "run", f"{files} relabel=true")
    image = views[0].draw(TensorDict({("privileged", "row"): 45}))
    assert image.getpixel((0, 0)) == (200, 40, 90)
    with h5py.File(tmp_path / "run" / "relabelled.hdf5") as file:
        assert file["data/demo_3/rewards"].shape == (20,)
