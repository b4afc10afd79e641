import pytest
import torch
from tensordict import TensorDict

from prefworld.envs import Game2048Env, MountainCarEnv
from prefworld.teachers import FollowUp, PersonTeacher, TaskPersonTeacher


def keep_observation(observation, action, predicted):
    return observation


def make_queries(start_state, outcomes, follow_up=FollowUp.NONE, action=0, repeats=1):
    next_states = torch.as_tensor(outcomes).unsqueeze(1)
    steps = TensorDict(next={"observation": next_states}, batch_size=[2, 1])
    steps["observation"] = torch.as_tensor(start_state).expand_as(next_states)
    steps["action"] = torch.full((2, 1), action)
    return TensorDict(segments=steps, follow_up=torch.tensor(int(follow_up))).expand(repeats)


ZEROS, ONE_WRONG_CELL, FOUR_WRONG_CELLS = [[0, 0, 0, 0, 0]], [[0, 9, 0, 0, 0]], [[1, 1, 1, 0, 1]]


@pytest.mark.parametrize(
    ("outcomes", "verdict", "best", "cost"),
    [
        ([ZEROS, ONE_WRONG_CELL], [1, -1], [True, False], 1),
        ([ZEROS, ZEROS], [1, 1], [True, True], 1),
        (
            [FOUR_WRONG_CELLS, ONE_WRONG_CELL],
            [-1, -1],
            [False, True],
            2,
        ),  # the distance counts wrong cells
        ([[[1, 0, 0, 0, 0]], ONE_WRONG_CELL], [-1, -1], [True, True], 2),
    ],
)
def test_feasibility_and_closer_labels(outcomes, verdict, best, cost):
    teacher = PersonTeacher(keep_observation, slips=0)
    labelled = teacher(make_queries(ZEROS, outcomes, FollowUp.CLOSER))[0]
    assert labelled["verdict"].tolist() == verdict
    assert labelled["best"].tolist() == best
    assert teacher.asked == cost


def test_each_click_costs_a_label_up_to_max_clicks():
    teacher = PersonTeacher(keep_observation, slips=0)
    complete_verdicts = teacher(
        make_queries(ZEROS, [ONE_WRONG_CELL, FOUR_WRONG_CELLS], FollowUp.WHERE)
    )["cell_verdict"]
    assert complete_verdicts.tolist() == [[[1, -1, 1, 1, 1]]] and teacher.asked == 3
    partial_verdicts = teacher(
        make_queries(ZEROS, [FOUR_WRONG_CELLS, ONE_WRONG_CELL], FollowUp.WHERE)
    )["cell_verdict"].flatten()
    assert (
        partial_verdicts.sum() == -3
        and partial_verdicts.max() == partial_verdicts[3] == 0
        and teacher.asked == 3 + 5
    )


def test_default_label_noise_corrupts_a_tenth_of_keys_and_clicks():
    torch.manual_seed(0)
    labelled = PersonTeacher(keep_observation)(
        make_queries(ZEROS, [ONE_WRONG_CELL, FOUR_WRONG_CELLS], FollowUp.WHERE, repeats=2000)
    )
    verdicts, counts = labelled["verdict"].unique(dim=0, return_counts=True)
    assert verdicts[0].tolist() == [-1, -1]
    assert (counts / 2000).tolist() == pytest.approx([0.9, 1 / 30, 1 / 30, 1 / 30], abs=0.02)
    cells = labelled["cell_verdict"][labelled["follow_ups"] > 0, 0]
    assert (cells[:, 1] < 0).float().mean() == pytest.approx(0.9, abs=0.02)
    assert (cells > 0).any(1).float().mean() == pytest.approx(0.9, abs=0.02)


def test_vector_tolerance_is_five_percent_of_the_image_width():
    env = MountainCarEnv()
    teacher, start = PersonTeacher(env.matching_outcome, env.landmarks, slips=0), [-0.52, 0.0]
    next_state = env.transition(torch.tensor(start), torch.tensor(1))
    for feature, limit in ((0, 0.103), (1, 40 / 2200)):  # 40 of 800 pixels, in the flat valley
        offsets = torch.eye(2)[feature] * limit * torch.tensor([[0.9], [1.1]])
        assert teacher(make_queries(start, next_state + offsets, action=1))["verdict"].tolist() == [
            [1, -1]
        ]


def test_landmarks_match_the_rendered_car():
    env, state = MountainCarEnv(), torch.tensor([0.1, -0.05])
    image, (car, arrow_tip) = env.draw(state), 400 * env.landmarks(state)
    assert image.getpixel((int(car[0]), int(car[1]) - 19)) == (0x24, 0x71, 0xD6)
    assert image.getpixel((int(arrow_tip[0]) + 3, int(arrow_tip[1]))) == (0xD6, 0x45, 0x3D)


def test_2048_accepts_any_spawned_tile_and_marks_an_invalid_tile():
    def make_grid(*cells):
        grid = torch.zeros(4, 4, dtype=torch.long)
        for row, col, tile in cells:
            grid[row, col] = tile
        return grid

    teacher, merged_tile = PersonTeacher(Game2048Env().matching_outcome, slips=0), (0, 0, 2)
    start_state, left_action = make_grid((0, 1, 1), (0, 3, 1)), 3
    outcomes = torch.stack([make_grid(merged_tile, (3, 3, 2)), make_grid(merged_tile)])
    assert teacher(make_queries(start_state, outcomes, action=left_action))["verdict"].tolist() == [
        [1, -1]
    ]
    outcomes[0] = make_grid(merged_tile, (1, 1, 7), (2, 2, 1))
    cell_verdicts = teacher(make_queries(start_state, outcomes, FollowUp.WHERE, left_action))[
        "cell_verdict"
    ][0]
    assert (cell_verdicts < 0).nonzero().tolist() == [[1, 1]]


def test_task_labeller_ties_close_returns_and_has_uniform_label_noise():
    def compute_label_frequencies(first, second):
        rewards = torch.tensor([first, second]).view(1, 2, 1, 1).expand(6000, 2, 1, 1)
        segments = TensorDict({("privileged", "reward"): rewards}, [6000, 2, 1])
        best = TaskPersonTeacher()(TensorDict(segments=segments, batch_size=[6000]))["best"]
        return ((best[:, 0] + 2 * best[:, 1]).bincount() / 6000).tolist()

    assert compute_label_frequencies(10.0, 10.9) == pytest.approx([0, 0.05, 0.05, 0.9], abs=0.015)
    assert compute_label_frequencies(10.0, 11.2) == pytest.approx([0, 0.05, 0.9, 0.05], abs=0.015)
