"""A checked run that is ready for a launcher."""

import dataclasses
from pathlib import Path

from volley.common import keys
from volley.launch.config.cluster import Cluster
from volley.launch.config.run_config import RunConfig
from volley.launch.roles.job import inference_workers
from volley.launch.roles.role import CHIEF, Role
from volley.launch.supervisor.launch_spec import LaunchSpec


@dataclasses.dataclass(frozen=True)
class Plan:
    config: RunConfig
    launch_spec: LaunchSpec
    is_dry_run: bool
    key: str = dataclasses.field(default_factory=keys.generate, repr=False)

    @property
    def cluster(self) -> Cluster:
        return self.launch_spec.cluster

    @property
    def directory(self) -> Path:
        assert self.launch_spec.run_dir
        return Path(self.launch_spec.run_dir)

    @property
    def roles(self) -> list[Role]:
        return [Role(*role) for role in self.cluster.roles]

    @property
    def inference_workers(self) -> int:
        """Gives how many the chief will start on its own host. They are none of `roles`."""
        return inference_workers(self.config, None, self.cluster.learner.device == "gpu") or 0

    def on(self, cluster: Cluster) -> "Plan":
        return dataclasses.replace(
            self, launch_spec=dataclasses.replace(self.launch_spec, cluster=cluster)
        )

    def launch_spec_text(self, role: Role) -> str:
        """It holds the key, so it is for the role's standard input alone."""
        launch_spec = self.launch_spec if role == CHIEF else self.launch_spec.for_others()
        return dataclasses.replace(launch_spec, key=self.key).to_text()
