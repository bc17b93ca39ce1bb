"""The CPU time that it takes to move a frame: everything but playing and training.

One actor plays an untrained policy, and exchanges real unrolls, windows and weights with real
tables in another process, which also samples and sets priorities as often as a learner would.
"""

import contextlib
import itertools
import math
import multiprocessing
import time
from collections.abc import Callable, Generator, Mapping
from multiprocessing.connection import Connection

import numpy as np

from volley.envs.factory import make_envs, probe_spec
from volley.launch.config.run_config import RunConfig
from volley.launch.roles.job import build_agent
from volley.launch.system import runtime
from volley.rl.acting.rollout_worker import RolloutWorker
from volley.rl.core.experience import Windows
from volley.rl.core.monitor import Monitor
from volley.rl.core.prefetch import Prefetcher
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.replay.buffer import ReplayBuffer
from volley.rl.replay.windows import window_table
from volley.rl.replay.writer import WindowWriter
from volley.rl.tables import engines
from volley.rl.tables.control import ControlClient, ControlServer, WeightsVersion
from volley.rl.tables.unroll_queue import UnrollQueue, UnrollWriter
from volley.rl.tables.unrolls import Origin, unroll_table

_WARM_UP_ROUNDS = 3


def measure(
    config: RunConfig,
    shard: Endpoint,
    control: Endpoint,
    steps: int,
    other_totals: Callable[[], Mapping[str, float]] = dict,
) -> dict[str, float]:
    """Gives each cost for one frame. It forks, so TensorFlow must not have started."""
    experience, processes = config.agent.experience, multiprocessing.get_context("fork")
    round_steps = experience.slots * experience.length_steps
    rounds = math.ceil(steps / round_steps)
    ours, theirs = processes.Pipe()
    learner = processes.Process(target=_learn, args=(config, shard, control, theirs))
    learner.start()
    theirs.close()
    try:
        runtime.start_tensorflow(threads=1, uses_gpu=False)
        with contextlib.closing(_act(config, shard, control, ours)) as totals:
            *_, before = (next(totals) for _ in range(_WARM_UP_ROUNDS))
            before |= other_totals()
            *_, after = (next(totals) for _ in range(rounds))
            after |= other_totals()
    finally:
        learner.kill()
    frames = rounds * round_steps * probe_spec(config.env).frames_per_step
    return {name: (after[name] - before[name]) / frames for name in after}


def _learn(config: RunConfig, shard: Endpoint, control: Endpoint, actor: Connection) -> None:
    """Does all that a learner does for a round but train, and answers with its CPU time."""
    runtime.start_tensorflow(threads=1, uses_gpu=False)
    agent, experience = build_agent(config, probe_spec(config.env)), config.agent.experience
    table, has_replay = unroll_table(agent), isinstance(experience, Windows)
    buffer = ReplayBuffer(agent, table, shard, Monitor()) if has_replay else None
    server = buffer.server if buffer else engines.serve(shard, [table])
    weights = ControlServer(control, agent)
    batches = Prefetcher(UnrollQueue(server, table, experience, generation=0).take)
    version, earned_samples = 0, 0.0
    weights.publish(WeightsVersion(0, version, 0))
    while actor.recv_bytes():
        for _ in range(experience.slots // experience.batch_unrolls):
            batches.take()
            version += 1
            weights.publish(WeightsVersion(0, version, 0))
        if buffer and buffer.size and isinstance(experience, Windows):
            windows = experience.slots * experience.length_steps / experience.stride_steps
            earned_samples += windows * experience.samples_per_insert
            while earned_samples >= experience.call_windows:
                earned_samples -= experience.call_windows
                keys, probabilities, _ = buffer.sample()
                if experience.is_prioritized:
                    buffer.set_priorities(np.asarray(keys), np.asarray(probabilities))
        actor.send_bytes(str(time.process_time()).encode())


def _act(
    config: RunConfig, shard: Endpoint, control: Endpoint, learner: Connection
) -> Generator[dict[str, float], None, None]:
    """Plays round after round, and yields the CPU times so far."""
    experience, monitor = config.agent.experience, Monitor()
    envs = make_envs(config.env, range(experience.slots))
    agent = build_agent(config, envs.spec, is_blank=True)
    queue, slots = unroll_table(agent), range(envs.size)
    replay = window_table(agent) if isinstance(experience, Windows) else None
    weights = ControlClient(control, agent, monitor)
    client = engines.connect(shard, [queue, replay] if replay else [queue], monitor)
    worker = RolloutWorker(agent, envs, slots, config.seed, monitor)
    unrolls = UnrollWriter(agent, queue, [client], slots)
    windows = WindowWriter(agent, replay, [client], slots, monitor) if replay else None
    playing_seconds = 0.0
    for round_ in itertools.count():
        weights.load(*weights.await_newest()[:2])
        start = time.process_time()
        timesteps = [worker.step() for _ in range(experience.length_steps)]
        last = worker.latest if windows else worker.peek()
        playing_seconds += time.process_time() - start
        if windows:
            windows.write(timesteps)
        origins = [Origin(0, round_, slot, 0, 0) for slot in slots]
        unrolls.write([*timesteps, last], origins, envs.take_statistics())
        client.flush()
        learner.send_bytes(b"done")
        yield {
            "playing_seconds": playing_seconds,
            "actor_seconds": time.process_time() - playing_seconds,
            "learner_seconds": float(learner.recv_bytes()),
        }
