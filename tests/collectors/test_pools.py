import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.data import Bounded, Categorical
from toys import Members

from prefworld.collectors import GrowingPool, PlannedSteps, UncertaintyWeightedCollector
from prefworld.planners import OptimisticScore, UBP2Planner, beam_search

OUTCOME = ("next", "observation")


def make_corridor(position, wall=4):
    """One row: 1 is the agent, and 2 a wall."""
    grid = torch.zeros(1, 7).long()
    grid[0, wall], grid[0, position] = 2, 1
    return grid


def move_through_walls(grid, action):
    """Action 1 moves the agent right, over whatever is there, and 0 does nothing."""
    agent = (grid == 1) & (action == 1)[..., None, None]
    moved = grid.masked_fill(agent, 0).masked_fill(agent.roll(1, -1), 1)
    return 20.0 * torch.nn.functional.one_hot(moved, 3).unsqueeze(-4).float()


MODEL = Members(move_through_walls, "logits")
DATA = TensorDict(
    {
        "observation": make_corridor(0)[None],
        "action": torch.tensor([1]),
        OUTCOME: make_corridor(1)[None],
    },
    [1],
)


def make_collector(pool, **options):
    return UncertaintyWeightedCollector(MODEL, pool, Categorical(2), queries_per_batch=1, **options)


def sample_starts(collector, count=500):
    return collector.source.sample(count, collector.context)


def get_positions(starts):
    return set((starts["observation"] == 1).flatten(1).byte().argmax(1).tolist())


def make_label(before, outcomes, verdict):
    steps = {"observation": torch.stack([before] * 2), OUTCOME: torch.stack(outcomes)}
    segments = TensorDict(steps, [2]).set("action", torch.ones(2).long())
    return TensorDict(segments=segments.view(1, 2, 1), verdict=[verdict], batch_size=[1])


def test_walks_stop_at_an_unseen_transition_type():
    assert get_positions(sample_starts(make_collector(GrowingPool(DATA)))) == {0, 1, 2, 3}
    assert get_positions(sample_starts(make_collector(GrowingPool(DATA, walk=0)))) == {0, 1}


def test_confirmed_outcome_is_valid_until_its_type_has_as_many_negative_labels():
    collector = make_collector(GrowingPool(DATA, walk=0))
    through = make_corridor(3), [make_corridor(4), make_corridor(3)]
    collector.labels = make_label(*through, [1, -1])
    assert get_positions(sample_starts(collector)) == {0, 1, 4}
    collector.labels = torch.cat([collector.labels, make_label(*through, [-1, 1])])
    assert get_positions(sample_starts(collector)) == {0, 1, 3}


def test_held_out_states_are_walked_through_and_never_queried():
    held_out = TensorDict(observation=make_corridor(2)[None], batch_size=[1])
    assert get_positions(sample_starts(make_collector(GrowingPool(DATA, avoid=held_out)))) == {
        0,
        1,
        3,
    }
    planned = PlannedSteps(DATA, make_planners()["policy"], avoid=held_out)
    assert get_positions(sample_starts(make_collector(planned))) == {0, 1, 3}


def make_planners():
    far_right = TensorDictModule(
        lambda grid: (grid == 1).float().mul(torch.arange(7.0)).sum((-2, -1))[..., None],
        [OUTCOME],
        ["reward"],
    )
    options = {"horizon": 3, "samples": 32, "elites": 2, "iterations": 2}
    planner = UBP2Planner(MODEL, OptimisticScore(far_right), Categorical(2), **options)
    return {
        "policy": TensorDictModule(lambda x: x.new_ones(len(x)), ["observation"], ["action"]),
        "MPPI": planner,
        "beam": lambda starts: [beam_search(planner, start) for start in starts],
    }


@pytest.mark.parametrize("name", make_planners())
def test_plans_are_followed_up_to_their_first_unsupported_step(name):
    collector = make_collector(PlannedSteps(DATA, make_planners()[name], plans=32, length=5))
    starts = sample_starts(collector)
    assert get_positions(starts) == {0, 1, 2, 3} and (starts["planned_actions"] == 1).all()
    assert (collector.propose()["segments", "action"] == 1).all()


def test_plan_with_the_highest_score_is_selected():
    model = Members(lambda state, action: (state + action).unsqueeze(-2))
    random_policy = TensorDictModule(torch.rand_like, ["observation"], ["action"])
    start = TensorDict(observation=torch.zeros(1, 1), batch_size=[1])
    pool = PlannedSteps(
        start, random_policy, length=1, tries=200, score=lambda r: r["final", "action"][:, 0]
    )
    collector = UncertaintyWeightedCollector(model, pool, Bounded(0, 1, [1]), queries_per_batch=4)
    assert sample_starts(collector, 64)["planned_actions"].min() > 0.9
