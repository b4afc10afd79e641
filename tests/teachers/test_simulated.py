import math

import pytest
import torch
from tensordict import TensorDict

from prefworld.teachers import B_PREF, RealismTeacher, ReturnTeacher


def make_realism_query(*candidates):
    """Build one query that starts from state 0, with action 1 at every step."""
    outcomes = torch.tensor([candidates]).unsqueeze(-1)
    starts = torch.cat([torch.zeros_like(outcomes[:, :, :1]), outcomes[:, :, :-1]], 2)
    segments = TensorDict(
        observation=starts, action=torch.ones_like(starts), batch_size=outcomes.shape[:3]
    )
    return TensorDict(segments=segments.set(("next", "observation"), outcomes), batch_size=[1])


def make_realism_teacher(**options):
    return RealismTeacher(lambda observation, action, _: observation + action, **options)


def make_return_queries(first, second, copies=1):
    rewards = torch.tensor([first, second]).float().expand(copies, 2, -1)
    segments = TensorDict({("privileged", "reward"): rewards.unsqueeze(-1)}, rewards.shape)
    return TensorDict(segments=segments, batch_size=[copies])


def get_label(teacher, queries):
    return teacher(queries)["best"][0].int().tolist()


def test_grids_use_l1_distance_and_vectors_squared_l2():
    assert get_label(make_realism_teacher(), make_realism_query([4, 2], [3, 4])) == [1, 0]
    assert get_label(make_realism_teacher(), make_realism_query([4.0, 2.0], [3.0, 4.0])) == [0, 1]


def test_equal_segments_tie():
    assert get_label(make_realism_teacher(), make_realism_query([5], [3], [3])) == [0, 1, 1]
    assert get_label(ReturnTeacher(), make_return_queries([1, 2], [1, 2])) == [1, 1]


def test_strict_teacher_ties_infeasible_outcomes():
    assert get_label(make_realism_teacher(strict=True), make_realism_query([2], [9])) == [1, 1]
    assert get_label(make_realism_teacher(strict=True), make_realism_query([2], [1])) == [0, 1]


def test_revealing_teacher_substitutes_the_true_segment():
    labelled = make_realism_teacher(reveal=True)(make_realism_query([4, 2], [3, 4]))
    assert labelled["segments", "next", "observation"].flatten().tolist() == [4, 2, 1, 2]
    assert labelled["segments", "observation"].flatten().tolist() == [0, 4, 0, 1]


def test_k_candidates_cost_k_minus_1_and_ids_are_distinct():
    teacher = make_realism_teacher()
    ids = [teacher(make_realism_query([1], [2], [3], [4]))["id"].item() for _ in range(3)]
    assert teacher.asked == 9 and len(set(ids)) == 3 and teacher.pending == 0


@pytest.mark.parametrize(
    ("name", "first", "second", "expected_frequency"),
    [
        ("oracle", [1, 1], [1, 0], 1),
        ("stochastic", [1, 1], [1, 0], 1 / (1 + math.exp(-1))),
        ("mistake", [1, 1], [1, 0], 0.9),
        ("myopic", [1, 0], [0, 0.95], 0),
    ],
)
def test_b_pref_teachers_prefer_the_first_segment_at_the_expected_rate(
    name, first, second, expected_frequency
):
    labels = ReturnTeacher(**B_PREF[name])(make_return_queries(first, second, copies=10_000))[
        "best"
    ]
    assert (labels.sum(1) == 1).all()
    assert labels[:, 0].float().mean().item() == pytest.approx(expected_frequency, abs=0.015)


@pytest.mark.parametrize(
    ("name", "first", "expected"),
    [
        ("skip", [1, 0.9], [0, 0]),
        ("skip", [1, 1.1], [1, 0]),
        ("equal", [1, 0.9], [1, 1]),
        ("equal", [1, 1.1], [1, 0]),
    ],
)
def test_skip_and_tie_thresholds_are_a_tenth_of_the_recent_return(name, first, expected):
    teacher = ReturnTeacher(**B_PREF[name])
    teacher.watch(TensorDict({("privileged", "reward"): torch.full((4, 1), 10.0)}, [4]))
    assert get_label(teacher, make_return_queries(first, [0, 0])) == expected
    assert teacher.asked == 1
