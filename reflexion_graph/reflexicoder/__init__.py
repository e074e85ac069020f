"""A model that reviews and corrects its code within one reply: using it, and rewarding it."""

from reflexion_graph.reflexicoder.actor import ReflexiCoder
from reflexion_graph.reflexicoder.reward import Reward, RewardFunction, trajectory_reward
from reflexion_graph.reflexicoder.trajectory import Trajectory, parse_trajectory

__all__ = [
    "ReflexiCoder",
    "Reward",
    "RewardFunction",
    "Trajectory",
    "parse_trajectory",
    "trajectory_reward",
]
