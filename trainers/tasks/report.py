"""Evaluation of a task run, and its output files: the policy, metrics, curves and a video."""

import sys
from collections.abc import Callable
from typing import cast

import torch
from PIL import Image
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import EnvBase, ExplorationType

from prefworld.evaluation import episode_scores, format_table, play, plot_curves
from prefworld.modules.modes import evaluation_mode, preserve_rng_state
from prefworld.modules.saving import POLICY_FILE, Saveable
from prefworld.trainers.runs.curves import Curves
from prefworld.trainers.runs.run import Run
from prefworld.trainers.tasks.actor import Actor
from prefworld.trainers.tasks.loop import TaskTrainer

CURVE_NAMES = ("return", "held_out_accuracy", "lambda_reward", "lambda_dynamics", "lambda_value")


def _select_curves(logged: Curves, final: dict[str, float]) -> Curves:
    """The curves to plot. Success is 0 at evaluations before the env first reported it."""
    curves = {name: logged[name] for name in CURVE_NAMES if name in logged}
    if "success" not in final:
        return curves
    success = dict(logged.get("success", ()))
    return {"success": [(step, success.get(step, 0.0)) for step, _ in curves["return"]]} | curves


class TaskReport:
    """Evaluates an agent without action noise, and writes a run's output files.

    :meth:`evaluate` scores the behaviour policy, which may be a planner. :meth:`write` scores the
    saved policy, which has no exploration bonus.

    Args:
        trainer: holds the agent.
        env: a separate instance of the task, for evaluation only.
        seed: seeds ``env`` at every evaluation. It must differ from the training seed.
        episodes: the number of episodes in each periodic evaluation.
        final_episodes: the number of episodes in the final evaluation.
        draw: renders a ``("privileged", "state")`` as a video frame. None disables the video.
    """

    def __init__(
        self,
        trainer: TaskTrainer,
        env: EnvBase,
        *,
        seed: int,
        episodes: int,
        final_episodes: int,
        draw: Callable[[Tensor], Image.Image] | None = None,
    ) -> None:
        self.simulator = env
        self.trainer, self.env, self.seed = trainer, trainer.prepare(env), seed
        self.episodes, self.final_episodes, self.draw = episodes, final_episodes, draw

    def run_episodes(self, count: int, actor: Actor | None = None) -> list[TensorDictBase]:
        """``count`` episodes of ``actor``, by default of the trainer's behaviour policy."""
        with preserve_rng_state():
            self.env.set_seed(self.seed)
            actor = actor or self.trainer.get_actor(ExplorationType.DETERMINISTIC)
            return play(self.env, actor, count)

    def compute_metrics(self, episodes: list[TensorDictBase]) -> dict[str, float]:
        """The metrics of ``episodes``, without success if the env has never reported it."""
        scores, envs = episode_scores(episodes), (self.simulator, self.trainer.simulator)
        if not any(getattr(env, "reports_success", True) for env in envs):
            scores = {"return": scores["return"]}
        return scores | self.compute_reward_accuracy()

    @torch.no_grad()
    def compute_reward_accuracy(self) -> dict[str, float]:
        held_out = self.trainer.feedback.held_out
        if not held_out.decided:
            return {}
        loss = self.trainer.updates.reward_loss
        with evaluation_mode(loss):
            accuracy = loss(held_out.pairs)["accuracy"]
        return {"held_out_accuracy": accuracy.item()}

    def evaluate(self) -> dict[str, float]:
        """The metrics of the current behaviour policy."""
        return self.compute_metrics(self.run_episodes(self.episodes))

    def write(self, run: Run) -> None:
        """Write the models, plots and metrics to the directory of ``run``, and finish it."""
        trainer = self.trainer
        policy, policy_step, selection_steps = trainer.result()
        trainer.agent.save(run.folder)
        cast(Saveable, policy).save(run.folder / POLICY_FILE)
        actor = Actor(policy, ExplorationType.DETERMINISTIC, "eager")
        episodes = self.run_episodes(self.final_episodes, actor)
        final = self.compute_metrics(episodes)
        if "success" in run.curves:
            final = {"success": 0.0, "success_at_end": 0.0} | final
        final_points = {name: [(trainer.steps, value)] for name, value in final.items()}
        curves = _select_curves(run.curves if "return" in run.curves else final_points, final)
        plot_curves(run.folder / "learning_curve.png", curves, unit="simulator steps")
        metrics = {
            "labels": trainer.feedback.asked,
            "steps": trainer.steps,
            "final": final,
            "held_out_decided_labels": trainer.feedback.held_out.decided,
            "teacher": trainer.feedback.teacher.summary(),
            "acting": "policy",
            "policy_step": policy_step,
            "trial_steps": selection_steps,
            "evaluation_episodes": len(episodes),
            "curve": curves.get("success", curves["return"]),
            "return_curve": curves["return"],
        }
        if successes := [success for _, success in curves.get("success", ())]:
            metrics["mean_success"] = sum(successes) / len(successes)
        summary = format_table(
            {f"policy after {trainer.steps} steps, {metrics['labels']} labels": final}
        )
        summary += f"\nScored on {len(episodes)} episodes"
        if "held_out_accuracy" in final:
            summary += f", and the reward on {trainer.feedback.held_out.decided} held-out labels"
        summary += "."
        if policy_step < trainer.steps:
            summary += (
                f"\nThe learned reward preferred the policy of step {policy_step}, so it was kept."
            )
        run.finish(metrics, summary)
        self.show_to_teacher(episodes[0], final)
        if self.draw is not None:
            self.save_video(run, self.draw, episodes[0]["privileged", "state"])

    def show_to_teacher(self, episode: TensorDictBase, final: dict[str, float]) -> None:
        teacher, text = self.trainer.feedback.teacher, "The agent has finished practising."
        if "success" in final:
            text += f" It succeeded in {final['success']:.0%} of its last attempts."
        teacher.show(episode.copy().set("next", episode.select("observation", "terminated")))
        teacher.announce(text, ended=True)

    def save_video(self, run: Run, render: Callable[[Tensor], Image.Image], states: Tensor) -> None:
        try:
            first, *rest = (render(state) for state in states[::2])
        except Exception as error:  # each OpenGL backend raises a different exception type
            print(f"No video: {error}. Try MUJOCO_GL=egl or osmesa.", file=sys.stderr)
            return
        first.save(run.folder / "video.gif", save_all=True, append_images=rest, duration=50, loop=0)
