"""The Ray actor that holds a role's resources, and runs its command where Ray has put it."""

import ray

from volley.launch.config.cluster import Cluster
from volley.launch.launchers.role_command import role_command
from volley.launch.launchers.role_process import News, TetheredProcess
from volley.launch.system import network


class RoleHost:
    def address(self, interface: str | None) -> str:
        return network.named(interface).address if interface else ray.util.get_node_ip_address()

    def start(self, cluster: Cluster, kind: str, index: int, launch_spec_text: str) -> None:
        self._process = TetheredProcess(role_command(cluster, kind, index), launch_spec_text)

    def poll(self) -> News:
        return self._process.poll()

    def release(self) -> None:
        self._process.release()
