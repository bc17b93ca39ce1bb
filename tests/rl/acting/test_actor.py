"""The actor loop against real tables, with the test in the learner's place."""

import contextlib
import threading

import numpy as np
import pytest
import tree

from tests.support.agents import assert_same, configure, make_agent, tensors
from tests.support.runs import wait_for
from tests.support.tables import ENGINES, free_endpoint
from volley.envs.factory import make_envs
from volley.rl.acting.actor import Actor, ActorPlacement
from volley.rl.core.batch import Batch
from volley.rl.core.monitor import Monitor, Stopped
from volley.rl.core.prefetch import Prefetcher
from volley.rl.tables import engines
from volley.rl.tables.control import ControlServer, WeightsVersion
from volley.rl.tables.unroll_queue import UnrollQueue
from volley.rl.tables.unrolls import unpack, unroll_table

SHAPE = {"agent__envs": 3, "agent__unroll_steps": 5, "agent__minibatch_size": 15}


@contextlib.contextmanager
def acting(config, generation=0):
    agent, experience = make_agent(config), config.agent.experience
    placement = ActorPlacement(0, range(experience.slots), run_seed=1, restarts=0)
    engine = config.tables.engine
    with free_endpoint(engine) as shard, free_endpoint(engine) as chief:
        table = unroll_table(agent)
        server = engines.serve(shard, [table])
        queue = UnrollQueue(server, table, experience, generation)
        batches = Prefetcher(queue.take)
        control = ControlServer(chief, agent)

        def envs(version):
            return make_envs(config.env, placement.env_seeds(version.generation))

        def act():
            with contextlib.suppress(Stopped):
                Actor(make_agent(config), envs, placement, [shard], chief, Monitor()).run()

        actor = threading.Thread(target=act, daemon=True)
        actor.start()
        yield agent, placement, batches, control, server
        control.publish_stop()
        actor.join(60)
        assert not actor.is_alive()
        queue.stop()
        batches.close()
        server.stop()
        control.stop()


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("breakout", {"protocol": "classic", "env__max_episode_frames": 24}),
        ("breakout", {"env__max_episode_frames": 4, "env__grey": False}),
        ("breakout", {"env__max_episode_frames": 36, "env__stacked_frames": 1}),
        ("Nested", {"agent__lstm_units": 4}),
    ],
)
@pytest.mark.parametrize("engine", ENGINES)
def test_what_is_sampled_is_what_was_stepped(engine, env, settings):
    config = configure(env, tables__engine=engine, **SHAPE, **settings)
    with acting(config) as (agent, placement, batches, control, _):
        twin = make_envs(config.env, placement.env_seeds(0))
        timestep, endings = twin.reset(), 0
        for version in range(8):
            control.publish(WeightsVersion(0, version, 0))
            batch = batches.take()
            steps = unpack(tensors(Batch(batch.steps, batch.state)), agent.spec).steps
            for time in range(6):
                row = tree.map_structure(lambda rows, time=time: rows[time].numpy(), steps)
                assert_same(row._replace(action=(), extras=()), timestep.step)
                assert_same(batch.episode_return[time], timestep.episode_return)
                endings += row.is_last.sum()
                if time < 5:
                    timestep = twin.step(row.action)
    assert endings > 8


@pytest.mark.parametrize("lag", [0, 1, 2])
def test_round_k_is_played_with_the_weights_of_round_k_less_lag(lag):
    config = configure("Shortcut", **SHAPE, agent__lag_rounds=lag)
    with acting(config) as (agent, _, batches, control, _):
        for version in range(6):
            agent.policy["value_head/bias"].assign([100.0 * version])
            control.publish(WeightsVersion(0, version, 0))
            batch = batches.take()
            assert batch.origin.slot.tolist() == [0, 1, 2]
            assert set(batch.origin.round) == {version}
            assert set(np.round(batch.steps.extras["value"] / 100).flat) == {max(version - lag, 0)}


def test_a_new_generation_restarts_the_actor_and_old_items_are_dropped():
    config = configure("CartPole-v1", **SHAPE)
    with acting(config, generation=1) as (_, _, batches, control, server):
        control.publish(WeightsVersion(0, 0, 0))
        wait_for(lambda: server._items["unrolls"].inserts == 6)
        control.publish(WeightsVersion(1, 0, 0))
        batch = batches.take()
    assert set(batch.origin.generation) == {1} and batch.steps.is_first[0].all()
