"""Recurrent, implicit and latent models, through each component."""

import pytest
import torch
from PIL import Image
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictModuleBase, TensorDictSequential
from torch import nn
from torchrl.data import Bounded, Categorical
from torchrl.modules import GRUModule

from prefworld.collectors import GrowingPool, UncertaintyWeightedCollector
from prefworld.data import PreferenceStore, export_labels, import_labels, with_history
from prefworld.envs import WorldModelEnv
from prefworld.modules.keys import Keys
from prefworld.modules.rollouts import burn_in, run_sequence
from prefworld.objectives import DLHFLoss, LikelihoodLoss
from prefworld.planners import OptimisticScore, UBP2Planner, beam_search
from prefworld.teachers import Outcomes, RealismTeacher
from prefworld.trainers import Feedback, RenewTrainer

OUTCOME, ACTION_SPEC = ("next", "observation"), Bounded(-1, 1, [1])


class Total(TensorDictModuleBase):
    """Carries the sum of all actions, and predicts that."""

    def __init__(self):
        super().__init__()
        self.in_keys = ["observation", "action", "total", "is_init"]
        self.out_keys = ["members", ("next", "total")]

    def forward(self, td):
        total = td.get("total", 0) * ~td["is_init"] + td["action"]
        td["members"] = TensorDict(loc=total.unsqueeze(-2), batch_size=[*td.shape, 1])
        return td.set(("next", "total"), total)


def make_episodes(actions):
    actions = torch.tensor(actions).float().unsqueeze(-1)
    steps = {"observation": 0 * actions, "action": actions, OUTCOME: actions.cumsum(1)}
    return TensorDict(steps, actions.shape[:2])


def make_start_after(*actions):
    """The start state that follows ``actions``, with a history that is longer than they are."""
    return with_history(make_episodes([[*actions, 0]]), 4)[-1:].select("observation", "history")


def test_torchrls_recurrent_state_is_the_same_from_a_history_and_from_the_episode():
    gru = GRUModule(1, 3, in_key="action", out_key="features")
    model = TensorDictSequential(gru, TensorDictModule(torch.neg, ["features"], ["prediction"]))
    steps = make_episodes(torch.randn(2, 5).tolist())
    expected = -gru.gru(steps["action"])[0]
    assert torch.allclose(run_sequence(model, steps, Keys())["prediction"], expected, atol=1e-6)
    from_history = model(burn_in(model, with_history(steps, 6), Keys()))["prediction"]
    assert torch.allclose(from_history, expected.flatten(0, 1), atol=1e-6)


def test_history_is_rendered_stored_and_burned_in_but_not_scored(tmp_path):
    options = {"horizon": 2, "queries_per_batch": 3, "shared_actions": False}
    queries = UncertaintyWeightedCollector(
        Total(), make_start_after(2, 3), ACTION_SPEC, **options
    ).propose()
    segments = queries["segments"]
    assert torch.allclose(segments[OUTCOME], 5 + segments["action"].cumsum(2))

    def get_true_outcome(observation, action, imagined, history):
        return (history["action"] * history["mask"].unsqueeze(-1)).sum(-2) + action

    teacher, store = RealismTeacher(get_true_outcome), PreferenceStore()
    assert teacher.distance(segments).max() < 1e-9
    store.add(teacher(queries))
    export_labels(store, tmp_path / "labels.csv")
    pairs = import_labels(tmp_path / "labels.csv").pairs.set("label", torch.zeros(3))
    pairs["segments"][OUTCOME][:, 1] += 1  # each of two steps costs a unit Gaussian half a nat
    assert DLHFLoss(Total())(pairs)["loss_dlhf"] == pytest.approx(-torch.ones(()).sigmoid().log())

    view = Outcomes(lambda state: Image.new("RGB", (8, 8)))
    with_past, without = (
        len(view(x).sides[0]) for x in (segments[0], segments[0].exclude("history"))
    )
    assert with_past == without + 3  # two earlier states, and the start


def test_boundary_alternatives_follow_a_recurrent_models_history():
    starts = torch.cat([make_start_after(2, 3)] * 2).set("observation", torch.tensor([[0], [5.5]]))
    options = {"candidates": "stopping", "horizon": 3, "queries_per_batch": 4}
    collector = UncertaintyWeightedCollector(Total(), starts, ACTION_SPEC, **options)
    predicted, alternative = collector.propose()["segments"].unbind(1)
    expected = 5 + predicted["action"].cumsum(1)
    assert torch.allclose(predicted[OUTCOME], expected)
    assert torch.allclose(alternative[OUTCOME], expected.clamp(0, 5.5))


def test_an_env_and_a_planner_carry_the_state():
    env = WorldModelEnv(Total(), make_start_after(2, 3), ACTION_SPEC)
    near_8 = TensorDictModule(lambda total: -(total - 8).abs(), [OUTCOME], ["reward"])
    planner = UBP2Planner(Total(), OptimisticScore(near_8), ACTION_SPEC, horizon=3, temperature=5)
    path = env.rollout(5, planner)[OUTCOME].flatten()
    assert path.tolist() == pytest.approx([6, 7, 8, 8, 8], abs=0.2)


class Jitter(TensorDictModuleBase):
    """An implicit model of a latent that drifts. The env's observations are ten times it."""

    def __init__(self):
        super().__init__()
        self.in_keys, self.out_keys = ["observation", "action", OUTCOME], ["log_prob"]
        self.drift = nn.Parameter(torch.zeros(()))

    def forward(self, td):
        return td.set(
            "log_prob", -8 * (td[OUTCOME] - td["observation"] - self.drift).square().sum(-1)
        )

    def draw(self, td):
        return td.set(
            OUTCOME, td["observation"] + self.drift + torch.randn_like(td["observation"]) / 4
        )

    def decode(self, latent):
        return 10 * latent


def test_implicit_latent_model_is_repaired_through_its_decoder():
    model, starts = Jitter(), TensorDict(observation=torch.randn(50, 1), batch_size=[50])
    collector = UncertaintyWeightedCollector(
        model, starts, ACTION_SPEC, queries_per_batch=16, shortlist=16
    )
    feedback = Feedback(RealismTeacher(lambda seen, action, imagined: seen + 10), 320)
    trainer = RenewTrainer(
        collector,
        feedback,
        DLHFLoss(model),
        lr=0.03,
        batch_size=64,
        updates_per_label=0.5,
        guard=0.1,
    )
    list(trainer)
    assert trainer.result().drift.item() == pytest.approx(1, abs=0.25)
    assert "privileged" not in feedback.store.pairs["segments"]
    path = WorldModelEnv(model, starts, ACTION_SPEC).rollout(50)
    assert (path[OUTCOME] - path["observation"]).mean().item() == pytest.approx(1, abs=0.3)


def test_unsupported_models_are_refused():
    scorer = TensorDictModule(torch.neg, [OUTCOME], ["log_prob"])
    with pytest.raises(ValueError, match="needs a method draw"):
        UncertaintyWeightedCollector(scorer, make_start_after(1), ACTION_SPEC).propose()
    with pytest.raises(ValueError, match="pool must be fixed"):
        UncertaintyWeightedCollector(
            Total(), GrowingPool(make_start_after(1)), ACTION_SPEC
        ).propose()
    with pytest.raises(ValueError, match="whole episodes"):
        LikelihoodLoss(Total())(make_episodes([[1, 2]])[0])
    with pytest.raises(ValueError, match="only by calling the planner"):
        beam_search(UBP2Planner(Total(), lambda r: r, Categorical(2)), torch.zeros(1))
