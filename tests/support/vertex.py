"""A fake of Vertex AI on a test host: the job service's REST API, and the jobs' containers."""

import concurrent.futures
import ctypes
import http.server
import json
import re
import shlex
import ssl
import subprocess
import sys
import threading
import urllib.parse
from pathlib import Path

from tests.support.runs import EXECUTABLE

PARENT = "projects/my-project/locations/us-central1"
_NAMES = ("us-central1-aiplatform.googleapis.com", "oauth2.googleapis.com")
_TOKEN = "a-token"
_CLONE_NEWNET = 0x40000000
_ROUTER, _VIRTUAL, _PORT = "10.77.0.254", "10.96.0", 2222
_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}


class JobService:
    """It takes Google's names on one host, whose commands get a login to it from `env`.

    `faults` has, by call, what goes wrong with its next requests: an HTTP status, or
    "unanswered" (done, but the connection breaks), or "late" (the connection breaks, and it is
    done with the next one).
    """

    def __init__(self, host, folder):
        self.reset()
        certificate, key, login = (folder / name for name in ("cert.pem", "key.pem", "login.json"))
        names = ",".join(f"DNS:{name}" for name in _NAMES)
        host.shell(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=fake "
            f"-addext subjectAltName={names} -keyout {key} -out {certificate}"
        )
        user = dict.fromkeys(("client_id", "client_secret", "refresh_token"), "made-up")
        login.write_text(json.dumps({"type": "authorized_user", **user}))
        self.env = {
            "GOOGLE_APPLICATION_CREDENTIALS": str(login),
            "REQUESTS_CA_BUNDLE": str(certificate),
            "CLOUDSDK_CONFIG": str(folder),
            "no_proxy": "*",
        }
        with (folder / "hosts").open("a") as hosts:
            print("127.0.0.1", *_NAMES, file=hosts)
        host.shell("mountpoint -q /etc/hosts || mount --bind hosts /etc/hosts")
        with concurrent.futures.ThreadPoolExecutor(1) as thread:  # which alone enters the host
            self._server = thread.submit(_listen_on, host).result()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self._server.service = self
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def reset(self):
        self.jobs, self.calls, self.faults, self._late = {}, [], {}, []

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, method, target, authorization, body):
        """Gives a status and a document, or None to break the connection."""
        url = urllib.parse.urlsplit(target)
        name, _, verb = url.path.removeprefix("/v1/").partition(":")
        if url.path == "/token":
            call = "token"
        elif name == f"{PARENT}/customJobs":
            call = "create" if method == "POST" else "list"
        else:
            call = verb or "get"
        self.calls.append(call)
        fault = self.faults[call].pop(0) if self.faults.get(call) else None
        if call == "token":
            granted = {"access_token": _TOKEN, "expires_in": 3600}
            return (fault, {"error": "invalid_grant"}) if fault else (200, granted)
        if authorization != f"Bearer {_TOKEN}":
            return _error(401, "no login")
        if fault == "late":
            self._late.append(body)
            return None
        if fault in _STATUSES:
            return _error(fault, f"made-up fault {fault}")
        result = self._do(call, name, dict(urllib.parse.parse_qsl(url.query)), body)
        return None if fault == "unanswered" else result

    def _do(self, call, name, query, body):
        if call == "create":
            while self._late:
                self._create(self._late.pop())
            return 200, self._create(body)
        if call == "list":
            key, value = re.fullmatch(r"labels\.(\w+)=(\w+)", query["filter"]).groups()
            found = [job for job in self.jobs.values() if job["labels"].get(key) == value]
            start = int(query.get("pageToken", 0))
            more = {"nextPageToken": str(start + 1)} if found[start + 1 :] else {}
            return 200, {"customJobs": found[start : start + 1], **more}
        if name not in self.jobs:
            return _error(404, "The CustomJob does not exist.")
        if call == "cancel":
            if self.jobs[name]["state"] not in ("JOB_STATE_PENDING", "JOB_STATE_RUNNING"):
                return _error(400, "The CustomJob is not running.")
            self.jobs[name]["state"] = "JOB_STATE_CANCELLING"
            return 200, {}
        return 200, self.jobs[name]

    def _create(self, body):
        name = f"{PARENT}/customJobs/{len(self.jobs) + 1}"
        added = {"name": name, "state": "JOB_STATE_PENDING", "createTime": "2026-01-02T03:04:05Z"}
        self.jobs[name] = json.loads(body) | added
        return self.jobs[name]


def _error(status, message):
    return status, {"error": {"code": status, "message": message, "status": _STATUSES[status]}}


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        authorization = self.headers.get("Authorization")
        if answer := self.server.service.answer(self.command, self.path, authorization, body):
            data = json.dumps(answer[1]).encode()
            self.send_response(answer[0])
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *_):
        pass


def _listen_on(host):
    with Path(f"/proc/{host.pid}/ns/net").open() as namespace:
        assert ctypes.CDLL(None).setns(namespace.fileno(), _CLONE_NEWNET) == 0
    return http.server.ThreadingHTTPServer(("127.0.0.1", 443), _Handler)


class Replicas:
    """Runs a job's containers, one on each host, as Google's documentation describes them.

    A container sees `buckets` as /gcs, and nothing of the site's `home`. A replica's name stands
    for a virtual address, as a Kubernetes service's does. That forwards one port, and hides who
    has connected.
    """

    def __init__(self, site):
        self._site = site
        self.buckets = site.folder / "buckets"
        self.buckets.mkdir()
        # A root of its own, since the real one must not get a /gcs.
        lines = ["mkdir -p root", "mount -t tmpfs root root", "mount --make-unbindable root"]
        for entry in Path("/").iterdir():
            path = shlex.quote(str(entry))
            if entry.is_symlink():
                lines.append(f"cp -P {path} root")
            elif entry.is_dir() and entry.name != "gcs":
                lines.append(f"mkdir root{path} && mount --rbind {path} root{path}")
        lines += ["mkdir root/gcs", "mount --bind buckets root/gcs"]
        lines += [f"mount -t tmpfs hidden root{site.home}"]
        for host in site.hosts:
            host.shell(" && ".join(lines))
        self._publish_names()

    def _publish_names(self):
        self._site.switch.shell(
            f"ip address add {_ROUTER}/24 dev br0 && ip route add {_VIRTUAL}.0/24 dev br0 && "
            "cd /proc/sys/net/ipv4 && echo 1 > ip_forward && "
            "echo 0 | tee conf/all/send_redirects conf/br0/send_redirects"
        )
        with (self._site.folder / "hosts").open("a") as names:
            for number, host in enumerate(self._site.hosts, 1):
                print(f"{_VIRTUAL}.{number} replica-{host.name}", file=names)
                host.shell(f"ip route add default via {_ROUTER}")
        self._forward()

    def _forward(self):
        rules = [
            "flush ruleset",
            "add table ip names",
            "add chain ip names come { type nat hook prerouting priority -100; }",
            "add chain ip names pass { type filter hook forward priority 0; }",
            "add chain ip names leave { type nat hook postrouting priority 100; }",
            f"add rule ip names pass ip daddr {_VIRTUAL}.0/24 drop",
            "add rule ip names leave ct status dnat masquerade",
        ]
        for number, host in enumerate(self._site.hosts, 1):
            match = f"ip daddr {_VIRTUAL}.{number} tcp dport {_PORT}"
            rules.append(f"add rule ip names come {match} dnat to {host.address}")
        self._site.switch.shell(f"nft {shlex.quote('; '.join(rules))}")

    def move(self, host, address):
        """A replica that gets another machine keeps its name."""
        host.address = address
        host.shell(
            f"ip address flush dev eth0 && ip address add {address}/24 dev eth0 && "
            f"ip route replace default via {_ROUTER}"
        )
        self._forward()

    def start(self, job, pool, index=0):
        specs = job["jobSpec"]["workerPoolSpecs"]
        hosts = iter(self._site.hosts)
        placed = [[next(hosts) for _ in range(int(spec["replicaCount"]))] for spec in specs]
        addresses = [[f"replica-{host.name}:{_PORT}" for host in pool] for pool in placed]

        def describe(names):
            cluster = dict(zip(names, addresses, strict=False))
            task = {"type": names[pool], "index": index}
            return json.dumps(
                {"cluster": cluster, "environment": "cloud", "task": task, "job": job["jobSpec"]}
            )

        container = specs[pool]["containerSpec"]
        host, folder = placed[pool][index], self._site.folder
        variables = [
            f"CLUSTER_SPEC={describe([f'workerpool{number}' for number in range(4)])}",
            f"TF_CONFIG={describe(['chief', 'worker', 'ps', 'evaluator'])}",
            f"PATH={Path(EXECUTABLE).parent}:/usr/bin:/bin",
            "MLFLOW_TRACKING_URI=",
        ]
        inside = ["chroot", "root", "env", f"--chdir={folder}", *variables]
        with (folder / f"{host.name}-container.log").open("ab") as log:
            return subprocess.Popen(
                [*host.prefix, *inside, *container["command"], *container["args"]],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def log(self, host):
        return (self._site.folder / f"{host.name}-container.log").read_text()


def _execute_input():
    """Runs each line of input as Python, so that many tests share one import of Google's client."""
    import contextlib
    import io
    import os

    from volley.common.errors import InputError, RunError
    from volley.launch.cli.commands import job
    from volley.launch.launchers.vertex import service

    service.RETRY = service.RETRY.with_delay(initial=0.01, maximum=0.05)
    names = {"os": os, "service": service, "job": lambda *a: job.run(job.COMMAND.parse(a))}
    for line in sys.stdin:
        output = io.StringIO()
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            try:
                exec(line, names)
            except (InputError, RunError) as error:
                print(f"{type(error).__name__}: {error}")
        print(json.dumps(output.getvalue()), flush=True)


if __name__ == "__main__":
    _execute_input()
