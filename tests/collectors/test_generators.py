import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.data import Categorical

from prefworld.collectors import UncertaintyWeightedCollector, sample_disagreement_queries
from prefworld.data import PreferenceStore
from prefworld.modules import Doubt, TileCopyModel
from prefworld.modules.members import sample_expected_event_count
from prefworld.teachers import FollowUp, PersonTeacher


def make_collector(model, states, **options):
    pool = TensorDict(observation=states, batch_size=[len(states)])
    return UncertaintyWeightedCollector(model, pool, Categorical(1), shortlist=64, **options)


def test_rejected_state_is_requeried_once_with_the_missing_tiles():
    torch.manual_seed(0)
    states = torch.stack([torch.randperm(9) for _ in range(200)]).view(-1, 3, 3)
    options = {"candidates": "likeliest", "estimator": Doubt(), "queries_per_batch": 8}
    collector, store = make_collector(TileCopyModel(9, 1), states, **options), PreferenceStore()

    def swap_corners(grid, action, imagined):
        return grid.flatten(-2)[..., [8, 1, 2, 3, 4, 5, 6, 7, 0]].view_as(grid)

    person, first = PersonTeacher(swap_corners, slips=0), collector.propose()
    steps = first["segments"][:, :, 0]
    assert steps["next", "observation"][:, 0].equal(steps["observation"][:, 0])  # the mode
    assert (steps["next", "observation"].diff(dim=1) != 0).flatten(1).any(1).all()
    store.add(person(first.set("follow_up", torch.full((8,), int(FollowUp.WHERE)))))
    collector.labels = store.comparisons
    second = collector.propose()
    assert second["segments", "observation"].equal(first["segments", "observation"])
    assert person(second)["verdict"].tolist() == [[1, -1]] * 8
    assert not collector.propose()["segments", "observation"].equal(
        first["segments", "observation"]
    )


def test_sample_holds_exactly_one_event_whose_expected_count_is_one():
    torch.manual_seed(0)
    samples = sample_expected_event_count(
        torch.tensor([[0.75, 0.25]] * 4 + [[1.0, 0.0]]).expand(400, -1, -1)
    )
    assert (
        (samples.sum(1) == 1).all() and samples[:, :4].sum(0).min() > 70 and not samples[:, 4].any()
    )


def make_drift_model(speed):
    def predict_members(x):
        loc = torch.stack([x[..., 0] + speed * x[..., 1], x[..., 1]], -1).unsqueeze(-2)
        return TensorDict(loc=loc, batch_size=loc.shape[:-1])

    return TensorDictModule(predict_members, ["observation"], ["members"])


def test_alternative_clip_stops_or_bounces_where_the_prediction_leaves_the_range():
    torch.manual_seed(0)
    states = torch.cartesian_prod(torch.linspace(-1, 1, 9), torch.tensor([-1, -0.5, 0.5, 1]))
    options = {"candidates": "stopping", "horizon": 10, "queries_per_batch": 16}
    predicted, alternative = (
        make_collector(make_drift_model(0.2), states, **options).propose()["segments"].unbind(1)
    )
    assert (predicted["next", "observation"][..., 1] == predicted["observation"][:, :1, 1]).all()
    assert (
        alternative["next", "observation"].abs().max()
        <= 1
        < predicted["next", "observation"].abs().max()
    )
    ends = alternative["next", "observation"][:, -1, 1] / alternative["observation"][:, 0, 1]
    assert {-1, 0} <= set(ends.tolist()) <= {-1, 0, 1}


def test_ab_queries_of_vectors_are_weighted_by_squared_distance():
    torch.manual_seed(0)
    states = torch.tensor([[0, 0.01]] * 9 + [[0, 1.0]])
    queries = sample_disagreement_queries(
        make_collector(make_drift_model(1), states), make_drift_model(2), 10
    )
    assert queries["segments", "next", "observation"][:, :, 0, 0].tolist() == [[1, 2]] * 10
