"""A user's recurrent, dropout and batch-normalised modules, and the random number generators."""

from unittest.mock import patch

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torchrl.data import Bounded
from torchrl.modules import GRUModule, LSTMModule
from toys import as_pairs, run, vector_steps

from prefworld.collectors import (
    PairSelector,
    UncertaintyWeightedCollector,
    sample_disagreement_queries,
)
from prefworld.collectors.ab_queries import predict_preferred_index
from prefworld.data import Replay, with_history
from prefworld.envs import LearnedReward, WorldModelEnv
from prefworld.evaluation import predictions, sample_predictions, uncertainties
from prefworld.modules import Policy, QEnsemble, WorldModel
from prefworld.modules.modes import preserve_rng_state
from prefworld.objectives import DLHFLoss, LikelihoodLoss, PreferenceLoss, RehearsalLoss, ValueLoss
from prefworld.planners import OptimisticScore, UBP2Planner
from prefworld.trainers import pretrain

ACTIONS = Bounded(-1, 1, [2])


def make_recurrent_model(module_class, outputs):
    core, head = module_class(3, 8, in_key="observation", out_key="features"), nn.Linear(8, outputs)

    def write_members(features):
        return TensorDict(loc=head(features).unsqueeze(-2), batch_size=[*features.shape[:-1], 1])

    def predict_sequences(observations):  # with the torch.nn module, on [B, T, 3]
        return head((core.gru if module_class is GRUModule else core.lstm)(observations)[0])

    writer = TensorDictModule(write_members, ["features"], ["members"])
    return TensorDictSequential(core, writer), predict_sequences


@pytest.mark.parametrize("module_class", [GRUModule, LSTMModule])
def test_recurrent_losses_equal_those_of_torchs_sequence_module(module_class):
    model, predict = make_recurrent_model(module_class, 3)
    steps = vector_steps(6, 4)
    normal = torch.distributions.Normal(predict(steps["observation"]), 1)
    log_probs = normal.log_prob(steps["next", "observation"]).sum(-1)
    for batch in (steps, with_history(steps, 4)):
        torch.testing.assert_close(
            LikelihoodLoss(model)(batch)["loss_likelihood"], -log_probs.mean()
        )

    pairs = as_pairs(steps.view(3, 2, 4), [0.0] * 3)
    expected = nn.functional.softplus(log_probs.sum(1).view(3, 2).diff()).mean()
    torch.testing.assert_close(DLHFLoss(model)(pairs)["loss_dlhf"], expected)

    reward, predict = make_recurrent_model(module_class, 1)
    expected = nn.functional.softplus(predict(steps["observation"]).sum(1).view(3, 2).diff()).mean()
    torch.testing.assert_close(PreferenceLoss(reward)(pairs)["loss_preference"], expected)


class ModeRecordingModel(WorldModel):
    """Records the mode of each call, with dropout and batch normalisation."""

    def __init__(self, outputs=3):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(5, 2 * outputs), nn.BatchNorm1d(2 * outputs), nn.Dropout()
        )
        self.modes = []

    def stacked(self, observation, action):
        self.modes.append(self.layers[2].training)
        output = self.layers(torch.cat([observation, action], -1))
        return {"loc": output.unflatten(1, (2, -1)).movedim(1, 0)}


def make_collector(model, steps):
    return UncertaintyWeightedCollector(model, steps, ACTIONS, queries_per_batch=4, shortlist=8)


def rank_pairs(reward, steps):
    return PairSelector(reward, Replay.of(steps, torch.zeros(16).bool()), length=2, endings=0)(2)


def run_planner(dynamics, reward, steps):
    planner = UBP2Planner(dynamics, OptimisticScore(reward), ACTIONS, samples=8, elites=2)
    return planner(steps.select("observation"))


def compute_value_loss(reward, steps):
    return ValueLoss(QEnsemble(3, 2), Policy(3, ACTIONS.low, ACTIONS.high), reward)(steps)


INFERENCE_CALLS = {
    "predict": lambda model, _, steps: model.predict(steps),
    "scores": lambda model, _, steps: [
        function(model, steps) for function in (predictions, sample_predictions, uncertainties)
    ],
    "queries": lambda model, _, steps: make_collector(model, steps).propose(),
    "acceptance queries": lambda model, _, steps: sample_disagreement_queries(
        make_collector(model, steps), model, 2
    ),
    "acceptance test": lambda model, _, steps: predict_preferred_index(
        make_collector(model, steps), model, as_pairs(steps.view(8, 2, 1))
    ),
    "rehearsal targets": lambda model, _, steps: RehearsalLoss(model).compute_targets(steps),
    "env": lambda model, _, steps: WorldModelEnv(model, steps, ACTIONS).rollout(2),
    "planner": run_planner,
    "transform": lambda _, reward, steps: LearnedReward(reward)(steps),
    "pair selection": lambda _, reward, steps: rank_pairs(reward, steps),
    "value target": lambda _, reward, steps: compute_value_loss(reward, steps),
}


@pytest.mark.parametrize("name", INFERENCE_CALLS)
def test_inference_runs_in_evaluation_mode_and_restores_each_submodules_mode(name):
    model, reward = ModeRecordingModel(), ModeRecordingModel(1)
    model.layers[0].eval()
    INFERENCE_CALLS[name](model, reward, vector_steps(16))
    assert set(model.modes + reward.modes) == {False}
    assert [layer.training for layer in model.layers] == [False, True, True]
    assert model.layers[1].num_batches_tracked == reward.layers[1].num_batches_tracked == 0


def test_gradient_steps_run_in_training_mode():
    model = ModeRecordingModel()
    pretrain(model, vector_steps(16), steps=2, batch_size=8, lr=0.1)
    assert model.modes == [True, True]


def test_preserve_rng_state_restores_the_lazy_cuda_seed():
    torch.manual_seed(7)
    with (
        patch("torch.cuda.is_initialized", lambda: False),
        patch("torch.cuda.manual_seed_all") as seed,
    ):
        with preserve_rng_state():
            torch.manual_seed(0)
        assert seed.call_args.args == (7,) and torch.initial_seed() == 7


def test_repair_evaluation_restores_the_lazy_cuda_seed(tmp_path):
    overrides = "env=mountaincar teacher=person labels=8 seed=7 models.mlp.hidden=[8]"
    with (
        patch("torch.cuda.is_initialized", lambda: False),
        patch("torch.cuda.manual_seed_all") as seed,
    ):
        assert "wrong_clips" in run("renew", tmp_path, overrides)["final"]
    assert seed.call_args.args == (7,)
