"""Planning in a world model: MPPI, beam search, value iteration, and a trajectory score."""

from prefworld.planners.beam import beam_search
from prefworld.planners.graph import GraphPlanner
from prefworld.planners.score import OptimisticScore
from prefworld.planners.ubp2 import UBP2Planner

__all__ = ["GraphPlanner", "OptimisticScore", "UBP2Planner", "beam_search"]
