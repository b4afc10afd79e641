"""What holds for every candidate generator."""

import pytest
import torch
from tensordict import TensorDict
from torchrl.data import Bounded, Categorical
from toys import Kiln, grid_steps, vector_steps

from prefworld.collectors import UncertaintyWeightedCollector
from prefworld.collectors.candidates.registry import GENERATORS
from prefworld.envs import GymnasiumWorld, PointMazeEnv, start_states
from prefworld.modules import (
    MixedDynamics,
    ObstacleDynamics,
    TileCopyModel,
    UncertaintyEstimator,
    VectorAdapter,
    VectorDynamics,
)
from prefworld.objectives import DLHFLoss
from prefworld.teachers import SimulatedTeacher
from prefworld.trainers import Feedback, RenewTrainer

each_generator = pytest.mark.parametrize("name", GENERATORS)


def make_collector(name, **options):
    """A collector with the generator ``name``, and a model and start states that suit it."""
    horizon = 3 if name in ("stopping", "switching", "probing", "gated") else 1
    if name in ("mixed", "switching"):
        env = GymnasiumWorld(Kiln, survey=200)
        parts = MixedDynamics.for_env(env, hidden=[8]), start_states(env, 100), env.action_spec
    elif name == "probing":
        env = PointMazeEnv()
        states = TensorDict(observation=env.initial_states(100), batch_size=[100])
        parts = (
            ObstacleDynamics.for_env(env, normalize=True, output="change"),
            states,
            env.action_spec,
        )
    elif name == "gated":
        steps, spec = vector_steps(100), Bounded(-1, 1, [2])
        parts = VectorAdapter.for_steps(VectorDynamics(3, 2, hidden=[8]), steps, spec), steps, spec
    elif name in ("bracketing", "stopping"):
        parts = VectorDynamics(3, 2, hidden=[8]), vector_steps(100), Bounded(-1, 1, [2])
    else:
        parts = TileCopyModel(4, 4), grid_steps(100), Categorical(4)
    sizes = {"horizon": horizon, "shortlist": 128, "queries_per_batch": 8, "choose_actions": True}
    return UncertaintyWeightedCollector(*parts, candidates=name, **sizes, **options)


def get_first_entries(observations, batch_dims):
    return observations.flatten(batch_dims)[..., 0].float()


class PreferSide(UncertaintyEstimator):
    """Is uncertain where the start state's first entry is on one side of ``threshold``."""

    def __init__(self, threshold, above):
        super().__init__()
        self.threshold, self.above = threshold, above

    def forward(self, steps):
        is_above = get_first_entries(steps["observation"], 2)[:, :1] > self.threshold
        return 1e18 * (is_above == self.above).expand(steps.shape)


@each_generator
@pytest.mark.parametrize("above", [True, False])
def test_estimator_steers_selection(name, above):
    collector = make_collector(name)
    threshold = get_first_entries(collector.source.states["observation"], 1).mean()
    collector.estimator = PreferSide(threshold, above)
    starts = collector.propose()["segments", "observation"][:, :, 0]
    assert ((get_first_entries(starts, 2) > threshold) == above).all()


class PreferSecond(SimulatedTeacher):
    def judge(self, segments):
        return torch.tensor([False, True]).expand(len(segments), 2)


@each_generator
def test_every_key_is_stored_and_every_label_trains(name):
    issued, trained = [], set()

    def add_identifiers(queries):
        queries["identifier"] = torch.arange(len(queries)) + len(issued) * len(queries)
        issued.append(queries.clone())

    collector = make_collector(name, post_collect_hook=add_identifiers)
    loss, feedback = DLHFLoss(collector.world_model), Feedback(PreferSecond(), 20)
    loss.register_forward_pre_hook(
        lambda _, inputs: trained.update(inputs[0]["identifier"].tolist())
    )
    before = [parameter.clone() for parameter in loss.parameters()]
    schedule = {"lr": 1e-2, "batch_size": 8, "updates_per_label": 1 / 8, "replay": False}
    list(RenewTrainer(collector, feedback, loss, **schedule))

    stored = feedback.store.pairs
    expected = TensorDict.cat(issued)[stored["identifier"]]
    assert len(stored) == feedback.asked == 20
    torch.testing.assert_close(
        stored.select(*expected.keys(True, True)).to_dict(), expected.to_dict()
    )
    assert trained == set(stored["identifier"].tolist())
    assert not all(map(torch.equal, before, loss.parameters(), strict=True))
