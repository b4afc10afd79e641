"""Losses, as TorchRL ``LossModule``s."""

from prefworld.objectives.agent import AgentLoss
from prefworld.objectives.bonus import BonusLoss
from prefworld.objectives.bradley_terry import bradley_terry_loss, preference_accuracy
from prefworld.objectives.distillation import DistillationLoss
from prefworld.objectives.dlhf import DLHFLoss
from prefworld.objectives.dynamics import DynamicsLoss
from prefworld.objectives.likelihood import LikelihoodLoss
from prefworld.objectives.meta_reward import MetaRewardLoss
from prefworld.objectives.policy import PolicyLoss
from prefworld.objectives.preference import PreferenceLoss
from prefworld.objectives.rehearsal import RehearsalLoss
from prefworld.objectives.reward_fit import fit_reward
from prefworld.objectives.true_reward import TrueRewardLoss
from prefworld.objectives.value import ValueLoss

__all__ = [
    "AgentLoss",
    "BonusLoss",
    "DLHFLoss",
    "DistillationLoss",
    "DynamicsLoss",
    "LikelihoodLoss",
    "MetaRewardLoss",
    "PolicyLoss",
    "PreferenceLoss",
    "RehearsalLoss",
    "TrueRewardLoss",
    "ValueLoss",
    "bradley_terry_loss",
    "fit_reward",
    "preference_accuracy",
]
