"""Federated averaging from settings and clients' data to a run directory."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from volley.common import files, seeds
from volley.common.errors import InputError
from volley.common.settings import parse_number
from volley.envs.factory import probe_spec
from volley.launch.config import env_kwargs, init_from, offline
from volley.launch.config.resolve import portable, resolve
from volley.launch.roles.job import build_agent
from volley.launch.rundir.run_directory import RunDirectory
from volley.launch.system.display import say
from volley.rl.core import variables
from volley.rl.data.clients import Clients
from volley.rl.data.federated import FederatedAveraging
from volley.rl.data.recording import Recording
from volley.rl.storage import checkpoints
from volley.rl.storage.counters import Counters


def federate(
    clients: Clients,
    run_dir: str | Path,
    *,
    rounds: int,
    clients_per_round: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> list[dict[str, float]]:
    """Trains by federated averaging, saves a new run, and gives each round's metrics.

    Args:
        clients_per_round: how many are drawn for each round. The default is all.
        settings: as for `volley train`. The agent is `bc`, and the environment the recorded one.
    """
    rounds = parse_number("rounds", str(rounds), int, 1)
    drawn = len(clients) if clients_per_round is None else clients_per_round
    drawn = parse_number("clients_per_round", str(drawn), int, 1, len(clients))
    path = files.typed_path(run_dir)
    if path.exists():
        raise InputError(f"{path} exists. Give another run_dir")
    settings = env_kwargs.from_python(settings or {})
    recorded = offline.recorded_env(clients.pooled, portable(settings))
    layers = [{"agent": "bc", **recorded}, settings]
    config = resolve(*layers, defaults=init_from.defaults(layers))
    if config.hooks or config.tracker.name:
        raise InputError("hooks and trackers are for volley train. federate returns its metrics")
    spec = probe_spec(config.env)
    config.agent.check(spec)
    # It refuses clients of other games.
    spec = offline.open_recording(config, spec, clients.pooled).spec
    recordings = {client: Recording(clients[client], spec) for client in clients}
    agent = build_agent(config, spec)
    if config.init_from:
        say(init_from.load(agent, config))
    seed = seeds.derive(config.seed, seeds.Stream.MINIBATCHES)
    federation, generator = (
        FederatedAveraging(agent, seed),
        np.random.default_rng(seeds.derive(seed, 0)),
    )
    with files.creating_folder(path, overwrite=False) as folder:
        history = []
        for done in range(rounds):
            agent.scheduled_settings.advance(done / rounds)
            chosen = [clients.ids[i] for i in sorted(generator.permutation(len(clients))[:drawn])]
            history.append(federation.round({c: recordings[c] for c in chosen}, done / rounds))
        steps = int(sum(metrics["examples"] for metrics in history))
        counters = Counters(steps * spec.frames_per_step, steps, learner_steps=federation.updates)
        policy, state = variables.read(agent.published_variables), variables.read(agent.state)
        RunDirectory(folder).write_config(config.flat())
        manager = checkpoints.CheckpointManager(folder, config.checkpoint, frames=0)
        manager.save(checkpoints.Checkpoint(counters, {}, policy, state))
    return history
