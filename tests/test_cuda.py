import pytest
import torch
from tensordict import TensorDict
from torchrl.data import Categorical
from torchrl.envs import ExplorationType
from toys import as_pairs, grid_steps, run

from prefworld.collectors import UncertaintyWeightedCollector
from prefworld.envs import GymnasiumBatch
from prefworld.evaluation import sample_predictions
from prefworld.modules import (
    Agent,
    Bonuses,
    TileCopyModel,
    UncertaintyEstimator,
    load_policy,
    load_world_model,
)
from prefworld.modules.modes import preserve_rng_state
from prefworld.objectives import DLHFLoss
from prefworld.planners import OptimisticScore, UBP2Planner
from prefworld.trainers import Learner, load_labels
from prefworld.trainers.acceleration import Accelerated
from prefworld.trainers.tasks.actor import Actor, add_planner_transforms

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
CUDA = torch.device("cuda")


def make_collector(**options):
    model, pool = TileCopyModel(4, 4).cuda(), grid_steps(500).cuda()
    return UncertaintyWeightedCollector(
        model, pool, Categorical(4), candidates="disputed", **options
    )


@pytest.mark.parametrize(
    ("speed", "tolerance"), [("fast", 1e-3), ("compile", 1e-2), ("bfloat16", 0.1)]
)
def test_fast_and_eager_updates_agree(speed, tolerance):
    batches, losses = as_pairs(grid_steps(8 * 16, 2, 1)).cuda().split(16), {}
    for mode in ("eager", speed):
        torch.manual_seed(0)
        learner = Learner(DLHFLoss(TileCopyModel(4, 4).cuda(), agreement=0.1), lr=1e-2, speed=mode)
        losses[mode] = []
        for index, batch in enumerate(batches):
            learner.scale_lr(1 / (1 + index))
            learner(batch)
            losses[mode].append(learner.report()["loss_dlhf"])
    assert learner.step.graphs
    assert losses[speed] == pytest.approx(losses["eager"], rel=tolerance)


def test_captured_collector_resamples_and_uses_updated_weights():
    collector = make_collector()
    propose = Accelerated(collector.propose, "fast", CUDA)
    *_, first, second = (propose()["segments"] for _ in range(7))
    assert propose.graphs and not first["observation"].equal(second["observation"])
    collector.world_model.write_bias.data[:, 2] += 100
    assert (propose()["segments", "next", "observation"][:, 0] == 2).all()


def test_an_estimator_that_cannot_be_captured_still_works():
    class HostEstimator(UncertaintyEstimator):
        def forward(self, td):
            return torch.tensor(td["action"].cpu().numpy() == 1).float().cuda()

    propose = Accelerated(
        make_collector(estimator=HostEstimator(), choose_actions=True).propose, "fast", CUDA
    )
    with pytest.warns(UserWarning, match="not captured"):
        batches = [propose() for _ in range(6)]
    assert (batches[-1]["segments", "action"] == 1).all()


def test_captured_planner_resamples_and_uses_updated_weights():
    env = GymnasiumBatch("toys:Reach-v0", num_envs=2)
    agent, bonuses = Agent(env).cuda(), Bonuses().cuda()
    score = OptimisticScore(agent.reward, agent.value, bonuses=bonuses)
    planner = UBP2Planner(agent.dynamics, score, env.action_spec, policy=agent.policy, horizon=2)
    state = add_planner_transforms(env, planner).reset()
    fast, eager = (Actor(planner, ExplorationType.RANDOM, speed) for speed in ("fast", "eager"))
    *_, first, second = (fast(state.clone())["action"] for _ in range(7))
    assert fast.compute_action.graphs and not first.equal(second)
    agent.reward.network.layers[-1].weight.data.mul_(-3)
    actions = []
    for actor in (fast, eager):
        torch.manual_seed(1)
        actions.append(actor(state.clone())["action"])
    torch.testing.assert_close(*actions, atol=1e-3, rtol=0)


@pytest.mark.filterwarnings("error:.*not captured")
@pytest.mark.parametrize(
    "overrides",
    [
        "",
        "preset=paper collector.shortlist=256",
        "preset=paper collector.shortlist=256 collector.apart=true",
        "env=acrobot",
        "teacher=person",
    ],
)
def test_a_repair_on_cuda_is_captured_and_loads_on_the_cpu(tmp_path, overrides):
    run("renew", tmp_path, f"device=cuda labels=640 {overrides}")
    assert not next(load_world_model(tmp_path).parameters()).is_cuda
    label_count = run("renew", tmp_path, f"device=cuda labels=1280 {overrides}")["labels"]
    assert label_count == 1280 or ("person" in overrides and 1200 < label_count < 1280)
    members = load_labels(tmp_path).comparisons.get("member", torch.zeros(0))
    assert members.unique().tolist() == ([1, 2, 3] if "apart" in overrides else [])


def test_evaluation_restores_the_cuda_generator():
    torch.cuda.manual_seed_all(7)
    model, steps = TileCopyModel(4, 4).cuda(), grid_steps(8)
    expected = torch.cuda.get_rng_state()
    with preserve_rng_state():
        torch.manual_seed(0)
    sample_predictions(model, steps)
    assert torch.cuda.get_rng_state().equal(expected)


@pytest.mark.filterwarnings("error:.*not captured")
@pytest.mark.parametrize("overrides", ["", "preset=paper agent.latent=16", "teacher=person"])
def test_a_task_on_cuda_is_captured_and_loads_on_the_cpu(tmp_path, overrides):
    run("ubp2", tmp_path, f"device=cuda steps=800 {overrides}")
    assert not load_policy(tmp_path)(TensorDict(observation=torch.zeros(4)))["action"].is_cuda
    assert run("ubp2", tmp_path, f"device=cuda steps=1000 labels=80 {overrides}")["labels"] == 80


@pytest.mark.filterwarnings("error:.*not captured")
@pytest.mark.parametrize("method", ["true_reward", "rune", "mrn mrn.every=8"])
def test_other_methods_on_cuda_are_captured_and_resume(tmp_path, method):
    overrides = f"device=cuda trainer.ask_from=320 trainer.ask_every=160 method={method}"
    run("ubp2", tmp_path, f"{overrides} steps=800")
    assert run("ubp2", tmp_path, f"{overrides} steps=960")["steps"] == 960


@pytest.mark.parametrize(
    "overrides",
    [
        "env=sliding3 teacher=person starts=data",
        "env=mountaincar teacher=person",
        "env=mountaincar teacher=person model=obstacles models.obstacles.place=[0] "
        "models.obstacles.velocity=[1]",
        "env=2048 teacher=person",
        "env=call:toys.Kiln env.survey=2000",
        "env=call:toys.Kiln env.survey=2000 teacher=person",
    ],
)
def test_each_env_type_is_repaired_on_cuda(tmp_path, overrides):
    small_run = "pool=500 validation=128 pretrain.fit.steps=20 evaluations=1 walk=2"
    for labels in (40, 56):
        run_overrides = f"device=cuda labels={labels} {small_run} {overrides}"
        label_count = run("renew", tmp_path, run_overrides, quick=False)["labels"]
        assert 2 * labels / 3 <= label_count <= labels  # the acceptance test may stop early
    assert not next(load_world_model(tmp_path).parameters()).is_cuda


@pytest.mark.filterwarnings("error:.*not captured")
@pytest.mark.parametrize("overrides", ["", "teacher=person", "method=pebble"])
def test_discrete_actions_are_learned_on_cuda(tmp_path, overrides):
    metrics = run("ubp2", tmp_path, f"device=cuda task=CartPole-v1 steps=800 {overrides}")
    assert metrics["labels"] == 40
