"""`volley sweep --launcher=ray`. Every node must see the sweep's folder."""

import math
import signal
from collections.abc import Sequence
from typing import Any

import ray

from volley.common.errors import InputError
from volley.launch.config.cluster import Cluster
from volley.launch.sweep.checks import CheckedRun
from volley.launch.sweep.pool import Pool
from volley.launch.sweep.run_process import Training
from volley.launch.sweep.sweep_file import Options
from volley.launch.system import cores, ray_session
from volley.launch.system.display import say


def run(runs: Sequence[CheckedRun], options: Options, cluster: Cluster) -> None:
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
        host = ray.remote(Training).options(
            num_cpus=asked["CPU"], num_gpus=asked["GPU"], memory=asked["memory"]
        )
        env = {**cluster.env, cores.CORES_VARIABLE: str(asked["CPU"])}
        places = options.parallel or fitting
        Pool(
            runs, places, lambda run, _: _Hosted(host.remote(run.path, env)), options.drop_replay
        ).run()


class _Hosted:
    """A `Training` in a Ray actor. It has one call under way at any time."""

    def __init__(self, actor: Any) -> None:
        self._actor, self._call = actor, actor.poll.remote()

    def poll(self) -> int | None:
        if not ray.wait([self._call], timeout=0)[0]:
            return None
        try:
            status = ray.get(self._call)
        except ray.exceptions.RayError as error:
            say(f"Ray lost a run: {' '.join(str(error).split())}")
            status = -signal.SIGKILL
        if status is None:
            self._call = self._actor.poll.remote()
        else:
            ray.kill(self._actor)
        return status

    def stop(self) -> None:
        self._actor.stop.remote()
