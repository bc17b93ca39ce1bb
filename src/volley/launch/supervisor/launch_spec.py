"""All that a launcher hands to a role, so that the role's host needs none of the user's files."""

import base64
import dataclasses
import json
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from volley.common import settings
from volley.common.errors import InputError, check_format
from volley.launch.config.cluster import Cluster
from volley.launch.rundir.plugin_copies import Sources

FORMAT = 2


@dataclasses.dataclass(frozen=True)
class LaunchSpec:
    cluster: Cluster
    launch_id: str | None = None
    silence_seconds: float = 60.0  # a role stops if its launcher is silent for this long
    # Only the chief needs these. It passes on what the others need.
    run_dir: str | None = None
    layers: Sequence[Mapping[str, Any]] = ()
    plugins: Sources = dataclasses.field(default_factory=dict)
    # Only a spec that travels on standard input holds the key. Any other says where it is.
    key: str | None = dataclasses.field(default=None, repr=False)
    key_file: str | None = None

    def for_others(self) -> "LaunchSpec":
        return LaunchSpec(
            self.cluster, self.launch_id, self.silence_seconds, key_file=self.key_file
        )

    def to_text(self) -> str:
        """Gives one line that needs no quoting."""
        content = vars(self) | {"format": FORMAT, "cluster": settings.flatten(self.cluster)}
        return base64.b64encode(zlib.compress(json.dumps(content).encode(), 9)).decode()

    @classmethod
    def from_text(cls, text: str | bytes) -> "LaunchSpec":
        try:
            content = json.loads(zlib.decompress(base64.b64decode(text)))
            version = content.pop("format")
        except (ValueError, zlib.error, KeyError, AttributeError) as error:
            raise InputError(
                "--launch_spec was not written by a launcher, or is cut short"
            ) from error
        check_format("the launch spec", version, FORMAT)
        return cls(**content | {"cluster": settings.build_nested(Cluster, content["cluster"])})
