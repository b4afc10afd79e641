from .agent import Agent, TaskAgent
from .bonuses import Bonuses
from .distance_reward import DistanceReward
from .distributions import EnsembleDistribution, best_guess
from .dynamics.contact import ContactDynamics
from .dynamics.convnext import ConvNeXtModel, LatentLikelihood
from .dynamics.grid_adapter import GridAdapter
from .dynamics.mixed import MixedDynamics
from .dynamics.network import NetworkDynamics
from .dynamics.obstacles import ObstacleDynamics
from .dynamics.tile_copy import TileCopyModel
from .dynamics.tile_pointer import TilePointerModel
from .dynamics.vector import VectorDynamics
from .dynamics.vector_adapter import VectorAdapter
from .encoders import Encoded, Encoder, ImageEncoder
from .ensemble import Ensemble, WorldModel
from .heads import QEnsemble, RewardEnsemble, TerminationEnsemble
from .normalizer import Normalizer
from .policy import DiscretePolicy, Policy
from .rollouts import rollout
from .sac_agent import SACAgent
from .saving import load_policy, load_reward_model, load_world_model
from .state_action import StateActionMLP
from .uncertainty import (
    Doubt,
    EnsembleStd,
    EnsembleVariance,
    FeasibilityInformation,
    MutualInformation,
    PredictiveEntropy,
    RareChanges,
    UncertaintyEstimator,
)

__all__ = [
    "Agent",
    "Bonuses",
    "ContactDynamics",
    "ConvNeXtModel",
    "DiscretePolicy",
    "DistanceReward",
    "Doubt",
    "Encoded",
    "Encoder",
    "Ensemble",
    "EnsembleDistribution",
    "EnsembleStd",
    "EnsembleVariance",
    "FeasibilityInformation",
    "GridAdapter",
    "ImageEncoder",
    "LatentLikelihood",
    "MixedDynamics",
    "MutualInformation",
    "NetworkDynamics",
    "Normalizer",
    "ObstacleDynamics",
    "Policy",
    "PredictiveEntropy",
    "QEnsemble",
    "RareChanges",
    "RewardEnsemble",
    "SACAgent",
    "StateActionMLP",
    "TaskAgent",
    "TerminationEnsemble",
    "TileCopyModel",
    "TilePointerModel",
    "UncertaintyEstimator",
    "VectorAdapter",
    "VectorDynamics",
    "WorldModel",
    "best_guess",
    "load_policy",
    "load_reward_model",
    "load_world_model",
    "rollout",
]
