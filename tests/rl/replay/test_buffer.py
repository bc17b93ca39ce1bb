"""The replay buffer, with real tables: what goes in, what comes out, and what a save keeps."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf
import tree

from tests.support.agents import assert_same, configure, make_agent
from volley.common.errors import InputError
from volley.envs.factory import make_envs
from volley.rl.acting.rollout_worker import RolloutWorker
from volley.rl.core.batch import Batch
from volley.rl.core.monitor import Monitor
from volley.rl.distributed import ports
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.losses.value import importance_weights
from volley.rl.replay.buffer import ReplayBuffer
from volley.rl.replay.windows import unpack_windows
from volley.rl.replay.writer import WindowWriter
from volley.rl.storage import saved_replay
from volley.rl.tables.unrolls import join, unroll_table


class Listener(Monitor):
    def __init__(self):
        self.heard = ""

    def say(self, message):
        self.heard += message


@contextlib.contextmanager
def open_buffer(agent, folder, monitor=None):
    with ports.reserve() as holder:
        endpoint = Endpoint("run", holder.getsockname()[1])
        options = {"run_directory": folder, "every_seconds": 0, "is_resumed": True}
        buffer = ReplayBuffer(agent, unroll_table(agent), endpoint, monitor or Monitor(), **options)
        try:
            yield buffer
        finally:
            buffer.stop()


def play(config, agent, buffer, rounds):
    slots, connection, timesteps = range(config.agent.envs), buffer.server.connection, []
    writer = WindowWriter(agent, buffer.table, [connection], slots, Monitor())
    with contextlib.closing(make_envs(config.env, slots)) as envs:
        worker = RolloutWorker(agent, envs, slots, 7, Monitor())
        for _ in range(rounds):
            timesteps += [worker.step() for _ in range(config.agent.unroll_steps)]
            writer.write(timesteps[-config.agent.unroll_steps :])
            connection.flush()
    return timesteps


def fingerprints(batch):
    """Gives the bytes of each window."""
    rows = [np.asarray(leaf).swapaxes(0, 1) for leaf in tree.flatten(batch.steps)]
    leaves = rows + [np.asarray(leaf) for leaf in tree.flatten(batch.state)]
    return [b"".join(leaf[i].tobytes() for leaf in leaves) for i in range(len(rows[0]))]


SHORT_GAMES = {"env__max_episode_frames": 28, "env__screen_size": 24}
SEQUENCES = {"agent": "r2d2", "agent__lstm_units": 3, "agent__sequence_steps": 6}


@pytest.mark.parametrize(
    ("env", "unroll_steps", "settings"),
    [
        ("breakout", 16, {"agent": "apex", **SHORT_GAMES}),
        ("breakout", 1, {"agent": "dqn", "env__grey": False, **SHORT_GAMES}),
        ("breakout", 11, {**SEQUENCES, "agent__stride_steps": 4, **SHORT_GAMES}),
        ("Nested", 6, {**SEQUENCES, "agent__stride_steps": 1}),
        ("NestedAim", 12, {"agent": "sac"}),
    ],
)
def test_the_windows_sampled_are_just_those_played(tmp_path, env, unroll_steps, settings):
    shape = {"agent__envs": 3, "agent__unroll_steps": unroll_steps, "agent__minibatch_size": 100}
    uniform = {"agent__priority_exponent": 0, "agent__updates_per_call": 1}
    config = configure(env, **shape, **uniform, **settings)
    agent, experience = make_agent(config), config.agent.experience
    with open_buffer(agent, tmp_path) as buffer:
        timesteps = play(config, agent, buffer, rounds=34 // unroll_steps)
        size, samples = buffer.size, [buffer.sample() for _ in range(20)]

    played = []
    for start in range(0, len(timesteps) - experience.rows + 1, experience.stride_steps):
        steps = join([timestep.step for timestep in timesteps[start : start + experience.rows]], 0)
        is_skipped = steps.is_last[0] & experience.skips_last_rows
        windows = fingerprints(Batch(steps, timesteps[start].state))
        played += [window for window, skips in zip(windows, is_skipped, strict=True) if not skips]
    sampled = [
        w for each in samples for w in fingerprints(unpack_windows(each.windows, agent.spec))
    ]
    assert size == len(played) and set(sampled) == set(played)


def prioritized(**settings):
    shape = {"agent__envs": 1, "agent__unroll_steps": 5, "agent__return_steps": 1}
    sampling = {"agent__priority_exponent": 0.5, "agent__minibatch_size": 2000}
    config = configure("CartPole-v1", agent="dqn", **shape, **sampling, **settings)
    return config, make_agent(config)


def fresh_sample(buffer):
    return [buffer.sample() for _ in range(5)][-1]  # the others were on their way


def set_priorities(buffer, priorities):
    keys = np.unique(fresh_sample(buffer).keys)
    buffer.set_priorities(keys, np.float32(priorities))
    buffer.flush()
    fresh_sample(buffer)
    return keys


def test_sampling_frequencies_and_importance_weights_follow_their_formulas(tmp_path):
    config, agent = prioritized()
    with open_buffer(agent, tmp_path) as buffer:
        play(config, agent, buffer, rounds=1)
        keys = set_priorities(buffer, [1, 4, 9, 16])
        samples = [buffer.sample() for _ in range(10)]
    ranks = np.searchsorted(keys, np.concatenate([sample.keys for sample in samples]))
    expected = np.array([1, 2, 3, 4]) / 10
    np.testing.assert_allclose(np.bincount(ranks) / len(ranks), expected, atol=0.02)  # 5.8 sigma
    weights = (4 * expected[ranks[:2000]]) ** -0.4
    actual = importance_weights(samples[0].probabilities, tf.constant(0.4))
    np.testing.assert_allclose(actual, weights / weights.max(), rtol=1e-5)


def contents(buffer):
    sample = buffer.sample()
    _, first = np.unique(sample.keys, return_index=True)
    return tree.map_structure(lambda leaf: leaf.numpy()[first], sample)


def test_a_save_comes_back_with_its_priorities_and_a_damaged_one_falls_back(tmp_path):
    config, agent = prioritized()
    with open_buffer(agent, tmp_path) as buffer:
        for rounds in (1, 1, 2):
            play(config, agent, buffer, rounds)
            set_priorities(buffer, np.arange(buffer.size) + 1)
            buffer.save()
            saved = contents(buffer)
    older, newer = sorted((tmp_path / "replay").iterdir())
    with open_buffer(agent, tmp_path) as buffer:
        assert_same(contents(buffer)._replace(probabilities=()), saved._replace(probabilities=()))
        np.testing.assert_allclose(contents(buffer).probabilities, saved.probabilities)

    for save, size, words in [(newer, 8, "is back from"), (older, 0, "no saved replay")]:
        largest = max(save.iterdir(), key=lambda path: path.stat().st_size)
        largest.write_bytes(largest.read_bytes()[:-9])
        with open_buffer(agent, tmp_path, listener := Listener()) as buffer:
            assert buffer.size == size
        assert f"{save} is damaged" in listener.heard and words in listener.heard


def test_a_save_that_fails_is_a_warning_and_a_newer_format_is_refused(tmp_path):
    config, agent = prioritized()
    with open_buffer(agent, tmp_path, listener := Listener()) as buffer:
        play(config, agent, buffer, 1)
        (tmp_path / "replay").write_text("in the way")
        buffer.save()
        assert "the replay buffer was not saved" in listener.heard
        (tmp_path / "replay").unlink()
        buffer.save()
    (tmp_path / "replay/000001/manifest.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="has format 2"), open_buffer(agent, tmp_path):
        pass


def test_a_shard_without_a_directory_serves_and_saves_nothing():
    config, agent = prioritized()
    with open_buffer(agent, None) as buffer:
        play(config, agent, buffer, 1)
        buffer.save()
        assert buffer.size == 4 and not buffer.is_save_due


def test_slow_saves_come_seldom(tmp_path, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(saved_replay.time, "monotonic", lambda: clock[0])
    manager = saved_replay.ReplaySaver(tmp_path, "run", every_seconds=10)
    monkeypatch.setattr(manager, "_write", lambda _: clock.__setitem__(0, 6.0))
    manager.save(None, steps=1)
    clock[0] = 6 / 0.05
    assert not manager.is_due
    clock[0] = 6 / 0.02
    assert manager.is_due
