import pytest
import torch
from tensordict import TensorDict
from torchrl.collectors import BaseCollector
from torchrl.data import Bounded, Categorical
from toys import Members, grid_steps, vector_steps

from prefworld.collectors import (
    CategoricalAlternatives,
    UncertaintyWeightedCollector,
    sample_disagreement_queries,
)
from prefworld.collectors.candidates.registry import GENERATORS
from prefworld.modules import (
    EnsembleDistribution,
    EnsembleStd,
    TileCopyModel,
    UncertaintyEstimator,
    VectorDynamics,
)


def predict_with_state_as_std(observation, action):
    """Two members whose standard deviation is the observation itself."""
    return torch.stack([observation, -observation], -2)


def make_grid_collector(model=None, **options):
    return UncertaintyWeightedCollector(
        model or TileCopyModel(4, 4), grid_steps(50), Categorical(4), **options
    )


def measure_state_frequencies(model, **options):
    pool = TensorDict(observation=torch.arange(1.0, 5).unsqueeze(1), batch_size=[4])
    options = {"estimator": EnsembleStd(), "shortlist": 256, "queries_per_batch": 16} | options
    collector = UncertaintyWeightedCollector(
        model, pool, Categorical(2), total_queries=2400, **options
    )
    starts = torch.cat([queries["segments", "observation"][:, 0, 0, 0] for queries in collector])
    return (starts.long().bincount(minlength=5)[1:] / len(starts)).tolist()


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ("proportional", [0.1, 0.2, 0.3, 0.4]),
        ("uniform", [0.25] * 4),
        ("top_k", [0, 0, 0, 1]),
        ("nucleus", [0, 0, 0.2, 0.8]),
    ],
)
def test_start_states_are_sampled_by_uncertainty(selection, expected):
    assert measure_state_frequencies(
        Members(predict_with_state_as_std), selection=selection
    ) == pytest.approx(expected, abs=0.03)


def test_uncertainty_is_averaged_over_actions():
    def spread(observation, action):  # state 1 is very uncertain under one action alone
        size = torch.where(observation == 1, 6.0 * action.unsqueeze(-1), 1.0)
        return torch.stack([size, -size], -2)

    assert measure_state_frequencies(Members(spread)) == pytest.approx(
        [1 / 2, 1 / 6, 1 / 6, 1 / 6], abs=0.03
    )


def test_a_users_estimator_sees_the_inputs():
    class OnlyTwo(UncertaintyEstimator):
        def forward(self, td):
            return (td["observation"][..., 0] == 2).float()

    assert measure_state_frequencies(Members(predict_with_state_as_std), estimator=OnlyTwo()) == [
        0,
        1,
        0,
        0,
    ]


def test_an_estimator_of_the_wrong_shape_is_named():
    class Unreduced(UncertaintyEstimator):
        def forward(self, td):
            return td["members", "logits"].var(2)

    with pytest.raises(ValueError, match=r"Unreduced must return shape \[1024, 4\]"):
        make_grid_collector(estimator=Unreduced()).propose()


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("choose_actions", [True, False])
def test_segments_chain_from_one_start_state(shared, choose_actions):
    options = {"shared_actions": shared, "choose_actions": choose_actions, "shortlist": 64}
    collector = make_grid_collector(horizon=3, num_candidates=4, total_queries=70, **options)
    batches = [queries["segments"] for queries in collector]
    assert isinstance(collector, BaseCollector) and len(collector) == 2
    assert [batch.shape for batch in batches] == [(64, 4, 3), (6, 4, 3)]
    start, action = batches[0]["observation"], batches[0]["action"]
    assert (start[:, :, 0] == start[:, :1, 0]).all()
    assert start[:, :, 1:].equal(batches[0]["next", "observation"][:, :, :-1])
    assert (action == action[:, :1]).all() == shared


def test_apart_each_member_continues_each_start_state_by_itself():
    model = Members(lambda state, _: torch.stack([state + 10, state + 20, state + 30], -2))
    pool = TensorDict(observation=torch.arange(500.0).unsqueeze(1), batch_size=[500])
    options = {"estimator": EnsembleStd(), "queries_per_batch": 5, "horizon": 2}
    collector = UncertaintyWeightedCollector(model, pool, Categorical(2), apart=True, **options)
    queries = collector.propose()
    assert queries["member"].tolist() == [1, 2, 3, 1, 2]
    steps = queries["segments"]
    moved = steps["next", "observation"] - steps["observation"]
    assert (moved == torch.tensor([10, 20, 30, 10, 20]).view(5, 1, 1, 1)).all()
    assert steps["observation"][:, 0, 0, 0].unique_consecutive(return_counts=True)[1].tolist() == [
        3,
        2,
    ]
    with pytest.raises(ValueError, match="apart needs sampled candidates"):
        make_grid_collector(apart=True, candidates="disputed")


@pytest.mark.parametrize(("shared", "rows"), [(True, [8, 32]), (False, [32, 32])])
def test_candidates_with_one_input_cost_one_prediction(shared, rows):
    seen = []
    model = Members(
        lambda state, action: seen.append(action.numel()) or predict_with_state_as_std(state, 0)
    )
    pool = TensorDict(observation=torch.ones(8, 1), batch_size=[8])
    options = {"selection": "uniform", "queries_per_batch": 8, "num_candidates": 4, "horizon": 2}
    UncertaintyWeightedCollector(
        model, pool, Categorical(2), shared_actions=shared, **options
    ).propose()
    assert seen[-2:] == rows and sum(seen[:-2]) <= 16  # only the 8 start states are scored


def test_alternative_has_the_second_most_probable_tile_in_the_most_uncertain_cell():
    logits = torch.zeros(2, 4, 4, 4)
    logits[..., 1] = 9
    logits[0, 2, 3], logits[1, 2, 3] = torch.tensor([0, 0, 9, 0]), torch.tensor([0, 0, 0, 5])
    model = Members(lambda _, action: logits.expand(*action.shape, -1, -1, -1, -1), "logits")
    queries = make_grid_collector(model, candidates=CategoricalAlternatives(0, 0, 0)).propose()
    expected = torch.ones(2, 4, 4)
    expected[:, 2, 3] = torch.tensor([2, 3])
    assert (queries["segments", "next", "observation"][:, :, 0] == expected).all()


def test_alternatives_always_differ_from_the_prediction():
    queries = make_grid_collector(candidates="disputed", num_candidates=3).propose()
    outcomes = queries["segments", "next", "observation"]
    assert (outcomes[:, 1:] != outcomes[:, :1]).flatten(2).any(2).all()


def test_bracketing_straddles_the_prediction_along_one_feature():
    model = VectorDynamics(3, 2).set_keys(observation=("arm", "joints"))
    pool = vector_steps(20).rename_key_("observation", ("arm", "joints"))
    collector = UncertaintyWeightedCollector(
        model, pool, Bounded(-1, 1, [2]), candidates="bracketing"
    )
    segments = collector.set_keys(observation=("arm", "joints")).propose()["segments"][:, :, 0]
    outcomes = segments["next", "arm", "joints"]
    assert ((outcomes[:, 0] != outcomes[:, 1]).sum(1) == 1).all()
    gaps = outcomes - model.predict(segments.copy())["next", "arm", "joints"]
    assert ((gaps.abs() > 1e-5).sum(2) == 1).all()
    assert (gaps.sum(2).prod(1) < 0).float().mean() > 0.8


def test_proposing_compiles_without_a_graph_break():
    collector = make_grid_collector(candidates="disputed", shortlist=64, choose_actions=True)
    queries = torch.compile(collector.propose, fullgraph=True, backend="eager")()
    assert queries["segments"].shape == (64, 2, 1)


def test_ab_query_holds_the_predictions_of_both_models():
    def make_constant_model(tile):
        return Members(
            lambda grid, _: torch.eye(4)[torch.full_like(grid, tile)].unsqueeze(-4), "logits"
        )

    collector = make_grid_collector(make_constant_model(1), candidates="disputed")
    outcomes = sample_disagreement_queries(collector, make_constant_model(2), 10)[
        "segments", "next", "observation"
    ]
    assert len(outcomes) == 10 and (outcomes[:, 0] == 1).all() and (outcomes[:, 1] == 2).all()
    equal_model = make_constant_model(1)
    assert not len(sample_disagreement_queries(collector, equal_model, 10, max_attempts=2))


def test_first_candidate_is_a_sample_for_drawn_and_the_mode_for_disputed():
    logits = torch.tensor([0.7, 0.3, 1e-9]).log().expand(500, 2, 3, 4, 4, 3)
    members, start = TensorDict(logits=logits, batch_size=[500, 2, 3]), torch.zeros(500, 2, 4, 4)
    drawn, disputed = (
        GENERATORS[name]().make_outcomes(EnsembleDistribution.from_members(members), start.long())
        for name in ("drawn", "disputed")
    )
    assert drawn[:, 0].float().mean() == pytest.approx(0.3, abs=0.02) and not disputed[:, 0].any()
    assert (drawn[:, 0] != drawn[:, 1]).sum((1, 2)).median() == 1
