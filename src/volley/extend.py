"""All that a user's own agent, loss, network or hook may import. This module imports TensorFlow."""

from volley.agents.base.actor_critic import Prediction
from volley.agents.base.configs import ReplayConfig, UnrollConfig
from volley.agents.base.horizon import AnnealingConfig
from volley.agents.base.network_agent import Loss, NetworkAgent
from volley.agents.base.q_learning import QOutput
from volley.agents.bbf import Bbf
from volley.agents.dqn import Dqn, Rainbow
from volley.agents.impala import Impala
from volley.agents.ppo import Ppo
from volley.agents.pqn import Pqn
from volley.agents.r2d2 import R2d2
from volley.agents.sac import Sac
from volley.common.settings import setting
from volley.envs.games import Game
from volley.envs.step import Step
from volley.launch.policy.loading import load_agent
from volley.rl.core import actions
from volley.rl.core.agent import ActContext, Agent, UpdateContext
from volley.rl.core.batch import Batch, leap, transitions, without_last_row
from volley.rl.distributed.replicas import mean_share
from volley.rl.distributed.replicas import total as replica_sum
from volley.rl.learning.hooks import EvaluationResult, Hook, Run
from volley.rl.losses.returns import lambda_returns
from volley.rl.losses.value import huber, of_action
from volley.rl.networks.augmentation import augment
from volley.rl.networks.base import Network
from volley.rl.networks.distributions import Categorical, Gaussian
from volley.rl.networks.keras_dense import Dense
from volley.rl.networks.targets import TargetNetwork

__all__ = [
    "ActContext",
    "Agent",
    "AnnealingConfig",
    "Batch",
    "Bbf",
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
    "Prediction",
    "QOutput",
    "R2d2",
    "Rainbow",
    "ReplayConfig",
    "Run",
    "Sac",
    "Step",
    "TargetNetwork",
    "UnrollConfig",
    "UpdateContext",
    "actions",
    "augment",
    "huber",
    "lambda_returns",
    "leap",
    "load_agent",
    "mean_share",
    "of_action",
    "replica_sum",
    "setting",
    "transitions",
    "without_last_row",
]
