import math

import pytest
import torch
from torchrl.objectives import HardUpdate, SoftUpdate
from toys import Members, as_pairs, vector_steps

from prefworld.data import Replay, subsample_segments
from prefworld.envs import GymnasiumBatch
from prefworld.modules import Agent, Bonuses, Policy, RewardEnsemble, UncertaintyEstimator
from prefworld.objectives import (
    AgentLoss,
    BonusLoss,
    DLHFLoss,
    DynamicsLoss,
    LikelihoodLoss,
    PolicyLoss,
    PreferenceLoss,
    ValueLoss,
)
from prefworld.trainers import Learner


def make_constant_ensemble(value):
    return Members(lambda x, _: torch.full((*x.shape[:-1], 2, 1), value))


def make_unit_policy():
    return Policy(3, -torch.ones(2), torch.ones(2))


def test_truncation_bootstraps_and_termination_does_not():
    steps = vector_steps(2)
    steps["next", "terminated"] = torch.tensor([[True], [False]])
    steps["next", "truncated"] = torch.tensor([[False], [True]])
    loss = ValueLoss(
        make_constant_ensemble(10.0), make_unit_policy(), make_constant_ensemble(1.0), discount=0.5
    )
    assert loss.compute_target(steps).flatten().tolist() == [1, 6]


def test_targets_use_the_current_reward_also_after_the_replay_wraps():
    replay, reward = Replay(8), RewardEnsemble(3, 2)
    for step in vector_steps(21, 1):
        replay.add(step, torch.tensor([False]))
    loss, batch = (
        ValueLoss(make_constant_ensemble(0.0), make_unit_policy(), reward),
        replay.sample(16, 1),
    )
    before = loss.compute_target(batch)
    reward.offset -= 3
    torch.testing.assert_close(loss.compute_target(batch), before + 3)


def test_the_dynamics_loss_unrolls_its_own_predictions():
    windows = vector_steps(1, 2, features=1)
    windows["observation"] = torch.tensor([[[0.0], [99.0]]])
    windows["next", "observation"] = torch.tensor([[[3.0], [6.0]]])
    loss = DynamicsLoss(Members(lambda x, _: (x + 1).unsqueeze(-2)), decay=0.5)(windows)
    nll = [0.5 * error**2 + 0.5 * math.log(2 * math.pi) for error in (3 - 1, 6 - 2)]
    assert loss["loss_dynamics"].item() == pytest.approx((nll[0] + 0.5 * nll[1]) / 2)


def test_policy_converges_to_the_highest_value_action():
    policy, steps = make_unit_policy(), vector_steps(64)
    value = Members(lambda _, a: -(a - 0.4).square().sum(-1)[..., None, None])
    learner = Learner(PolicyLoss(policy, value), lr=3e-3)
    for _ in range(200):
        learner(steps)
    assert (policy(steps)["action"] - 0.4).abs().max() < 0.1


@pytest.mark.parametrize("options", [{}, {"latent": 16, "bins": 11, "terminates": True}])
def test_each_term_trains_its_own_component_and_compiles_without_a_graph_break(options):
    agent = Agent(GymnasiumBatch("Pendulum-v1"), hidden=[16], **options)
    loss = AgentLoss(agent, discount=0.9, target_rate=0.1, entropy=0.01, imitation=0.1)
    windows = vector_steps(8, 2).set("action", torch.rand(8, 2, 1))
    for key, term in torch.compile(loss, fullgraph=True, backend="eager")(windows).items():
        agent.zero_grad()
        term.backward(retain_graph=True)
        with_gradient = {
            name.split(".")[0] for name, p in agent.named_parameters() if p.grad is not None
        }
        component = key.removeprefix("loss_")
        assert component in with_gradient
        assert with_gradient <= (
            {component} if component == "policy" else {component, "dynamics", "encoder"}
        )


class ActionUncertainty(UncertaintyEstimator):
    def forward(self, td):
        return td["action"][..., 0] + 2


@pytest.mark.parametrize(("shift", "expected"), [(-3.0, 2.0), (3.0, 0.5)])
def test_lambda_rises_when_policy_uncertainty_falls_and_stays_bounded(shift, expected):
    agent = Agent(GymnasiumBatch("Pendulum-v1"), hidden=[16])
    bonuses = Bonuses(reward=0, value=0, dynamics_estimator=ActionUncertainty(), drift=2)
    loss = BonusLoss(bonuses, agent, target_rate=0)
    agent.policy.layers[-1].bias.data[..., 0] += shift
    learner = Learner(loss, lr=0.1, parameters=[bonuses.log_gain], after_step=loss.after_step)
    for _ in range(20):
        learner(vector_steps(32).set("action", torch.ones(32, 1)))
    assert bonuses.weight("dynamics").item() == pytest.approx(expected)
    assert bonuses.scale[1].item() == pytest.approx(3)


@pytest.mark.parametrize(
    ("weight", "bonus_decay", "expected_bonus"), [(3, 1, 3.0), (3, 0.5, 1.5), (0, 1, 0.0)]
)
def test_curiosity_adds_the_dynamics_bonus_to_the_reward(weight, bonus_decay, expected_bonus):
    agent = Agent(GymnasiumBatch("Pendulum-v1"), hidden=[16])
    for head in (agent.reward, agent.value):
        for parameter in head.network.layers[-1].parameters():
            parameter.data.zero_()
    bonuses = Bonuses(
        dynamics=weight, dynamics_estimator=ActionUncertainty()
    )  # σ is 2 for action 0
    options = {"discount": 0.9, "target_rate": 0.1, "entropy": 0}
    loss = AgentLoss(agent, bonuses=bonuses, curiosity=0.5, **options)
    loss.bonus_decay.fill_(bonus_decay)
    windows = vector_steps(8, 1).set("action", torch.zeros(8, 1, 1))
    terms = torch.compile(loss, fullgraph=True, backend="eager")(windows)
    assert terms["loss_value"].item() == pytest.approx(expected_bonus**2)


@pytest.mark.parametrize(("bonus_decay", "entropy_scale"), [(1, 1), (0.5, 0.6), (0, 0.2)])
def test_entropy_weight_decays_with_bonus_decay(bonus_decay, entropy_scale):
    agent, windows = Agent(GymnasiumBatch("Pendulum-v1"), hidden=[16]), vector_steps(8, 1)
    windows["action"] = torch.zeros(8, 1, 1)
    losses = []
    for options in ({"entropy": 2, "final_entropy_scale": 0.2}, {"entropy": 2 * entropy_scale}):
        loss = AgentLoss(agent, discount=0.9, target_rate=0.1, **options)
        loss.bonus_decay.fill_(bonus_decay)
        torch.manual_seed(0)
        losses.append(loss(windows)["loss_policy"].item())
    assert losses[0] == pytest.approx(losses[1], abs=1e-5)


def test_scale_changes_uses_the_standard_deviation_of_observed_changes():
    agent = Agent(GymnasiumBatch("Pendulum-v1"), hidden=[16], scale_changes=True)
    steps = vector_steps(2).set("action", torch.zeros(2, 1))
    steps["next", "observation"] = steps["observation"] + torch.tensor([[1, 0.1, 0], [-1, -0.1, 0]])
    agent.observe(steps)
    output_layer = agent.dynamics.network.layers[-1]
    output_layer.weight.data.zero_()
    output_layer.bias.data.fill_(1)
    change = agent.dynamics.predict(steps)["next", "observation"] - steps["observation"]
    assert change[0].tolist() == pytest.approx([1, 0.1, 0.002], abs=1e-5)


LOSSES = {
    "agent": lambda agent: AgentLoss(agent, discount=0.9, target_rate=0.1, entropy=0.01),
    "bonus": lambda agent: BonusLoss(Bonuses(), agent),
    "value": lambda agent: ValueLoss(agent.value, agent.policy, agent.reward),
    "policy": lambda agent: PolicyLoss(agent.policy, agent.value, imitation=1),
    "dynamics": lambda agent: DynamicsLoss(agent.dynamics),
    "likelihood": lambda agent: LikelihoodLoss(agent.dynamics, simplicity=1),
    "preference": lambda agent: PreferenceLoss(agent.reward, simplicity=1, shrinkage=1),
    "dlhf": lambda agent: DLHFLoss(agent.dynamics, agreement=1),
}


def make_pendulum_steps(*batch):
    return vector_steps(*batch).set("action", torch.rand(*batch, 1))


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_reads_its_in_keys_and_writes_its_out_keys_and_changes_no_model(name):
    agent = Agent(GymnasiumBatch("Pendulum-v1"), hidden=[8], terminates=True)
    loss = LOSSES[name](agent)
    batch = (
        as_pairs(make_pendulum_steps(4, 2, 3))
        if "label" in loss.in_keys
        else make_pendulum_steps(4, 2)
    )
    before = {key: value.clone() for key, value in loss.state_dict().items()}
    terms = torch.compile(loss, fullgraph=True, backend="eager")(batch.select(*loss.in_keys))
    torch.compiler.reset()  # all losses share one wrapper, which has a recompilation limit
    assert set(terms.keys()) == set(loss.out_keys)
    assert all(value.equal(before[key]) for key, value in loss.state_dict().items())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["agent", "value", "bonus"])
def test_torchrls_updaters_step_the_target_networks(name):
    agent = Agent(GymnasiumBatch("Pendulum-v1"), hidden=[8])
    loss = LOSSES[name](agent).to("cpu")
    soft, hard = SoftUpdate(loss, tau=0.25), HardUpdate(loss, value_network_update_interval=0)
    source = next((agent.policy if name == "bonus" else agent.value).parameters())
    target = next(
        value for key, value in loss.state_dict().items() if "slow" in key and "weight" in key
    )
    initial = target.clone()
    source.data += 4
    soft.step()
    torch.testing.assert_close(target, initial + 1)
    hard.step()
    torch.testing.assert_close(target, initial + 4)


def test_preference_loss_scales_subsampled_pairs_by_their_stride():
    actions = torch.tensor([0, 0.1]).view(1, 2, 1, 1).expand(1, 2, 6, 1)
    pairs = as_pairs(make_pendulum_steps(1, 2, 6).set("action", actions), [0.0])
    loss = PreferenceLoss(Members(lambda _, action: action.unsqueeze(-2)))
    for batch in (pairs, subsample_segments(pairs, 3)):
        assert loss(batch)["loss_preference"].item() == pytest.approx(math.log(1 + math.exp(0.6)))
