"""How steps are stored: their columns, and the header in the schema's metadata."""

import dataclasses
import json
from typing import Any

import numpy as np
import pyarrow as pa

from volley.common.errors import InputError, check_format
from volley.envs import specs
from volley.envs.base import EnvSpec
from volley.envs.specs import ArraySpec, Nest
from volley.envs.step import FLAGS
from volley.rl.data import columns

FORMAT = 1

_KEY = b"volley.steps"


@dataclasses.dataclass(frozen=True)
class Header:
    spec: EnvSpec
    extras: Nest = ()
    env: dict[str, Any] = dataclasses.field(default_factory=dict)  # the `env.*` settings
    origin: dict[str, Any] = dataclasses.field(
        default_factory=dict
    )  # who played; only people read it

    @property
    def stored_observation(self) -> Nest:
        """Of a frame stack, a row holds only the newest screen."""
        observation = self.spec.observation
        if self.spec.is_frame_stack:
            return ArraySpec(observation.shape[1:], observation.dtype)
        return observation

    @property
    def column_specs(self) -> dict[str, ArraySpec]:
        return {
            **dict.fromkeys(("episode", "step", "actor"), ArraySpec((), np.int64)),
            **columns.named("observation", self.stored_observation),
            **columns.named("action", self.spec.action),
            **columns.named("action_mask", self.spec.action_mask),
            "reward": ArraySpec((), np.float32),
            "episode_return": ArraySpec((), np.float64),
            **dict.fromkeys(FLAGS, ArraySpec((), bool)),
            **columns.named("extras", self.extras),
        }

    def schema(self) -> pa.Schema:
        document = {
            "format": FORMAT,
            **self.spec.to_json(),
            "extras": specs.to_json(self.extras),
            "env": self.env,
            "origin": self.origin,
        }
        metadata = {_KEY: json.dumps(document, allow_nan=False)}
        return columns.schema_of(self.column_specs).with_metadata(metadata)


def read_header(schema: pa.Schema, where: str) -> Header | None:
    """Gives None for data that Volley did not record, or whose metadata a tool has dropped."""
    if _KEY not in (schema.metadata or {}):
        return None
    try:
        document = json.loads(schema.metadata[_KEY])
        check_format(where, document["format"], FORMAT)
        spec, extras = EnvSpec.from_json(document), specs.from_json(document["extras"])
        header = Header(spec, extras, dict(document["env"]), dict(document["origin"]))
        header.schema()
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, pa.ArrowException) as error:
        raise InputError(f"{where} has a damaged header ({error!r})") from error
    return header
