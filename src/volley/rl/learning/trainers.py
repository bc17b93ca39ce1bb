"""From unrolls or windows to updates: one trainer for each kind of experience."""

from volley.rl.core.agent import Agent
from volley.rl.core.monitor import Monitor
from volley.rl.distributed.strategy import Strategy
from volley.rl.learning.trainer import Trainer
from volley.rl.learning.unroll_trainer import UnrollTrainer
from volley.rl.learning.window_trainer import WindowTrainer
from volley.rl.replay.layout import Tables


def make_trainer(
    agent: Agent, tables: Tables, strategy: Strategy, seed: int, monitor: Monitor
) -> Trainer:
    """The agent must have been built in the scope of the strategy's strategy, and restored."""
    kind = WindowTrainer if tables.replay else UnrollTrainer
    return kind(agent, tables.replay or tables.queue, strategy, seed, monitor)
