"""``prefworld-reward``: learn a reward and a policy from logs and labels, with no simulator."""

from prefworld import trainers
from prefworld.trainers.commands.command import command
from prefworld.trainers.rewards.recipe import RewardRecipe


@command("reward")
def main(recipe: RewardRecipe, run: trainers.Run) -> None:
    # Deferred, so that --help does not import torch.
    from prefworld.collectors import PairSelector
    from prefworld.modules.saving import POLICY_FILE
    from prefworld.objectives import PreferenceLoss
    from prefworld.trainers.rewards.factories import (
        get_clip_length,
        load_trajectories,
        make_reward_feedback,
        make_reward_model,
    )
    from prefworld.trainers.rewards.loop import RewardTrainer
    from prefworld.trainers.rewards.policy import (
        evaluate_policy,
        train_policy,
        validate_policy_inputs,
    )
    from prefworld.trainers.rewards.report import predict_rewards, save_reward, write_report

    data = load_trajectories(recipe)
    if recipe.policy == "iql":
        validate_policy_inputs(recipe, data)
    model, feedback = make_reward_model(recipe, data), make_reward_feedback(recipe, run, data)
    selector = PairSelector(
        model, data.replay, length=get_clip_length(recipe, data), **recipe.selector
    )
    loss = PreferenceLoss(model)
    run.train(RewardTrainer(selector, feedback, loss, held_out=recipe.held_out), evaluate=dict)
    save_reward(run, model, feedback, data if recipe.relabel else None)

    policy_scores = {}
    if recipe.policy == "iql":
        policy = train_policy(recipe, data, predict_rewards(model, data.steps))
        policy.save(run.folder / POLICY_FILE)
        if recipe.task:
            policy_scores = evaluate_policy(recipe, policy)
    write_report(run, model, feedback, policy_scores)
