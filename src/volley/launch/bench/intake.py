"""How many frames a second one learner takes in and trains on, from actors that only replay."""

import contextlib
import itertools
import multiprocessing
import time

from volley.envs.factory import make_envs, probe_spec
from volley.launch.config.run_config import RunConfig
from volley.launch.roles.job import build_agent
from volley.launch.system import cores, runtime
from volley.rl.acting.rollout_worker import RolloutWorker
from volley.rl.core.monitor import Monitor
from volley.rl.distributed.collective import Collective
from volley.rl.distributed.devices import choose_device
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.distributed.strategy import Strategy
from volley.rl.learning.learner import Learner
from volley.rl.learning.trainers import make_trainer
from volley.rl.storage.counters import Counters
from volley.rl.tables import engines
from volley.rl.tables.control import ControlServer, WeightsVersion
from volley.rl.tables.unroll_queue import UnrollQueue, UnrollWriter
from volley.rl.tables.unrolls import Origin, unroll_table

_WARM_UP_BATCHES = 12  # after which the mean screen is frozen


def frames_per_second(config: RunConfig, seconds: float) -> float:
    """For an on-policy agent. It forks, so TensorFlow must not have started."""
    with (
        engines.local_endpoint("bench", "native") as shard,
        engines.local_endpoint("bench", "native") as control,
    ):
        actor = multiprocessing.get_context("fork").Process(target=_replay, args=(config, shard))
        actor.start()
        try:
            return _learn(config, shard, control, seconds)
        finally:
            actor.kill()


def _learn(config: RunConfig, shard: Endpoint, control: Endpoint, seconds: float) -> float:
    runtime.start_tensorflow(threads=max(cores.allowed_cores() - 1, 1), uses_gpu=False)
    monitor, counters = Monitor(), Counters()
    strategy = Strategy.over(choose_device("cpu", "float32"))
    with strategy.tf_strategy.scope():
        agent = build_agent(config, probe_spec(config.env))
    table, weights = unroll_table(agent), ControlServer(control, agent)
    queue = UnrollQueue(engines.serve(shard, [table]), table, agent.config.experience, generation=0)
    trainer = make_trainer(agent, strategy, config.seed, monitor)
    learner = Learner(trainer, queue, None, Collective(monitor, 1, 0, shard.contact_seconds))
    start, version = time.perf_counter(), 0
    while version <= _WARM_UP_BATCHES or time.perf_counter() - start < seconds:
        if version == _WARM_UP_BATCHES:
            start, counters = time.perf_counter(), Counters()
        learner.await_unrolls()
        counters.count(learner.train(progress=0), agent.spec.frames_per_step)
        weights.publish(WeightsVersion(0, version := version + 1, counters.frames))
    return counters.frames / (time.perf_counter() - start)


def _replay(config: RunConfig, shard: Endpoint) -> None:
    """Plays one round, and writes it again and again."""
    runtime.start_tensorflow(threads=1, uses_gpu=False)
    slots, length = range(config.agent.experience.slots), config.agent.experience.length_steps
    with contextlib.closing(make_envs(config.env, slots)) as envs:
        agent = build_agent(config, envs.spec)
        worker = RolloutWorker(agent, envs, slots, config.seed, Monitor())
        timesteps = [*(worker.step() for _ in range(length)), worker.peek()]
    table = unroll_table(agent)
    client = engines.connect(shard, [table], Monitor())
    writer = UnrollWriter(agent, table, [client], slots)
    for round_ in itertools.count():
        writer.write(timesteps, [Origin(0, round_, slot, 0, 0) for slot in slots], ())
        client.flush()
