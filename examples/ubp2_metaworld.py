"""Learn a Meta-World task by asking which of two clips does it better.

python examples/ubp2_metaworld.py
python examples/ubp2_metaworld.py task=window-close steps=60000 seed=1

The recipe holds every tuned value, after the overrides: add --cfg job to see them.
"""

from prefworld.collectors import PairSelector
from prefworld.data import Replay
from prefworld.modules import Agent, Bonuses
from prefworld.objectives import AgentLoss, BonusLoss, PreferenceLoss
from prefworld.planners import OptimisticScore, UBP2Planner
from prefworld.trainers import (
    AgentUpdates,
    Feedback,
    UBP2Trainer,
    command,
    make_env,
    make_report,
    make_task_teacher,
    make_trainer,
)


def make_ubp2_trainer(recipe, run):
    env = make_env(recipe, run)  # copies of the task side by side, as one GymnasiumBatch

    # Ensembles of dynamics, reward and value, and a policy. Assign to one to replace it.
    agent = Agent(env, **recipe.agent).to(run.device)
    reward_model = agent.on_observations(agent.reward)

    # A ReturnTeacher, which alone sees the true reward. Any Teacher can replace it.
    teacher = make_task_teacher(recipe, run)
    feedback = Feedback(teacher, budget=recipe.labels, store=run.stored_labels)

    # Queries are pairs of the agent's segments, mostly with a high or an uncertain return.
    replay = Replay(recipe.replay, device=run.device)
    selector = PairSelector(reward_model, replay, **recipe.selector)

    # Labels train the reward; transitions train the dynamics, the value and the policy.
    bonuses = Bonuses(**recipe.bonuses).to(run.device)
    reward_loss = PreferenceLoss(reward_model, **recipe.reward_loss)
    agent_loss = AgentLoss(agent, bonuses=bonuses, **recipe.agent_loss)
    bonus_loss = BonusLoss(bonuses, agent, **recipe.bonus_loss)
    updates = AgentUpdates(agent, agent_loss, reward_loss, bonus_loss, **recipe.updates)

    # The planner maximises the reward plus the disagreement of each of the three ensembles.
    terminal = {"value": agent.value, "termination": agent.termination}
    score = OptimisticScore(agent.reward, discount=recipe.discount, bonuses=bonuses, **terminal)
    priors = {"policy": agent.policy, "encoder": agent.encoder}
    planner = UBP2Planner(agent.dynamics, score, env.action_spec, **priors, **recipe.planner)
    return UBP2Trainer(env, planner, updates, selector, feedback, **recipe.trainer)


@command("ubp2")
def main(recipe, run):
    trainer = (make_ubp2_trainer if recipe.method == "ubp2" else make_trainer)(
        recipe, run
    )  # or a baseline
    report = make_report(recipe, run, trainer)  # runs episodes on goals of its own
    run.train(trainer, report.evaluate)
    report.write(run)


if __name__ == "__main__":
    main()
