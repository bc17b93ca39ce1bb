"""From unrolls or windows to updates: one trainer for each kind of experience."""

from volley.rl.agent import Agent
from volley.rl.replay.layout import Tables
from volley.rl.strategies import Spread
from volley.rl.trainers.base import Trainer
from volley.rl.trainers.unrolls import UnrollTrainer
from volley.rl.trainers.windows import WindowTrainer
from volley.rl.watch import Watcher


def make_trainer(
    agent: Agent, tables: Tables, spread: Spread, seed: int, watcher: Watcher
) -> Trainer:
    """The agent must have been built in the scope of the spread's strategy, and restored."""
    kind = WindowTrainer if tables.replay else UnrollTrainer
    return kind(agent, tables.replay or tables.queue, spread, seed, watcher)
