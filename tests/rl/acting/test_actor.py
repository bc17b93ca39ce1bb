"""The actor loop against real tables, with the test in the learner's place."""

import contextlib
import functools
import threading

import numpy as np
import pytest
import tree

from tests.support.agents import assert_same, configure, make_agent, tensors
from tests.support.runs import wait_for
from volley.envs.factory import make_envs
from volley.rl.acting.actor import Actor, ActorPlacement, playing
from volley.rl.core.monitor import Monitor, Stopped
from volley.rl.core.step import Batch, Step
from volley.rl.distributed import ports
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.replay.layout import Tables
from volley.rl.tables.batches import BatchSource, Rounds
from volley.rl.tables.control import ControlServer, WeightsVersion
from volley.rl.tables.server import TableServer
from volley.rl.tables.unrolls import Origin, Unroll, unpack

SHAPE = {"agent__envs": 3, "agent__unroll_steps": 5, "agent__minibatch_size": 15}


@contextlib.contextmanager
def acting(config, generation=0):
    agent, experience = make_agent(config), config.agent.experience
    placement = ActorPlacement(0, range(experience.slots), run_seed=1, restarts=0)
    with ports.reserve() as first, ports.reserve() as second:
        replay, control = (Endpoint("run", each.getsockname()[1]) for each in (first, second))
        queue = Tables.of(agent).queue
        server = TableServer(replay, [queue])
        batches = BatchSource(server, queue, experience, generation)
        board = ControlServer(control, agent.policy, experience.lag_rounds)

        def act():
            with contextlib.suppress(Stopped):
                own, envs = make_agent(config), functools.partial(make_envs, config.env)
                worker = functools.partial(playing, own, envs, placement, Monitor())
                Actor(own, worker, placement, [replay], control, Monitor()).run()

        actor = threading.Thread(target=act, daemon=True)
        actor.start()
        yield agent, placement, batches, board
        board.publish_stop()
        actor.join(60)
        assert not actor.is_alive()
        batches.stop()
        server.stop()
        board.stop()


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("breakout", {"protocol": "classic", "env__max_episode_frames": 24}),
        ("breakout", {"env__max_episode_frames": 4, "env__grey": False}),
        ("breakout", {"env__max_episode_frames": 36, "env__stacked_frames": 1}),
        ("Nested", {"agent__lstm_units": 4}),
    ],
)
def test_what_is_sampled_is_what_was_stepped(env, settings):
    config = configure(env, **SHAPE, **settings)
    with acting(config) as (agent, placement, batches, board):
        twin = make_envs(config.env, [placement.seed(0, slot) for slot in placement.slots])
        shown, endings = twin.reset(), 0
        for version in range(8):
            board.publish(WeightsVersion(0, version, 0))
            batch = batches.take()
            steps = unpack(tensors(Batch(batch.steps, batch.state)), agent.spec).steps
            for time in range(6):
                row = tree.map_structure(lambda rows, time=time: rows[time].numpy(), steps)
                assert_same(row._replace(action=(), extras=()), Step.unanswered(shown))
                assert_same(batch.episode_return[time], shown.episode_return)
                endings += row.is_last.sum()
                if time < 5:
                    shown = twin.step(row.action)
    assert endings > 8


@pytest.mark.parametrize("lag", [0, 1, 2])
def test_round_k_is_played_with_the_weights_of_round_k_less_lag(lag):
    config = configure("Shortcut", **SHAPE, agent__lag_rounds=lag)
    with acting(config) as (agent, _, batches, board):
        for version in range(6):
            agent.policy["value_head/bias"].assign([100.0 * version])
            board.publish(WeightsVersion(0, version, 0))
            batch = batches.take()
            assert batch.origin.slot.tolist() == [0, 1, 2]
            assert set(batch.origin.round) == {version}
            assert set(np.round(batch.steps.extras["value"] / 100).flat) == {max(version - lag, 0)}


def test_a_new_generation_restarts_the_actor_and_old_items_are_dropped():
    with acting(configure("CartPole-v1", **SHAPE), generation=1) as (_, _, batches, board):
        board.publish(WeightsVersion(0, 0, 0))
        wait_for(lambda: batches._server._tables["unrolls"].info.num_unique_samples == 6)
        board.publish(WeightsVersion(1, 0, 0))
        batch = batches.take()
    assert set(batch.origin.generation) == {1} and batch.steps.is_first[0].all()


def test_rounds_order_by_slot_and_drop_repeats():
    rounds = Rounds(slots=2)

    def add(round_, slot, mark):
        rounds.add(Unroll(Origin(0, round_, slot, 0, 0), mark, (), (), ()))

    add(1, 0, "early")
    add(0, 1, "second")
    add(0, 1, "repeat")
    assert rounds.missing == 1
    add(0, 0, "first")
    assert [unroll.state for unroll in rounds.take()] == ["first", "second"]
    add(0, 1, "late")
    assert rounds.missing == 1
