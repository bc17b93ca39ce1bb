"""`volley sweep --launcher=ray`. Every node must see the sweep's folder."""

import functools
import math
from collections.abc import Sequence

import ray

from volley.common.errors import InputError
from volley.launch.config.cluster import Cluster
from volley.launch.launchers.ray_command import RayCommand, create_actor
from volley.launch.sweep import pool, run_process
from volley.launch.sweep.checks import CheckedRun
from volley.launch.sweep.configured_run import ConfiguredRun
from volley.launch.sweep.sweep_file import Options
from volley.launch.system import cores, ray_session


def train(
    schedule: pool.Schedule,
    runs: Sequence[CheckedRun],
    options: Options,
    cluster: Cluster,
    most: int,
) -> None:
    with ray_session.connect(cluster.ray.address):
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        gpus = options.gpus_per_run
        if gpus is None:
            gpus = any("GPU" in node for node in nodes)
        asked = {
            "CPU": options.cores_per_run or 1,
            "GPU": math.ceil(gpus) if gpus > 1 else float(gpus),
            "memory": int(max(run.memory_bytes for run in runs)),
        }
        fitting = sum(
            min(int(node.get(name, 0) / n) for name, n in asked.items() if n) for node in nodes
        )
        if not fitting and not (options.parallel and cluster.ray.address):
            has = {name: max(node.get(name, 0) for node in nodes) for name in asked}
            raise InputError(
                f"a run asks for {asked}, and Ray's nodes have at most {has}. If the cluster "
                "scales up, give `parallel` in the sweep file"
            )
        env = {**cluster.env_of("learner"), cores.CORES_VARIABLE: str(asked["CPU"])}

        def start(run: ConfiguredRun, _slot: int) -> RayCommand:
            actor = create_actor(
                num_cpus=asked["CPU"], num_gpus=asked["GPU"], memory=asked["memory"]
            )
            return RayCommand(actor, functools.partial(run_process.start, run.path, env))

        pool.train(schedule, min(options.parallel or fitting, most), start, options.drop_replay)
