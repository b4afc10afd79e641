"""A new candidate generator: a prediction against the unchanged observation."""

import torch
from tensordict import TensorDict

from prefworld.collectors import CandidateGenerator, UncertaintyWeightedCollector
from prefworld.envs import MazeEnv, offline_transitions, start_states, validation_transitions
from prefworld.evaluation import outcome_error, predictions
from prefworld.modules import TileCopyModel
from prefworld.objectives import DLHFLoss
from prefworld.teachers import PersonTeacher
from prefworld.trainers import Feedback, RenewTrainer, RepairRecipe, pretrain

OUTCOME = ("next", "observation")


class PredictionOrNoChange(CandidateGenerator):
    """Queries whether each change that the pretrained model predicts happens at all."""

    def __call__(self, starts, context):
        actions = context.sample_actions(starts, horizon=1)
        steps = context.rollout(starts, actions, model=context.reference_model)
        predicted = context.select_data(steps)  # [N, 1]
        unchanged = predicted.copy().set(OUTCOME, predicted["observation"])
        is_change = (predicted[OUTCOME] != predicted["observation"]).flatten(1).any(1)
        # The collector multiplies each weight by its estimator's uncertainty, and then selects.
        segments = torch.stack([predicted, unchanged], 1)  # [N, 2, 1]
        return TensorDict(segments=segments, weight=is_change.float(), batch_size=[len(starts)])


torch.manual_seed(0)
env = MazeEnv(6)
recipe, held_out = RepairRecipe.for_env(env, teacher="person"), validation_transitions(env, 1000)

# The offline data hold no blocked move, so the pretrained model walks through walls.
model, offline = TileCopyModel.for_env(env), offline_transitions(env, 300, avoid=held_out)
is_move = (offline[OUTCOME] != offline["observation"]).flatten(1).any(1)
pretrain(model, offline[is_move], **recipe.pretrain.fit)

pool = start_states(env, 2000, avoid=held_out)
collector = UncertaintyWeightedCollector(
    model, pool, env.action_spec, candidates=PredictionOrNoChange(), queries_per_batch=16
)
feedback = Feedback(PersonTeacher(env.matching_outcome), budget=150)
trainer = RenewTrainer(collector, feedback, DLHFLoss(model, **recipe.loss), **recipe.repair)
for _ in trainer:
    pass
for name, version in (("pretrained", trainer.original), ("repaired", model)):
    error = outcome_error(predictions(version, held_out), held_out[OUTCOME])
    print(f"{name}: {error['exact_match']:.1%} exact match")
