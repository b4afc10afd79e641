import itertools

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector
from torchrl.data import Bounded, Categorical, Unbounded
from torchrl.envs import ExplorationType, set_exploration_type
from toys import Members

from prefworld.envs import GymnasiumBatch
from prefworld.modules import Agent, Bonuses, Policy
from prefworld.planners import OptimisticScore, UBP2Planner
from prefworld.trainers.tasks.actor import add_planner_transforms

UNIT_SPEC = Bounded(-1, 1, [1])
INTEGRATOR = Members(lambda x, a: (x + a).unsqueeze(-2))


def make_reward(function):
    return TensorDictModule(function, ["observation", "action"], ["reward"])


def make_states(*states):
    return TensorDict(
        observation=torch.tensor(states).float().unsqueeze(-1), batch_size=[len(states)]
    )


def plan_actions(planner, states=(0,)):
    torch.manual_seed(0)
    return planner(make_states(*states))["action"].flatten().tolist()


def make_agent_planner(env, **options):
    agent = Agent(env, hidden=[16], **options)
    score = OptimisticScore(
        agent.reward, agent.value, bonuses=Bonuses(), termination=agent.termination
    )
    sizes = {"horizon": 3, "samples": 32, "elites": 4, "iterations": 2, "correlation": 0.5}
    return UBP2Planner(
        agent.dynamics, score, env.action_spec, policy=agent.policy, encoder=agent.encoder, **sizes
    )


def test_planner_finds_the_optimum_of_a_linear_quadratic_problem():
    cost = 1.0  # the Riccati recursion for x' = x + a at a cost of x² + a², over 4 steps
    for _ in range(3):
        gain = cost / (1 + cost)
        cost = 1 + cost - cost * gain
    score = OptimisticScore(make_reward(lambda x, a: -(x**2) - a**2), discount=1)
    planner = UBP2Planner(INTEGRATOR, score, UNIT_SPEC, horizon=4, iterations=10, min_std=0.01)
    assert plan_actions(planner, (1, -0.5)) == pytest.approx([-gain, gain / 2], abs=0.02)


@pytest.mark.parametrize("goal", [[10.0, -3.0], [19.0, 0.004], [25.0, -2.9]])
def test_search_covers_the_action_range_and_stays_within_it(goal):
    low, high = torch.tensor([10, -3.0]), torch.tensor([20, 0.01])
    reward = make_reward(
        lambda _, a: -((a - torch.tensor(goal)) / (high - low)).abs().sum(-1, True)
    )
    planner = UBP2Planner(
        Members(lambda x, _: x.unsqueeze(-2)),
        OptimisticScore(reward),
        Bounded(low, high),
        horizon=1,
    )
    action = torch.tensor(plan_actions(planner))
    assert ((action - torch.tensor(goal).clamp(low, high)).abs() < 0.02 * (high - low)).all()
    with set_exploration_type(ExplorationType.RANDOM):
        noisy = planner(make_states(*[0] * 50))["action"]
    assert ((low <= noisy) & (noisy <= high)).all()


def test_action_is_invariant_to_a_reward_offset():
    def make_planner(offset):
        score = OptimisticScore(make_reward(lambda x, a: offset - (x + a - 0.3).abs()))
        return UBP2Planner(INTEGRATOR, score, UNIT_SPEC, horizon=2, iterations=2)

    assert plan_actions(make_planner(100)) == pytest.approx(plan_actions(make_planner(0)), abs=1e-3)


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("nan_above", [0.0, -0.95])
def test_nan_rollouts_never_become_elites(nan_above, relative):
    reward = make_reward(lambda _, a: (a - 1000).masked_fill(a > nan_above, torch.nan))
    planner = UBP2Planner(
        INTEGRATOR, OptimisticScore(reward), UNIT_SPEC, horizon=1, max_std=0.5, relative=relative
    )
    assert nan_above - 0.1 < plan_actions(planner)[0] <= nan_above


def test_rewards_after_a_termination_are_ignored():
    # Past 0.5 lies a large reward, or NaN, but the episode ends there.
    reward = make_reward(
        lambda x, a: torch.where(x > 0.5, 100.0, -a).masked_fill(x > 1.5, torch.nan)
    )
    termination_model = TensorDictModule(
        lambda x: x > 0.5, [("next", "observation")], [("next", "terminated")]
    )
    for termination, sign in ((None, 1), (termination_model, -1)):
        planner = UBP2Planner(
            INTEGRATOR, OptimisticScore(reward, termination=termination), UNIT_SPEC, horizon=3
        )
        assert sign * plan_actions(planner)[0] > 0.4


@pytest.mark.parametrize("kind", ["reward", "dynamics", "value"])
def test_raising_a_lambda_leads_to_the_uncertain_region(kind):
    def make_ensemble(name, mean):  # members disagree where the next state is positive
        def predict_members(x, a):
            spread = (x if name == "value" else x + a).relu() * (name == kind)
            return torch.stack([mean(x, a) + spread, mean(x, a) - spread], -2)

        return Members(predict_members)

    def make_planner(weight):
        bonuses = Bonuses(**{"reward": 0, "dynamics": 0, "value": 0, kind: weight})
        reward, value = (
            make_ensemble("reward", lambda _, a: -a),
            make_ensemble("value", lambda x, _: 0 * x),
        )
        policy = Policy(1, UNIT_SPEC.low, UNIT_SPEC.high)
        score = OptimisticScore(reward, value, bonuses=bonuses)
        return UBP2Planner(
            make_ensemble("dynamics", torch.add), score, UNIT_SPEC, policy=policy, horizon=1
        )

    assert plan_actions(make_planner(0.1))[0] < -0.9 and plan_actions(make_planner(5))[0] > 0.9
    with set_exploration_type(ExplorationType.DETERMINISTIC):
        assert plan_actions(make_planner(5))[0] < -0.9


def test_the_score_is_eq_1():
    def make_two_members(mean, std):
        return Members(
            lambda x, _: torch.tensor([[mean - std], [mean + std]]).expand(*x.shape[:-1], 2, 1)
        )

    bonuses = Bonuses(reward=0.1, dynamics=0.2, value=0.3)
    score = OptimisticScore(
        make_two_members(1.0, 2), make_two_members(10.0, 4), discount=0.5, bonuses=bonuses
    )
    planner = UBP2Planner(
        make_two_members(0.0, 3), score, UNIT_SPEC, policy=Policy(1, UNIT_SPEC.low, UNIT_SPEC.high)
    )
    actual = score(planner.imagine_rollouts(make_states(0), torch.zeros(1, 1, 2, 1)))
    assert actual.item() == pytest.approx(
        (1 + 0.5) * (1 + 0.1 * 2 + 0.2 * 3) + 0.25 * (10 + 0.3 * 4)
    )


def test_a_reset_clears_one_envs_warm_start_and_no_others():
    planner = UBP2Planner(
        INTEGRATOR,
        OptimisticScore(make_reward(lambda x, _: x)),
        UNIT_SPEC,
        horizon=3,
        min_std=0,
        max_std=0,
    )
    td = make_states(0, 0).set("_plan", torch.tensor([0.1, 0.2, 0.3]).view(1, 3, 1).repeat(2, 1, 1))
    planner(td.set("is_init", torch.tensor([[True], [False]])))
    torch.testing.assert_close(
        td["next", "_plan"][..., 0], torch.tensor([[0, 0, 0], [0.2, 0.3, 0]])
    )


def test_torchrl_collector_passes_the_warm_start_between_steps():
    env = GymnasiumBatch("toys:Reach-v0", num_envs=2)
    planner, warm_starts = make_agent_planner(env), []
    planner.register_forward_pre_hook(lambda _, args: warm_starts.append(args[0]["_plan"].clone()))
    collector = Collector(
        add_planner_transforms(env, planner), planner, frames_per_batch=50, total_frames=50
    )
    (batch,) = list(collector)
    assert batch.shape == (2, 25) and env.action_spec[0].is_in(batch["action"])
    assert warm_starts[-1].any() and not warm_starts[-5].any()  # step 20 begins an episode
    assert env.rollout(3, make_agent_planner(env)).shape == (2, 3)


def test_nested_dict_observations_work():
    def step_env(state, action):
        return state.apply(lambda x: x + action)

    dynamics = TensorDictModule(
        step_env, [("robot", "state"), "action"], [("next", "robot", "state")]
    )
    reward = TensorDictModule(
        lambda x: -(x - 0.5).abs(), [("next", "robot", "state", "x")], ["reward"]
    )
    planner = UBP2Planner(dynamics, OptimisticScore(reward), UNIT_SPEC, horizon=1)
    td = TensorDict({("robot", "state", "x"): torch.zeros(2, 1)}, [2])
    action = planner.set_keys(observation=("robot", "state"))(td)["action"]
    assert action.flatten().tolist() == pytest.approx([0.5, 0.5], abs=0.02)


def test_discrete_plans_match_brute_force():
    cell_rewards, displacements = torch.rand(5, 5), torch.tensor([[-1, 0], [0, 1], [1, 0], [0, -1]])

    def step_env(position, action):
        return (position + displacements[action]).clamp(0, 4)

    def compute_return(position, plan):
        total = 0
        for t, action in enumerate(plan):
            position = step_env(position, action)
            total += 0.9**t * cell_rewards[*position]
        return total

    dynamics = TensorDictModule(step_env, ["observation", "action"], [("next", "observation")])
    reward = TensorDictModule(
        lambda p: cell_rewards[p[..., 0], p[..., 1], None], [("next", "observation")], ["reward"]
    )
    planner = UBP2Planner(
        dynamics, OptimisticScore(reward, discount=0.9), Categorical(4), horizon=4
    )
    positions = torch.cartesian_prod(torch.arange(5), torch.arange(5))
    actions = planner(TensorDict(observation=positions, batch_size=[25]))["action"]
    for position, action in zip(positions, actions, strict=True):
        values = {
            plan: compute_return(position, plan) for plan in itertools.product(range(4), repeat=4)
        }
        assert max(v for plan, v in values.items() if plan[0] == action) == max(values.values())


@pytest.mark.parametrize("options", [{}, {"latent": 16, "bins": 11, "terminates": True}])
def test_a_plan_compiles_without_a_graph_break(options):
    env = GymnasiumBatch("toys:Reach-v0", num_envs=2)
    planner = make_agent_planner(env, **options)
    td, actions = add_planner_transforms(env, planner).reset(), []
    for plan in (planner, torch.compile(planner, fullgraph=True, backend="eager")):
        torch.manual_seed(0)
        actions.append(plan(td.clone())["action"])
    torch.testing.assert_close(*actions)


def test_unbounded_action_spec_raises():
    with pytest.raises(ValueError, match="unbounded"):
        UBP2Planner(INTEGRATOR, OptimisticScore(make_reward(torch.add)), Unbounded([1]))
