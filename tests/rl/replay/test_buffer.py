"""The replay buffer, with real tables: what an actor plays is what a learner samples."""

import contextlib
import dataclasses
import itertools

import numpy as np
import pytest
import tensorflow as tf
import tree

from tests.support.agents import configure, make_agent, tensors
from tests.support.tables import ENGINES, Listener, connected, free_endpoint
from volley.common.errors import RunError
from volley.envs.factory import make_envs
from volley.launch.config.run_config import TablesConfig
from volley.rl.acting.rollout_worker import RolloutWorker
from volley.rl.core.batch import Batch
from volley.rl.core.monitor import Monitor
from volley.rl.losses.value import importance_weights
from volley.rl.replay.buffer import ReplayBuffer
from volley.rl.replay.windows import unpack_windows, window_table
from volley.rl.replay.writer import WindowWriter
from volley.rl.tables import engines
from volley.rl.tables.unrolls import join, unroll_table


@contextlib.contextmanager
def open_buffers(config, agent, folder, shards=1, monitor=None):
    """Gives the shards of a buffer, and a client of each."""
    with contextlib.ExitStack() as stack:
        buffers, clients, queue = [], [], unroll_table(agent, shards)
        for shard in range(shards):
            endpoint = stack.enter_context(free_endpoint(config.tables.engine))
            options = {"run_directory": folder, "every_seconds": 0, "is_resumed": True}
            options |= {"shard": shard, "shards": shards}
            buffers.append(ReplayBuffer(agent, queue, endpoint, monitor or Monitor(), **options))
            stack.callback(buffers[-1].stop)
            clients.append(stack.enter_context(connected(endpoint, buffers[-1].table)))
        yield buffers, clients


def play(config, agent, clients, rounds):
    slots, timesteps = range(config.agent.envs), []
    writer = WindowWriter(agent, window_table(agent, len(clients)), clients, slots, Monitor())
    with contextlib.closing(make_envs(config.env, slots)) as envs:
        worker = RolloutWorker(agent, envs, slots, 7, Monitor())
        for _ in range(rounds):
            timesteps += [worker.step() for _ in range(config.agent.unroll_steps)]
            writer.write(timesteps[-config.agent.unroll_steps :])
            for client in clients:
                client.flush()
    return timesteps


def fingerprints(batch):
    """Gives the bytes of each window."""
    rows = [np.asarray(leaf).swapaxes(0, 1) for leaf in tree.flatten(batch.steps)]
    leaves = rows + [np.asarray(leaf) for leaf in tree.flatten(batch.state)]
    return [b"".join(leaf[i].tobytes() for leaf in leaves) for i in range(len(rows[0]))]


SHORT_GAMES = {"env__max_episode_frames": 28, "env__screen_size": 24}
SEQUENCES = {"agent": "r2d2", "agent__lstm_units": 3, "agent__sequence_steps": 6}


def windows_played(timesteps, experience):
    """Yields each start's [T, slots] windows, and which of them the buffer takes."""
    for start in range(0, len(timesteps) - experience.rows + 1, experience.stride_steps):
        steps = join([timestep.step for timestep in timesteps[start : start + experience.rows]], 0)
        yield Batch(steps, timesteps[start].state), ~(steps.is_last[0] & experience.skips_last_rows)


def sampled(buffers, agent):
    samples = [buffer.sample() for buffer in buffers for _ in range(20)]
    return {w for each in samples for w in fingerprints(unpack_windows(each.windows, agent.spec))}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("env", "unroll_steps", "shards", "settings"),
    [
        ("breakout", 16, 1, {"agent": "apex", **SHORT_GAMES}),
        ("breakout", 1, 1, {"agent": "dqn", "env__grey": False, **SHORT_GAMES}),
        ("breakout", 11, 2, {**SEQUENCES, "agent__stride_steps": 4, **SHORT_GAMES}),
        ("Nested", 6, 1, {**SEQUENCES, "agent__stride_steps": 1}),
        ("Nested", 2, 1, {**SEQUENCES, "agent__stride_steps": 5}),
        ("NestedAim", 12, 2, {"agent": "sac"}),
    ],
)
def test_the_windows_sampled_are_just_those_played_also_after_a_save_and_in_the_other_engine(
    tmp_path, engine, env, unroll_steps, shards, settings
):
    shape = {"agent__envs": 3, "agent__unroll_steps": unroll_steps, "agent__minibatch_size": 100}
    uniform = {"agent__priority_exponent": 0, "agent__updates_per_call": 1}
    config = configure(env, tables__engine=engine, **shape, **uniform, **settings)
    agent = make_agent(config)
    with open_buffers(config, agent, tmp_path, shards) as (buffers, clients):
        timesteps = play(config, agent, clients, rounds=34 // unroll_steps)
        played = [
            window
            for windows, is_taken in windows_played(timesteps, config.agent.experience)
            for window in itertools.compress(fingerprints(windows), is_taken)
        ]
        assert sum(buffer.size for buffer in buffers) == len(played)
        assert sampled(buffers, agent) == set(played)
        for buffer in buffers:
            buffer.save_at_end()

    for other in engines.installed():
        resumed = dataclasses.replace(config, tables=TablesConfig(other))
        with open_buffers(resumed, agent, tmp_path) as (buffers, _):
            assert buffers[0].size == len(played) and sampled(buffers, agent) == set(played)


@pytest.mark.parametrize(
    "settings",
    [{"agent": "apex"}, {**SEQUENCES, "agent__stride_steps": 4, "agent__burn_in_steps": 1}],
)
def test_a_window_comes_with_the_priority_that_the_agent_gives_it_alone(settings):
    shape = {"agent__envs": 2, "agent__unroll_steps": 7, "agent__minibatch_size": 1000}
    config = configure("CartPole-v1", agent__priority_exponent=1, **shape, **settings)
    agent, expected = make_agent(config), {}
    with open_buffers(config, agent, None) as ((buffer,), clients):
        timesteps = play(config, agent, clients, rounds=4)
        sample = buffer.sample()
    for windows, is_taken in windows_played(timesteps, config.agent.experience):
        pairs = zip(fingerprints(windows), agent.priority(tensors(windows)).numpy(), strict=True)
        expected |= dict(itertools.compress(pairs, is_taken))
    drawn = [expected[each] for each in fingerprints(unpack_windows(sample.windows, agent.spec))]
    assert len(set(drawn)) > 3
    np.testing.assert_allclose(sample.probabilities, drawn / np.sum([*expected.values()]), 1e-4)


@pytest.mark.parametrize(("field", "value"), [("reward", np.inf), ("observation", np.nan)])
def test_a_round_with_a_value_that_is_not_finite_is_never_stored(field, value):
    config = configure("CartPole-v1", agent="dqn")
    agent = make_agent(config)
    with open_buffers(config, agent, None) as ((buffer,), clients):
        timesteps, size = play(config, agent, clients, rounds=1), buffer.size
        getattr(timesteps[3].step, field)[1] = value
        writer = WindowWriter(agent, buffer.table, clients, range(config.agent.envs), Monitor())
        with pytest.raises(RunError, match=f"NaN or infinity in its {field}"):
            writer.write(timesteps)
        clients[0].flush()
        assert buffer.size == size


def test_new_priorities_give_the_importance_weights_of_the_formula():
    shape = {"agent__envs": 1, "agent__unroll_steps": 5, "agent__return_steps": 1}
    sampling = {"agent__priority_exponent": 0.5, "agent__minibatch_size": 2000}
    config = configure("CartPole-v1", agent="dqn", **shape, **sampling)
    agent = make_agent(config)
    with open_buffers(config, agent, None) as ((buffer,), clients):
        play(config, agent, clients, rounds=1)
        keys = np.unique(buffer.sample().keys)
        buffer.set_priorities(keys, np.float32([1, 4, 9, 16]))
        sample = buffer.sample()
    weights = (4 * np.array([0.1, 0.2, 0.3, 0.4])[np.searchsorted(keys, sample.keys)]) ** -0.4
    actual = importance_weights(sample.probabilities, tf.constant(0.4))
    np.testing.assert_allclose(actual, weights / weights.max(), rtol=1e-5)


def test_a_shard_without_a_directory_serves_saves_nothing_and_says_that_it_starts_empty():
    config = configure("CartPole-v1", agent="dqn", agent__envs=1, agent__unroll_steps=8)
    agent, listener = make_agent(config), Listener()
    with open_buffers(config, agent, None, monitor=listener) as ((buffer,), clients):
        play(config, agent, clients, 1)
        buffer.save()
        assert buffer.size and not buffer.is_save_due
    assert "there is no saved replay buffer" in listener.heard
