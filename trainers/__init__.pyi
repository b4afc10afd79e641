from . import hardware as hardware
from .commands import renew_command, reward_command, ubp2_command
from .commands.command import command
from .feedback import Feedback
from .learner import Learner
from .repair.adaptation import distill, make_adapter
from .repair.datasets import make_datasets
from .repair.factories import make_feedback, make_loss, make_model, make_teacher, prepare_model
from .repair.loop import RenewTrainer
from .repair.pretraining import pretrain
from .repair.recipe import RepairRecipe
from .repair.report import RepairReport
from .reward_fitters import (
    FullBatchRewardFitter,
    GradientRewardFitter,
    RewardFitter,
    TrueRewardFitter,
)
from .rewards.iql import make_offline_policy, train_iql
from .runs.labels import load_labels
from .runs.records import load_records
from .runs.run import Run
from .tasks.baselines import MrnUpdates, PebbleUpdates, RuneUpdates
from .tasks.factories import (
    make_env,
    make_report,
    make_sac_loss,
    make_task_feedback,
    make_task_teacher,
)
from .tasks.loop import TaskTrainer
from .tasks.methods import make_trainer
from .tasks.recipe import TaskRecipe
from .tasks.report import TaskReport
from .tasks.ubp2 import AgentUpdates, UBP2Trainer
from .tasks.updates import Updates

__all__ = [
    "AgentUpdates",
    "Feedback",
    "FullBatchRewardFitter",
    "GradientRewardFitter",
    "Learner",
    "MrnUpdates",
    "PebbleUpdates",
    "RenewTrainer",
    "RepairRecipe",
    "RepairReport",
    "RewardFitter",
    "Run",
    "RuneUpdates",
    "TaskRecipe",
    "TaskReport",
    "TaskTrainer",
    "TrueRewardFitter",
    "UBP2Trainer",
    "Updates",
    "command",
    "distill",
    "load_labels",
    "load_records",
    "make_adapter",
    "make_datasets",
    "make_env",
    "make_feedback",
    "make_loss",
    "make_model",
    "make_offline_policy",
    "make_report",
    "make_sac_loss",
    "make_task_feedback",
    "make_task_teacher",
    "make_teacher",
    "make_trainer",
    "prepare_model",
    "pretrain",
    "renew_command",
    "reward_command",
    "train_iql",
    "ubp2_command",
]
