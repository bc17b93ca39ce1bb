"""All that a user's own agent, loss, network or hook may import. This module imports TensorFlow."""

from volley.agents.base.configs import ReplayConfig, UnrollConfig
from volley.agents.base.network_agent import Loss, NetworkAgent
from volley.agents.dqn import Dqn, Rainbow
from volley.agents.impala import Impala
from volley.agents.ppo import Ppo
from volley.agents.pqn import Pqn
from volley.agents.r2d2 import R2d2
from volley.agents.sac import Sac
from volley.common.settings import setting
from volley.envs.games import Game
from volley.envs.step import Step
from volley.rl.core import actions
from volley.rl.core.agent import ActContext, Agent, UpdateContext
from volley.rl.core.batch import Batch, leap, transitions, without_last_row
from volley.rl.distributed.replicas import mean_share
from volley.rl.learning.hooks import EvaluationResult, Hook, Run
from volley.rl.losses.returns import lambda_returns
from volley.rl.networks.base import Network
from volley.rl.networks.distributions import Categorical, Gaussian
from volley.rl.networks.keras_dense import Dense

__all__ = [
    "ActContext",
    "Agent",
    "Batch",
    "Categorical",
    "Dense",
    "Dqn",
    "EvaluationResult",
    "Game",
    "Gaussian",
    "Hook",
    "Impala",
    "Loss",
    "Network",
    "NetworkAgent",
    "Ppo",
    "Pqn",
    "R2d2",
    "Rainbow",
    "ReplayConfig",
    "Run",
    "Sac",
    "Step",
    "UnrollConfig",
    "UpdateContext",
    "actions",
    "lambda_returns",
    "leap",
    "mean_share",
    "setting",
    "transitions",
    "without_last_row",
]
