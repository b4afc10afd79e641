"""PEBBLE: TorchRL's SAC on a learned reward, as a start for a method of your own.

python examples/pebble.py task=door-close
"""

from torchrl.objectives import SACLoss

from prefworld.collectors import PairSelector
from prefworld.data import Replay
from prefworld.modules import SACAgent
from prefworld.objectives import PreferenceLoss
from prefworld.trainers import (
    PebbleUpdates,
    TaskTrainer,
    command,
    make_env,
    make_report,
    make_task_feedback,
)


class MyUpdates(PebbleUpdates):
    def reward(self, steps, replay):
        """What SAC maximises, [N, 1]: state entropy until the first labels, then the reward.

        RuneUpdates adds a bonus here, and MrnUpdates extends `steps` instead.
        """
        return super().reward(steps, replay)


@command("ubp2", "method=pebble")
def main(recipe, run):
    if recipe.method != "pebble":
        raise ValueError(f"this script is PEBBLE: run prefworld-ubp2 method={recipe.method}")
    env = make_env(recipe, run)
    agent = SACAgent(env, **recipe.sac.agent).to(run.device)  # a policy and a reward ensemble

    temperature = {"alpha_init": recipe.sac.alpha, "target_entropy": agent.target_entropy}
    sac = SACLoss(agent.actor(), agent.critics(), loss_function="l2", **temperature)
    sac.make_value_estimator(gamma=recipe.discount)
    reward_loss = PreferenceLoss(agent.reward, step_cost=recipe.reward_loss.step_cost)
    updates = MyUpdates(agent, sac, reward_loss, **recipe.sac.updates)

    selector = PairSelector(
        agent.reward, Replay(recipe.replay, device=run.device), **recipe.selector
    )
    feedback = make_task_feedback(recipe, run)  # the Teacher that teacher= names, and its budget
    pebble = TaskTrainer(env, updates, selector, feedback, **recipe.trainer)

    report = make_report(recipe, run, pebble)
    run.train(pebble, report.evaluate)
    report.write(run)


if __name__ == "__main__":
    main()
