"""Environments behind central inference. Each actor is a thread here."""

import contextlib
import math
import random
import threading

import numpy as np
import pytest
import tree

from tests.support import ordinary_tasks
from tests.support.agents import assert_same, configure, make_agent
from tests.support.runs import wait_for
from tests.support.tables import free_endpoint
from volley.agents import AGENTS
from volley.common import linux
from volley.envs import specs
from volley.envs.factory import make_envs, probe_spec
from volley.envs.games import random_play
from volley.envs.statistics import Moments
from volley.launch.system.cores import Placement
from volley.rl.acting.central.env_server import EnvServer, Share, serve_envs
from volley.rl.acting.central.exchange import Columns
from volley.rl.acting.central.remote_envs import RemoteEnvs
from volley.rl.acting.rollout_worker import RolloutWorker
from volley.rl.core.agent import step_spec
from volley.rl.core.monitor import Monitor, Stopped

ROWS = {0: slice(0, 1), 1: slice(1, 3)}
ROUND_STEPS = 5


class ActorThread(Monitor):
    def __init__(self, env, spec, endpoint, index, restarts):
        self.is_stopping, self.may_run = False, threading.Event()
        self.may_run.set()
        share = Share(endpoint, 3, ROWS[index].start, ROWS[index].stop)

        def serve():
            with contextlib.suppress(Stopped):
                serve_envs([share], spec, lambda x: make_envs(env, x), index, restarts, self)

        self._thread = threading.Thread(target=serve)
        self._thread.start()

    def heartbeat(self):
        self.may_run.wait()
        if self.is_stopping:
            raise Stopped

    def stop(self):
        self.is_stopping = True
        self.may_run.set()
        self._thread.join()


class Group(contextlib.ExitStack):
    def __init__(self, env, uses_tcp=False, patience_seconds=math.inf):
        super().__init__()
        self.env, self.spec, self._patience_seconds = env, probe_spec(env), patience_seconds
        self._endpoint = self.enter_context(free_endpoint("native", uses_tcp=uses_tcp))
        self.actors = [self.start_actor(index, restarts=0) for index in ROWS]
        self.envs = self.open()

    def start_actor(self, index, restarts):
        actor = ActorThread(self.env, self.spec, self._endpoint, index, restarts)
        self.callback(actor.stop)
        return actor

    def open(self):
        def seeds(rows, resets):
            return [slot + 10 * resets for slot in range(3)[rows]]

        options = {"round_steps": ROUND_STEPS, "patience_seconds": self._patience_seconds}
        envs = RemoteEnvs(self.spec, self._endpoint, ROWS, seeds, Monitor(), **options)
        return self.enter_context(contextlib.closing(envs))

    def step(self):
        return self.envs.step(np.zeros(3, self.spec.action.dtype))

    def first_observation(self, seeds):
        with contextlib.closing(make_envs(self.env, seeds)) as envs:
            return envs.reset().step.observation


@pytest.mark.parametrize(("uses_tcp", "is_one_host"), [(False, True), (True, True), (True, False)])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("breakout", {"env__max_episode_frames": 28}),
        ("NestedAim", {}),
        ("Taxi-v4", {"env__max_episode_frames": 7}),
        (f"{ordinary_tasks.__file__}:normalized", {}),
    ],
)
def test_they_play_just_as_the_same_environments_do_in_one_process(
    name, settings, uses_tcp, is_one_host, monkeypatch
):
    if not is_one_host:
        monkeypatch.setattr(linux, "host_identity", lambda: threading.current_thread().name)
    env = configure(name, **settings).env
    with Group(env, uses_tcp) as group, contextlib.closing(make_envs(env, range(3))) as own:
        plays = zip(random_play(group.envs, 0), random_play(own, 0), strict=True)
        for steps in range(4 * ROUND_STEPS + 1):
            remote, local = next(plays)
            assert remote.episode_info == dict(local.episode_info)
            assert_same(remote[:3], local[:3])
            if steps and steps % ROUND_STEPS == 0:
                assert_same(group.envs.take_statistics(), taken := own.take_statistics())
                for envs in (group.envs, own):
                    envs.load_statistics(
                        tuple(map(Moments.plus, own.spec.statistics, taken)), False
                    )
        shares_memory = {actor.shares_memory for actor in group.envs._actors.values()}
        assert shares_memory == {is_one_host and linux.IS_LINUX}


def test_a_replaced_actor_loses_only_its_own_games_which_count_as_none():
    with Group(configure("CartPole-v1").env) as group:
        group.envs.reset()
        before = group.step()
        group.actors[1].stop()
        group.start_actor(1, restarts=1)
        after = group.step()
        assert before.step.is_last.tolist() == after.step.is_first.tolist() == [False, True, True]
        assert not before.step.is_terminal.any()
        assert before.episode_steps.tolist() == [1, 0, 0]
        assert after.episode_steps.tolist() == [2, 0, 0]
        assert_same(after.step.observation[1:], group.first_observation([11, 12]))


def test_the_slots_of_an_actor_that_is_gone_give_filler_until_it_is_back():
    with Group(configure("CartPole-v1").env, patience_seconds=60) as group:
        group.envs.reset()
        group.actors[0].stop()
        assert group.step().step.is_filler.tolist() == [True, False, False]
        group.start_actor(0, restarts=1)
        wait_for(lambda: not group.step().step.is_filler[0], 30)
        assert group.step().episode_steps[0] == 1


def test_an_actor_that_is_busy_keeps_its_games_however_long_it_takes():
    with Group(configure("CartPole-v1").env, patience_seconds=2) as group:
        group.envs.reset()
        wait_for(lambda: not group.step().step.is_filler.any())
        group.actors[0].may_run.clear()
        threading.Timer(3, group.actors[0].may_run.set).start()
        assert not any(group.step().step.is_filler[0] for _ in range(2))


def test_global_generators_give_the_same_games_whatever_else_an_actor_plays():
    env = configure(f"{ordinary_tasks.__file__}:GlobalRandom").env
    spec, observed = probe_spec(env), []
    for is_disturbed in (False, True):
        with free_endpoint("native") as endpoint:
            server = EnvServer(
                Share(endpoint, 1, 0, 1),
                spec,
                lambda x: make_envs(env, x),
                Monitor(),
                takes_turns=True,
            )
            server.answer(1, {"kind": "reset", "seeds": [0], "statistics": [], "memory": None}, ())
            for number in range(2, 10):
                if is_disturbed:
                    np.random.random(), random.random()
                server.answer(number, {}, ())
            observed.append(server._answer)
            server.close()
    assert observed[0] == observed[1]


def test_actors_start_afresh_for_a_group_that_has_been_replaced():
    with Group(configure("CartPole-v1").env) as group:
        first = group.envs.reset()
        group.step()
        group.envs.close()
        assert_same(group.open().reset()[:3], first[:3])


@pytest.mark.parametrize("slots", [1, 2, 7, 16])
@pytest.mark.parametrize("workers", [0, 1, 3])
def test_groups_cover_each_slot_once_and_do_not_depend_on_the_actors(slots, workers):
    layouts = set()
    for actors in range(1, slots + 1):
        placement = Placement(actors, 1, 1, workers)
        groups = placement.inference_groups(slots)
        layouts.add(tuple(group.slots for group in groups))
        for actor in range(actors):
            rows = [(group, group.rows_by_actor.get(actor, slice(0))) for group in groups]
            played = tree.flatten([list(group.slots[own]) for group, own in rows])
            assert sorted(played) == list(placement.slots_of(actor, slots))
    assert len(layouts) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENTS)
def test_xla_compiles_every_agents_act_once(name):
    config = configure("NestedAim" if name == "sac" else "Nested", agent=name)
    agent = make_agent(config)
    with contextlib.closing(make_envs(config.env, range(2))) as envs:
        worker = RolloutWorker(agent, envs, range(2), 0, Monitor(), xla=True)
        steps = [worker.step().step]
        graph = worker._policy._graph
        worker.on_new_weights(frames=10**6)
        steps += [worker.step().step for _ in range(3)]
    assert worker._policy._graph is graph and graph.function_def.attr["_XlaMustCompile"].b
    for step in steps:
        specs.check(specs.with_leading(step_spec(agent)[0], 2), step, "a compiled step")


def test_a_missing_column_is_an_error_and_shifts_no_other():
    columns = Columns((specs.ArraySpec((), np.float32),) * 3, slots=1)
    with pytest.raises(ValueError, match="shorter"):
        columns.write(slice(None), [np.ones(1)] * 2)
