import gymnasium
import numpy as np
import pytest
import torch
from labellers import Labeller, wait_for
from PIL import Image
from tensordict import TensorDict

from prefworld.collectors import PairSelector
from prefworld.data import Replay
from prefworld.envs import GymnasiumBatch, Reenactment
from prefworld.modules import RewardEnsemble
from prefworld.teachers import Clips, ReenactedClips


class HiddenStateEnv(gymnasium.Env):
    """Renders a hidden state as a grey level. Actions and Gaussian noise change that state."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, seeded=True):
        self.seeded = seeded

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.step_count = 128, 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        rng = self.np_random if self.seeded else np.random.default_rng()
        self.level += int(5 * action[0] + rng.normal(0, 3))
        self.step_count += 1
        return np.float32([rng.uniform()]), self.level, False, self.step_count == 12, {}

    def render(self):
        return np.full((8, 8, 3), self.level, np.uint8)


def collect_queries(make_env, count):
    env, replay = GymnasiumBatch(make_env, num_envs=2, report_seeds=True), Replay(1000)
    for step in env.rollout(40, break_when_any_done=False).unbind(1):
        transition = step.select("observation", "action", ("next", "observation"), "privileged")
        replay.add(
            transition.set(("privileged", "reward"), step["next", "reward"]), step["next", "done"]
        )
    return PairSelector(RewardEnsemble(1, 1), replay, length=4, histories=True)(count)


def test_reenacted_clips_match_the_episode_after_reopening(open_teacher):
    queries = collect_queries(HiddenStateEnv, 6)
    first = open_teacher()
    first.ask(queries)
    first.close()
    labeller = Labeller(open_teacher(view=ReenactedClips(Reenactment(HiddenStateEnv))).address)
    for query in queries:
        query_id = labeller.next_pair()
        rendered = [
            np.asarray(labeller.picture(query_id, side))[::8, 0, 0] for side in ("left", "right")
        ]
        expected_levels = query["segments", "privileged", "reward"].squeeze(-1).tolist()
        assert sorted(side.tolist() for side in rendered) == sorted(expected_levels)
        labeller.answer(query_id, "left")


def test_nondeterministic_or_unrenderable_env_is_rejected(open_teacher):
    teacher = open_teacher(view=ReenactedClips(Reenactment(lambda: HiddenStateEnv(seeded=False))))
    teacher.ask(collect_queries(lambda: HiddenStateEnv(seeded=False), 1))
    assert (
        "did not reproduce the episode"
        in wait_for(lambda: teacher.query_queue.render_worker.failures)[0]
    )
    with pytest.raises(ValueError, match=r"human\.draw"):
        Reenactment("toys:Reach-v0")


def test_terminal_clip_gets_a_caption():
    def count_colours(frame):
        return len(frame.getcolors(9999))

    terminated = torch.tensor([[False, True], [False, False]]).unsqueeze(-1)
    segments = TensorDict({("next", "terminated"): terminated}, [2, 2])
    first, second = Clips(lambda _: Image.new("RGB", (200, 50), "blue"))(segments).sides
    assert count_colours(first[-1]) > 1
    assert count_colours(first[1]) == count_colours(second[-1]) == 1
