"""An actor's role under central inference. Nothing here imports TensorFlow."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

from volley.envs.base import EnvSpec
from volley.envs.config import GAMES, AtariConfig, EnvConfig
from volley.envs.factory import make_envs_like
from volley.launch.roles import new_interpreter
from volley.launch.roles.channel import Channel
from volley.rl.acting.central.env_server import Share, serve_envs
from volley.rl.distributed.endpoint import Endpoint


@dataclasses.dataclass(frozen=True)
class CentralActor:
    index: int
    env: EnvConfig
    spec: EnvSpec
    shares: Sequence[Share]
    threads: int

    def run(self, restarts: int, channel: Channel) -> None:
        make_envs = functools.partial(make_envs_like, self.spec, self.env, threads=self.threads)
        channel.send(in_grace_period=False)
        serve_envs(self.shares, self.spec, make_envs, self.index, restarts, channel)

    def replace_process(self, restarts: int, channel: Channel) -> None:
        """Runs in place of a fork, which would keep its launcher's TensorFlow."""
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # for an environment that imports TensorFlow
        for threads in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
            os.environ.setdefault(threads, "1")
        argument = [self.to_json(), restarts]
        new_interpreter.replace_process(f"actor {self.index}", _main, argument, channel)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "env": vars(self.env),
            "spec": self.spec.to_json(),
            "shares": list(map(dataclasses.asdict, self.shares)),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "CentralActor":
        kind = AtariConfig if data["env"]["name"] in GAMES else EnvConfig
        env = kind(**data["env"])
        shares = [Share(**x | {"endpoint": Endpoint(**x["endpoint"])}) for x in data["shares"]]
        return cls(data["index"], env, EnvSpec.from_json(data["spec"]), shares, data["threads"])


def _main(argument: Sequence[Any], channel: Channel) -> None:
    actor, restarts = argument
    CentralActor.from_json(actor).run(restarts, channel)
