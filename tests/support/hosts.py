"""Test hosts: namespaces with their own name, addresses and mounts, on a switch of their own."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.runs import TASKS, Volley, sets, wait_for
from volley.common import keys

NAMES = ("head", "left", "right")
# For a login, which inherits nothing: the source under test may not be the installed one.
SOURCE_LINE = f"export PYTHONPATH={shlex.quote(os.environ.get('PYTHONPATH', ''))}"
_TASK = "SpotUntilDone"
_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
_KNOCK = "import socket, sys; socket.create_connection(tuple(sys.argv[1:]), 2); print(1)"
# A file for each, so that each must travel by itself.
_OWN_FILES = {
    "wrapper.py": """
import gymnasium
def tipping(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward + 20 * (reward > 1))
""",
    "schedule.py": "def rising(progress): return 0.01 + progress / 2",
    "hook.py": """
from volley import extend
class Counting(extend.Hook):
    def on_episode_end(self, run, episode):
        run.state["games"] = run.state.get("games", 0) + 1
        run.log("games", run.state["games"])
""",
}


def require(*programs):
    lacks = [name for name in ("ip", "nsenter", *programs) if not shutil.which(name, path=_PATH)]
    reason = "needs root" if os.geteuid() else f"needs {', '.join(lacks)}" if lacks else None
    if reason:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


class Host:
    def __init__(self, name, address, folder):
        self.name, self.address = name, address
        idle = ["unshare", "--net", "--uts", "--mount", "sh", "-c", "echo; exec cat"]
        self._holder = subprocess.Popen(idle, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._holder.stdout.readline()
        self.pid = self._holder.pid
        network = Path(f"/proc/{self.pid}/ns/net")
        # Held until `close` is through, or another test's new host could get the same number.
        self._network, self._network_file = network.readlink(), network.open()
        self.prefix = ["nsenter", f"--target={self.pid}", "--net", "--uts", "--mount"]
        self.prefix += ["env", f"--chdir={folder}", f"PATH={_PATH}"]
        self._folder = folder
        self._daemons = []
        self._spared = {self.pid}
        self.shell(f"hostname {name} && ip link set lo up")

    def shell(self, line, check=True):
        result = subprocess.run([*self.prefix, "sh", "-c", line], capture_output=True, text=True)
        assert not (check and result.returncode), f"{line}\n{result.stdout}{result.stderr}"
        return result.stdout

    def reaches(self, address, port):
        return bool(self.shell(f"{sys.executable} -I -c '{_KNOCK}' {address} {port}", check=False))

    def listening_ports(self):
        lines = self.shell("ss -Hltn").splitlines()
        return {int(line.split()[3].rpartition(":")[2]) for line in lines}

    def serve(self, *command):
        """Starts a daemon that stays in the foreground."""
        with (self._folder / f"{self.name}-{Path(command[0]).name}.log").open("ab") as log:
            daemon = subprocess.Popen(
                [*self.prefix, *map(str, command)], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self._daemons.append(daemon)
        self._spared.add(daemon.pid)

    def processes(self, naming=""):
        """All that the test has started here, but for the daemons, whose command line has this."""
        found = []
        for pid in set(psutil.pids()) - self._spared:
            with contextlib.suppress(OSError):
                is_here = Path(f"/proc/{pid}/ns/net").readlink() == self._network
                if is_here and naming.encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
                    found.append(pid)
        return found

    def count_all_as_daemons(self):
        self._spared.update(self.processes())

    def signal_all(self, number):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def crash(self):
        self.signal_all(signal.SIGSTOP)  # so that none has time to notice another's end
        wait_for(lambda: self.signal_all(signal.SIGKILL) or not self.processes())

    @contextlib.contextmanager
    def cut_off(self):
        """Packets vanish, and nobody is told."""
        rules = ["add table inet cut"]
        for hook, side in (("input", "iif"), ("output", "oif")):
            rules.append(f"add chain inet cut {hook} {{ type filter hook {hook} priority 0; }}")
            rules.append(f"add rule inet cut {hook} {side} eth0 drop")
        self.shell(f"nft {shlex.quote('; '.join(rules))}")
        yield
        self.shell("nft delete table inet cut")

    def close(self):
        self._spared = set()
        self.crash()
        for process in (self._holder, *self._daemons):
            process.communicate()
        self._network_file.close()


class Site:
    """Three hosts on 10.77.0.0/24. Only `head` sees `home`, with the run and the plug-ins in it."""

    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"
        self.home.mkdir()
        shutil.copy(TASKS, self.home)
        self.volley = Volley(self.home)
        self.run = self.volley.run
        self.switch = Host("switch", None, folder)
        self.switch.shell("ip link add br0 type bridge && ip link set br0 up")
        self.hosts = [Host(name, f"10.77.0.{i}", folder) for i, name in enumerate(NAMES, 1)]
        self.head, self.left, self.right = self.hosts
        names = [f"{host.address} {host.name}\n" for host in self.hosts]
        (folder / "hosts").write_text("".join(["127.0.0.1 localhost\n", *names]))
        for host in self.hosts:
            self.connect(host, "eth0", f"{host.address}/24")
            host.shell("mount --bind hosts /etc/hosts")
        for host in (self.left, self.right):
            host.shell("mount -t tmpfs hidden home")

    def connect(self, host, interface, address):
        cable = f"{host.name}-{interface}"
        self.switch.shell(
            f"ip link add {cable} type veth peer name {interface} netns {host.pid} && "
            f"ip link set {cable} master br0 up"
        )
        host.shell(f"ip address add {address} dev {interface} && ip link set {interface} up")

    def serve_ssh(self):
        """Starts sshd on every host, and gives a cluster file's `ssh` section."""
        require("sshd", "ssh")
        key, config = self.folder / "key", self.folder / "sshd_config"
        self.head.shell("ssh-keygen -q -t ed25519 -N '' -f key")
        config.write_text(
            f"HostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nPidFile none\n"
        )
        for host in self.hosts:
            host.shell("mount -t tmpfs own /run && mkdir /run/sshd")
            host.serve("/usr/sbin/sshd", "-D", "-e", "-f", config)
            wait_for(lambda host=host: 22 in host.listening_ports())
        options = ["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "LogLevel=error"]
        # The task looks for `done` in the folder, and `cat` must not eat what the launcher sends.
        setup = [f"cd {self.folder}", "cat", SOURCE_LINE]
        return json.dumps({"identity_file": str(key), "options": options, "setup": setup})

    def task(self, name):
        return f"--env={self.home / TASKS.name}:{name}"

    def cluster(self, text):
        (self.folder / "cluster.yaml").write_text(text)
        return f"--cluster={self.folder / 'cluster.yaml'}"

    def start(self, host, *arguments, **options):
        return self.volley.start(*arguments, prefix=host.prefix, **options)

    def start_role(self, host, *arguments, key_name="run.key"):
        if not (key_file := self.folder / key_name).exists():
            keys.write(key_file, keys.generate())
        return self.start(host, "role", *arguments, f"--key_file={key_file}")

    def await_states(self, **states):
        """`actor_0="running"` waits until `roles.json` says so."""

        def are_reached():
            with contextlib.suppress(FileNotFoundError):
                roles = self.run.json("roles.json")
                now = {f"{role['role']}_{role['index']}": role["state"] for role in roles}
                return states.items() <= now.items()
            return False

        wait_for(are_reached, seconds=300)

    def training(self, agent):
        """Gives the flags of a run that goes on until `finish`."""
        often = sets(checkpoint__every_seconds=0.5, learner__log_seconds=0.5)
        budget = "--frames=1B", "--stop_at_score=50"
        return f"--run_dir={self.run.path}", f"--agent={agent}", self.task(_TASK), *budget, *often

    def own_code(self):
        """Gives settings that add a user's hook, keyword, wrapper and schedule to `training`."""
        for name, code in _OWN_FILES.items():
            (self.home / name).write_text(code)
        return sets(
            hooks=f"{self.home}/hook.py:Counting",
            env__kwargs__fortune=300,
            env__wrappers=f"{self.home}/wrapper.py:tipping",
            agent__entropy_weight=f"{self.home}/schedule.py:rising",
        )

    def assert_own_code_ran(self):
        assert {row["score"] for row in self.run.rows()} - {0, 1} in ({320}, {321}, {320, 321})
        *_, before, last = lines = [line for line in self.run.metrics if "hooks/games" in line]
        assert before["episodes"] < last["hooks/games"] <= last["episodes"]
        weights = [line["schedules/entropy_weight"] for line in lines]
        assert 0.01 <= weights[0] < weights[-1] < 0.01 + last["frames"] / 1e9 / 2

    def await_learning(self):
        def has_learned():
            with contextlib.suppress(FileNotFoundError, ValueError, IndexError):
                return (self.run.metrics[-1].get("mean_score") or 0) > 0.9
            return False

        wait_for(has_learned, seconds=400)

    def await_games_of(self, *actors):
        """Waits until each of these actors has added a game to the records."""
        since = self.run.saved_frames

        def have_played():
            # The newest row may be half written.
            rows = (self.run.path / "episodes.csv").read_text().splitlines()[1:-1]
            cells = [row.split(",") for row in rows]
            return {int(c[2]) for c in cells if int(c[0]) > since} >= set(actors)

        wait_for(have_played, seconds=300)

    def finish(self, process):
        (self.folder / "done").touch()
        output = self.volley.finish(process).stdout
        assert "Reached the stop score" in output
        self.run.assert_whole_records()
        return output

    def await_no_process(self):
        wait_for(lambda: not any(host.processes() for host in self.hosts))

    def close(self):
        for host in (*self.hosts, self.switch):
            host.close()
        self.volley.end_all()
