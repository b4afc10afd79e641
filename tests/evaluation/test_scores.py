import pytest
import torch
from toys import Reach

from prefworld.envs import Game2048Env, GymnasiumBatch
from prefworld.evaluation import episode_scores, play


def move_towards_goal(state):
    position, goal = state["observation"].chunk(2, -1)
    return state.set("action", 15 + (25 * (goal - position)).clamp(-5, 5))


def test_each_episode_ends_at_its_first_done_flag():
    episodes = play(GymnasiumBatch("toys:ReachAndStop-v0", num_envs=4), move_towards_goal, 6)
    assert len(episodes) == 6 and len(set(map(len, episodes))) > 1
    distances = []
    for episode in episodes:
        assert episode["done"].flatten().tolist() == [False] * (len(episode) - 1) + [True]
        position, goal = episode["observation"].chunk(2, -1)
        distances.append((position - goal).norm(dim=1).sum())
    expected = {"success": 1, "success_at_end": 1, "return": -sum(distances).item() / 6}
    assert episode_scores(episodes) == pytest.approx(expected, rel=1e-4)


def test_episode_exceeding_max_steps_raises():
    with pytest.raises(ValueError, match="add a time limit"):
        play(GymnasiumBatch(Reach), move_towards_goal, 1, max_steps=5)


@pytest.mark.parametrize(
    ("top_row", "is_correct"),
    [
        ([2, 0, 0, 0], True),
        ([2, 1, 0, 0], True),
        ([2, 1, 0, 2], False),
        ([2, 3, 0, 0], False),
        ([1, 0, 0, 0], False),
        ([2, 0, 1, 1], False),
    ],
)
def test_2048_scoring_accepts_one_spawned_tile_and_rejects_wrong_slides(top_row, is_correct):
    start, predicted = torch.zeros(2, 4, 4, dtype=torch.long)
    start[0], predicted[0] = torch.tensor([0, 0, 1, 1]), torch.tensor(top_row)
    assert (
        Game2048Env().get_scored_outcome(start, torch.tensor(3), predicted).equal(predicted)
        == is_correct
    )
