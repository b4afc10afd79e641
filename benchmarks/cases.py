"""The cases that ``speed.py`` times. Each maps a device and a speed to the function to time."""

from functools import partial
from itertools import product

import peers
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.envs import ExplorationType

from prefworld.collectors import PairSelector, UncertaintyWeightedCollector
from prefworld.collectors.selection import SELECTIONS
from prefworld.data import PreferenceStore, Replay, answers_to_pairs
from prefworld.envs import (
    MazeEnv,
    MountainCarEnv,
    PointMazeEnv,
    SokobanEnv,
    make_task,
)
from prefworld.modules import (
    Agent,
    Bonuses,
    DistanceReward,
    EnsembleVariance,
    MutualInformation,
    PredictiveEntropy,
    RareChanges,
    RewardEnsemble,
    TileCopyModel,
)
from prefworld.objectives import (
    AgentLoss,
    BonusLoss,
    DLHFLoss,
    LikelihoodLoss,
    PreferenceLoss,
    fit_reward,
)
from prefworld.planners import OptimisticScore, UBP2Planner, beam_search
from prefworld.teachers import PersonTeacher, RealismTeacher
from prefworld.trainers import (
    Feedback,
    Learner,
    RenewTrainer,
    RepairRecipe,
    TaskRecipe,
    make_datasets,
    make_loss,
    make_model,
    pretrain,
)
from prefworld.trainers.acceleration import Accelerated, compile_function
from prefworld.trainers.tasks.actor import Actor

DEFAULT_RECIPE = TaskRecipe.for_task("door-close", preset="default", device="cpu")
PAPER_RECIPE = TaskRecipe.for_task("door-close", preset="paper", device="cpu")


def make_steps(*batch, device):
    next_step = {
        "observation": torch.randn(*batch, 39),
        "reward": torch.randn(*batch, 1),
        "terminated": torch.zeros(*batch, 1, dtype=torch.bool),
    }
    td = {
        "observation": torch.randn(*batch, 39),
        "action": torch.rand(*batch, 4),
        "next": next_step,
    }
    return TensorDict(td, batch, device=device)


def make_pairs(count, length, device):
    label = torch.randint(2, (count,)).float()
    return TensorDict(
        segments=make_steps(count, 2, length, device=device),
        label=label,
        batch_size=[count],
        device=device,
    )


def make_planner_inputs(envs, horizon, device):
    is_init, plan = torch.zeros(envs, 1, dtype=torch.bool), torch.zeros(envs, horizon, 4)
    td = {"observation": torch.randn(envs, 39), "is_init": is_init, "_plan": plan}
    return TensorDict(td | {"_tdmpc2_prev_mean": plan}, [envs], device=device)


def make_tdmpc2_agent(members, device):
    """TD-MPC2's sizes: five Q-functions, and ``members`` models of dynamics and reward."""
    env = make_task("door-close")
    agent = Agent(env, **{**PAPER_RECIPE.agent, "members": members})
    agent.value = Agent(env, **PAPER_RECIPE.agent).value
    return agent.to(device), env.action_spec


def make_plan_call(device, speed, *, envs, members=1, horizon=3):
    agent, action_spec = make_tdmpc2_agent(members, device)
    bonuses = Bonuses().to(device) if members > 1 else None
    score = OptimisticScore(agent.reward, agent.value, bonuses=bonuses)
    planner = UBP2Planner(
        agent.dynamics,
        score,
        action_spec,
        policy=agent.policy,
        encoder=agent.encoder,
        horizon=horizon,
    )
    actor, inputs = (
        Actor(planner, ExplorationType.RANDOM, speed),
        make_planner_inputs(envs, horizon, "cpu"),
    )
    return lambda: actor(inputs.copy())


def make_update_call(device, speed):
    """One step of the agent, and one of the reward on as many transitions as TD-MPC2's sees."""
    agent, _ = make_tdmpc2_agent(1, device)
    loss = AgentLoss(agent, **PAPER_RECIPE.agent_loss)
    parameters = [
        value for name, value in agent.named_parameters() if not name.startswith("reward.")
    ]
    options = {
        "lr": PAPER_RECIPE.updates.lr,
        "max_norm": PAPER_RECIPE.updates.max_norm,
        "speed": speed,
    }
    agent_learner = Learner(
        loss, parameters=parameters, after_step=loss.value.update_target, **options
    )
    reward_learner = Learner(PreferenceLoss(agent.on_observations(agent.reward)), **options)
    windows, labelled = make_steps(256, 3, device=device), make_pairs(16, 24, device)
    return lambda: (agent_learner(windows), reward_learner(labelled))


def make_repair_round_call(device, speed, *, make_env=SokobanEnv, label_count=0, **settings):
    """A round of the trainer, with ``label_count`` stored labels: it queries and fits a batch."""
    env = make_env()
    overrides = {"labels": 10**7, "repair.guard": 0, "pretrain.fit.steps": 20}
    recipe = RepairRecipe.for_env(env, device=str(device), speed=speed, **overrides, **settings)
    teacher = RealismTeacher(env.nearest_outcome)
    if recipe.teacher == "person":
        teacher = PersonTeacher(env.matching_outcome, env.landmarks)
    feedback = Feedback(teacher, recipe.labels, device=device)
    model, data = make_model(recipe, env).to(device), make_datasets(recipe, env, feedback)
    pretrain(model, data.offline, **{**recipe.pretrain.fit, "speed": "eager"})
    pool = data.pool.to(device)
    collector = UncertaintyWeightedCollector(model, pool, env.action_spec, **recipe.collector)
    labelled = answers_to_pairs(teacher(collector.propose()))
    feedback.store.extend(labelled[torch.arange(label_count) % len(labelled)])
    trainer = RenewTrainer(collector, feedback, make_loss(recipe, collector), **recipe.repair)
    trainer.updates += trainer.count_updates_due()
    return partial(next, iter(trainer))


def make_reward_fit_call(device, speed, *, labels):
    return partial(
        fit_reward, DistanceReward(39, 4).to(device), make_pairs(labels, 25, device), size=1
    )


def make_ensemble_call(device, speed, *, rows):
    model = RewardEnsemble(39, 4, members=5, hidden=[256, 256]).to(device)
    batch = make_steps(rows, device=device)
    predict = torch.no_grad()(lambda inputs: model(inputs.copy())["members"])
    return partial(Accelerated(compile_function(predict, speed, device), speed, device), batch)


def make_grid_steps(*batch, device):
    observation, next_observation = torch.randint(7, (2, *batch, 10, 10))
    td = {
        "observation": observation,
        "action": torch.randint(4, batch),
        "next": {"observation": next_observation},
    }
    return TensorDict(td, batch, device=device)


def make_loss_step_call(device, speed, *, kind, count):
    """One gradient step of the loss ``kind``, at the default recipes' sizes on a CPU."""
    agent, model = Agent(make_task("door-close")).to(device), TileCopyModel(7, 4).to(device)
    labelled, bonuses = make_pairs(count, 20, device), Bonuses().to(device)
    loss, batch = {
        "dlhf": (
            DLHFLoss(model),
            labelled.clone().set("segments", make_grid_steps(count, 2, 1, device=device)),
        ),
        "likelihood": (LikelihoodLoss(model), make_grid_steps(count, device=device)),
        "preference": (PreferenceLoss(agent.reward), labelled),
        "agent": (
            AgentLoss(agent, **DEFAULT_RECIPE.agent_loss),
            make_steps(8 * count, 1, device=device),
        ),
        "bonus": (BonusLoss(bonuses, agent), make_steps(2 * count, device=device)),
    }[kind]
    parameters = [bonuses.log_gain] if kind == "bonus" else None
    return partial(Learner(loss, lr=1e-3, parameters=parameters, speed=speed), batch)


def make_estimator_call(device, speed, *, estimator_class, rows):
    with torch.no_grad():
        return partial(
            estimator_class(), TileCopyModel(7, 4).to(device)(make_grid_steps(rows, device=device))
        )


def make_selection_call(device, speed, *, rule, candidate_count):
    return partial(SELECTIONS[rule], torch.rand(candidate_count, device=device), 64)


def make_beam_search_call(device, speed, *, size):
    """Beam search through a maze of ``size``, on its true dynamics."""
    env, next_key = MazeEnv(size), ("next", "observation")
    dynamics = TensorDictModule(env.transition, ["observation", "action"], [next_key])
    score = OptimisticScore(TensorDictModule(env.solved, [next_key], ["reward"]))
    planner = UBP2Planner(dynamics, score, env.action_spec, horizon=4 * size)
    return partial(beam_search, planner, env.initial_states(1)[0])


def make_store_sample_call(device, speed, *, item_count):
    store = PreferenceStore(device=device)
    store.extend(make_pairs(item_count, 25, device))
    return partial(store.sample, 64)


def make_full_replay(item_count, device):
    replay, step = Replay(item_count, device=device), make_steps(200, device=device)
    for time in range(item_count // 200):
        replay.add(step, torch.full((200,), time % 100 == 99))
    return replay


def make_replay_sample_call(device, speed, *, item_count):
    return partial(make_full_replay(item_count, device).sample, 256, 3)


def make_pair_selection_call(device, speed, *, item_count):
    return partial(
        PairSelector(RewardEnsemble(39, 4).to(device), make_full_replay(item_count, device)), 16
    )


def make_arm_actions(env_count):
    return 2 * torch.rand(99, env_count, 4, generator=torch.Generator().manual_seed(0)) - 1


def make_meta_world_call(device, speed, *, env_count, workers=False):
    """One episode in each of ``env_count`` envs, including the reset."""
    env, actions = (
        make_task("door-close", num_envs=env_count, workers=workers),
        make_arm_actions(env_count),
    )

    def run_episode():
        td = env.reset()
        for action in actions:
            _, td = env.step_and_maybe_reset(td.set("action", action))

    return run_episode


def make_sokoban_call(device, speed, *, count):
    env = SokobanEnv()
    return partial(env.transition, env.initial_states(count), env.random_actions(count))


def make_case(make_call, make_peer_call=None, **options):
    """Both factories with ``options`` bound. The second is None for a case without a peer."""
    if make_peer_call is None:
        return partial(make_call, **options), None
    return partial(make_call, **options), partial(make_peer_call, **options)


def make_peer_plan_call(device, *, envs):
    return peers.make_tdmpc2_plan_call(make_planner_inputs(envs, 3, device))


def make_peer_update_call(device):
    return peers.make_tdmpc2_update_call(make_steps(256, 3, device=device))


def make_peer_meta_world_call(device, *, env_count):
    return peers.make_meta_world_call(make_arm_actions(env_count))


def make_peer_ensemble_call(device, *, rows):
    return peers.make_ensemble_call(make_steps(rows, device=device))


ESTIMATORS = (MutualInformation, EnsembleVariance, PredictiveEntropy, RareChanges)
ENV_SETTINGS = {
    "grid": {},
    "data": {"starts": "data"},
    "vector": {"make_env": MountainCarEnv},
    "obstacles": {"make_env": PointMazeEnv, "model": "obstacles"},
}
CASES = {
    "plan-1-env": make_case(make_plan_call, make_peer_plan_call, envs=1),
    "plan-8-envs": make_case(make_plan_call, make_peer_plan_call, envs=8),
    "plan-full-ubp2": make_case(make_plan_call, envs=1, members=5, horizon=7),
    "update": make_case(make_update_call, make_peer_update_call),
    "renew-step-paper": make_case(
        make_repair_round_call, preset="paper", collector={"queries_per_batch": 64}
    ),
    **{
        f"renew-round-{n}": make_case(make_repair_round_call, label_count=n) for n in (1600, 16_000)
    },
    **{
        f"person-{kind}-{n}": make_case(
            make_repair_round_call, teacher="person", label_count=n, **settings
        )
        for (kind, settings), n in product(ENV_SETTINGS.items(), (200, 2000))
    },
    **{f"reward-fit-{n}": make_case(make_reward_fit_call, labels=n) for n in (300, 3000)},
    **{f"beam-maze-{n}": make_case(make_beam_search_call, size=n) for n in (6, 16)},
    **{
        f"ensemble-{n}": make_case(make_ensemble_call, make_peer_ensemble_call, rows=n)
        for n in (16, 4096)
    },
    **{
        f"loss-{kind}-{n}": make_case(make_loss_step_call, kind=kind, count=n)
        for kind, n in product(("dlhf", "likelihood", "preference", "agent", "bonus"), (32, 512))
    },
    **{
        f"{estimator.__name__}-{n}": make_case(
            make_estimator_call, estimator_class=estimator, rows=n
        )
        for estimator, n in product(ESTIMATORS, (64, 1024))
    },
    **{
        f"select-{rule}-{n}": make_case(make_selection_call, rule=rule, candidate_count=n)
        for rule, n in product(("proportional", "top_k", "nucleus"), (512, 100_000))
    },
    **{
        f"select-pairs-{n}": make_case(make_pair_selection_call, item_count=n)
        for n in (100_000, 1_000_000)
    },
    **{
        f"store-sample-{n}": make_case(make_store_sample_call, item_count=n)
        for n in (1_000, 10_000)
    },
    **{
        f"replay-sample-{n}": make_case(make_replay_sample_call, item_count=n)
        for n in (100_000, 1_000_000)
    },
    **{
        f"sokoban-{n}": make_case(make_sokoban_call, peers.make_jumanji_call, count=n)
        for n in (128, 16_384)
    },
    **{
        f"meta-world-{n}": make_case(make_meta_world_call, make_peer_meta_world_call, env_count=n)
        for n in (1, 4, 16)
    },
    **{
        f"meta-world-{n}-workers": make_case(
            partial(make_meta_world_call, workers=True), make_peer_meta_world_call, env_count=n
        )
        for n in (4, 16)
    },
}
PERSON, GYMNASIUM = "teacher=person evaluations=1", "env=minigrid:MiniGrid-DoorKey-5x5-v0"
COMMANDS = {
    "run-renew": ("renew", "labels=1600"),
    "run-renew-person": ("renew", PERSON),
    "run-renew-person-10x": ("renew", f"{PERSON} labels=2000"),
    "run-renew-data": ("renew", f"{PERSON} starts=data"),
    "run-renew-gymnasium": ("renew", f"{PERSON} {GYMNASIUM}"),
    "run-ubp2": ("ubp2", "video=false"),
    "run-ubp2-person": ("ubp2", "teacher=person video=false"),
}
