"""Evaluation of a repair, and its output files: models, metrics and plots."""

from collections import defaultdict
from copy import deepcopy
from functools import cached_property
from typing import Any, cast

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModule, TensorDictModuleBase
from torch import Tensor

from prefworld.envs import MarkovEnv
from prefworld.envs.markov import find_nearest
from prefworld.evaluation import (
    format_table,
    outcome_error,
    plot_curves,
    plot_predictions,
    predictions,
    sample_predictions,
)
from prefworld.evaluation.dynamics import find_common_errors
from prefworld.modules import NetworkDynamics
from prefworld.modules.dynamics.adapter import Adapter
from prefworld.modules.extras import import_object
from prefworld.modules.files import save_tensors
from prefworld.modules.modes import evaluation_mode, preserve_rng_state
from prefworld.modules.rollouts import rollout
from prefworld.modules.saving import MODEL_FILE, Saveable
from prefworld.teachers import Outcomes, PersonTeacher, RealismTeacher
from prefworld.teachers.person import PERCEPTUAL_THRESHOLD
from prefworld.trainers.repair.adaptation import distill
from prefworld.trainers.repair.loop import RenewTrainer
from prefworld.trainers.repair.progress import estimate_progress
from prefworld.trainers.repair.recipe import RepairRecipe
from prefworld.trainers.runs.run import Run

REJECTED_FILE, MISTAKES_FILE = "rejected_model.pt", "mistakes.png"
NETWORK_FILE, REJECTED_NETWORK_FILE = "network.pt", "rejected_network.pt"
CLIP_COUNT, CLIP_LENGTH, SHORT_CLIP_LENGTH = 1024, 20, 5
STOCHASTIC_CLIP_COUNT = 64  # fewer, because each step is compared with many sampled outcomes


class RepairReport:
    """Evaluates the original and the repaired world model, and writes a run's output files.

    Args:
        trainer: holds both models.
        env: gives the true outcomes, and renders observations.
        validation: transitions that were not used for training, ``[N]``.
    """

    def __init__(self, trainer: RenewTrainer, env: MarkovEnv, validation: TensorDictBase) -> None:
        self.trainer, self.env, self.validation = trainer, env, validation

    def compute_metrics(
        self, prediction: Tensor, model: TensorDictModuleBase | None = None
    ) -> dict[str, float]:
        """The validation metrics of a prediction.

        Args:
            prediction: the next observation of each validation transition, ``[N, ...]``.
            model: made the prediction; its samples and rollouts are scored too. None stands for
                the baseline that copies the observation.
        """
        start, action = self.validation["observation"], self.validation["action"]
        metrics = self.compute_errors(prediction, self.get_targets(prediction))
        if self.env.stochastic and self.env.has_simulator and not start.is_floating_point():
            samples = prediction if model is None else sample_predictions(model, self.validation)
            nearest = self.env.nearest_outcome(start, action, samples)
            metrics["possible"] = outcome_error(samples, nearest)["exact_match"]
        if self.uses_perceptual_threshold:
            is_diverged = self.find_diverged_steps(model)
            metrics["wrong_clips"] = is_diverged.any(1).float().mean().item()
            metrics["wrong_short_clips"] = (
                is_diverged[:, :SHORT_CLIP_LENGTH].any(1).float().mean().item()
            )
        return metrics

    def compute_errors(self, prediction: Tensor, target: Tensor) -> dict[str, float]:
        """The errors of the vector and grid components of ``prediction`` against ``target``."""
        errors: dict[str, float] = {}
        for components in zip(self.env.parts(prediction), self.env.parts(target), strict=True):
            errors |= outcome_error(*components)
        return errors

    def get_targets(self, prediction: Tensor) -> Tensor:
        """The true outcomes for ``prediction``; without a simulator, the nearest recorded ones."""
        start, action = self.validation["observation"], self.validation["action"]
        if self.env.has_simulator:
            return self.env.get_scored_outcome(start, action, prediction)
        recorded = self.validation["next", "observation"]
        if not self.env.stochastic:
            return recorded
        rows_by_input = defaultdict(list)
        for row, inputs in enumerate(zip(start.numpy(), action.numpy(), strict=True)):
            rows_by_input[b"".join(values.tobytes() for values in inputs)].append(row)
        nearest = recorded.clone()
        for rows in rows_by_input.values():
            outcomes = recorded[rows].unique(dim=0)
            nearest[rows] = outcomes[[find_nearest(outcomes, prediction[row]) for row in rows]]
        return nearest

    @property
    def uses_perceptual_threshold(self) -> bool:
        """Whether a simulated labeller judged vector observations by their visible difference."""
        is_vector = self.validation["observation"].is_floating_point()
        is_simulated = isinstance(self.trainer.feedback.teacher, PersonTeacher)
        return is_vector and is_simulated and self.env.has_simulator

    @cached_property
    def true_clips(self) -> TensorDictBase:
        """Simulator rollouts of random actions from validation states, ``[B, CLIP_LENGTH]``."""
        count = STOCHASTIC_CLIP_COUNT if self.env.stochastic else CLIP_COUNT
        start = self.validation.select("observation")[:count]
        with preserve_rng_state():
            torch.manual_seed(0)
            actions = self.env.action_spec.rand((CLIP_LENGTH, len(start))).transpose(0, 1)
        simulator = TensorDictModule(
            self.env.transition, ["observation", "action"], [("next", "observation")]
        )
        return rollout(simulator, start, actions)

    @torch.no_grad()
    def find_diverged_steps(self, model: TensorDictModuleBase | None) -> Tensor:
        """Where ``model``'s rollouts are visibly wrong, ``[B, T]``. None predicts no motion."""
        clips, start = self.true_clips, self.true_clips[:, 0].select("observation")
        if model is None:
            predicted = start["observation"].unsqueeze(1).expand_as(clips["observation"])
        else:
            device = self.trainer.collector.device
            with evaluation_mode(model):
                steps = rollout(model, start.to(device), clips["action"].to(device))
            predicted = steps["next", "observation"].cpu()
        target = clips["next", "observation"]
        if self.env.stochastic:  # use the feasible trajectory nearest to the predicted one
            segments = clips.copy().set(("next", "observation"), predicted).unsqueeze(1)
            target = RealismTeacher(self.env.nearest_outcome).compute_true_trajectory(segments)[
                :, 0
            ]
        distance = (self.env.landmarks(predicted) - self.env.landmarks(target)).norm(dim=-1)
        return ~(distance <= PERCEPTUAL_THRESHOLD).flatten(2).all(2)

    def evaluate(self) -> dict[str, float]:
        """The validation metrics of the model in training."""
        model = self.trainer.model
        metrics = self.compute_metrics(predictions(model, self.validation), model)
        if self.trainer.progress_queries:
            metrics["progress_estimate"] = estimate_progress(*self.trainer.count_recent_wins())
        return metrics

    def write(self, run: Run) -> None:
        """Write the models, plots and metrics to the directory of ``run``, and finish it."""
        trainer, result = self.trainer, self.trainer.result()
        is_rejected = result is not trainer.model
        cast(Saveable, trainer.original).save(run.folder / "pretrained_model.pt")
        cast(Saveable, result).save(run.folder / MODEL_FILE)
        if is_rejected:  # the rejection may be a false negative
            cast(Saveable, trainer.model).save(run.folder / REJECTED_FILE)
        else:
            (run.folder / REJECTED_FILE).unlink(missing_ok=True)

        before = predictions(trainer.original, self.validation)
        after = predictions(trainer.model, self.validation)
        baseline = self.compute_metrics(self.validation["observation"])
        pretrained = self.compute_metrics(before, trainer.original)
        repaired = self.compute_metrics(after, trainer.model)
        final = pretrained if is_rejected else repaired
        label_count = trainer.feedback.asked
        curves = {name: [(0, pretrained[name]), *run.curves.get(name, [])] for name in final}
        plotted = {name: [*curves[name], (label_count, repaired[name])] for name in curves}
        plot_curves(run.folder / "learning_curve.png", plotted, unit="labels", baselines=baseline)
        self.plot_errors(run, before, after, "repaired, rejected" if is_rejected else "repaired")

        by_action = self.score_actions(before if is_rejected else after)
        main_metric = next(name for name in ("exact_match", "wrong_clips", "mse") if name in final)
        test, collector = trainer.acceptance_test, trainer.collector
        metrics: dict[str, Any] = {
            "labels": label_count,
            "copy_baseline": baseline,
            "pretrained": pretrained,
            "repaired": repaired,
            "final": final,
            "errors_by_action": by_action,
            "held_out_accuracy": trainer.compute_held_out_accuracy(),
            "held_out_decided_labels": len(test.check_predictions().get("original", ())),
            "acceptance_wins_and_losses": test.count_wins(),
            "stored_held_out_labels": getattr(test.stored_held_out, "spent", 0),
            "teacher": trainer.feedback.teacher.summary(),
            "diagnoses": trainer.diagnoses,
            "kept_original": is_rejected,
            "curve": [*curves[main_metric], (label_count, final[main_metric])],
            "progress_curve": run.curves.get("progress_estimate", []),
            "start_states": len(collector.source.get_valid_observations(collector.context)),
            "true_steps": self.env.learner_steps,
            "validation_transitions": len(self.validation),
            "tabular": self.env.is_tabular,
        }
        if "verdict" in (pairs := trainer.feedback.store.comparisons):
            metrics["feasible_query_fraction"] = (pairs["verdict"] > 0).any(1).float().mean().item()
        rows = {
            "copy baseline": baseline,
            "pretrained (kept)" if is_rejected else "pretrained": pretrained,
            f"repaired, {label_count} labels" + (" (rejected)" if is_rejected else ""): repaired,
        }
        if (student := self.write_network(run)) is not None:
            prediction = predictions(student, self.validation)
            metrics["distilled"] = self.compute_metrics(prediction, student)
            rows["distilled" + (" (rejected)" if is_rejected else "")] = metrics["distilled"]
        summary = f"{format_table(rows)}\n{self.describe_validation()}"
        if by_action:
            summary += f"\n\n{format_table(by_action, 'kept model')}"
        if label_count:
            summary += f"\n{trainer.outcome()}"
        if is_rejected:
            summary += f" The repair is in {REJECTED_FILE}."
        run.finish(metrics, "\n".join([summary, *trainer.diagnoses.values()]))

    def write_network(self, run: Run) -> TensorDictModuleBase | None:
        """Save the repair of a user's network as its ``state_dict``, or a list of one for each.

        Returns:
            The distilled model, if the repair trained an adapter.
        """
        trainer, student = self.trainer, None
        for name in (NETWORK_FILE, REJECTED_NETWORK_FILE):
            (run.folder / name).unlink(missing_ok=True)
        if not isinstance(trainer.original, NetworkDynamics) or not trainer.updates:
            return None
        repaired, collector = trainer.model, trainer.collector
        if isinstance(repaired, Adapter):
            settings = cast(RepairRecipe, run.recipe).adapter.distillation
            if not settings.steps:
                return None
            with torch.no_grad(), evaluation_mode(repaired):
                states = collector.source.get_unbiased_source().sample(
                    settings.samples, collector.context
                )
            repaired = student = distill(repaired, states, collector.action_spec, **settings)
        weights = [deepcopy(x).cpu().state_dict() for x in cast(NetworkDynamics, repaired).networks]
        name = NETWORK_FILE if trainer.result() is trainer.model else REJECTED_NETWORK_FILE
        save_tensors(weights[0] if len(weights) == 1 else weights, run.folder / name)
        return student

    def score_actions(self, prediction: Tensor) -> dict[str, dict[str, float]]:
        """For each discrete action, the errors of ``prediction`` and the number of transitions."""
        target, by_action = self.get_targets(prediction), {}
        for action, name in enumerate(self.env.action_names):
            mask = self.validation["action"] == action
            if mask.any():
                errors = self.compute_errors(prediction[mask], target[mask])
                by_action[name] = errors | {"transitions": int(mask.sum())}
        return by_action

    def describe_validation(self) -> str:
        count = len(self.validation)
        if self.env.is_tabular:
            scope = "every state and action" if self.env.has_simulator else "the data"
            return (
                f"The env is tabular, so no state is held out: scored on {count} transitions that "
                f"cover {scope}, including those that were trained on."
            )
        clips = f", and {len(self.true_clips)} clips" if self.uses_perceptual_threshold else ""
        return f"Scored on {count} held-out transitions{clips}."

    def plot_errors(self, run: Run, before: Tensor, after: Tensor, title: str) -> None:
        """Plot errors of the pretrained model and, for grids, the most frequent remaining ones.

        Args:
            run: gives the output directory.
            before, after: the predictions of the pretrained and the repaired model, ``[N, ...]``.
            title: the heading for ``after``.
        """
        start, action = self.validation["observation"], self.validation["action"]
        predicted = {"pretrained": before, title: after}
        targets = {name: self.get_targets(prediction) for name, prediction in predicted.items()}
        correct_before, correct_after = (
            (predicted[name] == targets[name]).flatten(1).all(1).byte() for name in predicted
        )
        # Errors sort first. The value 2 sorts the rows that are already selected last.
        rows_before = correct_before.argsort(stable=True)[:3]
        rows_after = correct_after.index_fill(0, rows_before, 2).argsort(stable=True)[:1]
        rows_by_file = {"predictions.png": torch.cat([rows_before, rows_after])}
        (run.folder / MISTAKES_FILE).unlink(missing_ok=True)
        if not start.is_floating_point() and not correct_after.all():
            rows_by_file[MISTAKES_FILE] = find_common_errors(after, targets[title], action)
        renderer_name = run.recipe.human.draw
        render = (
            self.env.with_renderer(import_object(renderer_name)) if renderer_name else self.env.draw
        )
        for filename, rows in rows_by_file.items():
            plot_predictions(
                run.folder / filename,
                render,
                start[rows],
                list(map(Outcomes(render, self.env.action_names).name, action[rows])),
                targets[title][rows],
                {name: prediction[rows] for name, prediction in predicted.items()},
                {name: target[rows] for name, target in targets.items()},
            )
