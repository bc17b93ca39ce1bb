"""The wheel in clean environments, bare and with each extra alone, outside the checkout."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import onnx
import pyarrow.parquet as pq
import pytest

from tests.support import hosts, trackers, vertex
from tests.support.isolation import isolated
from tests.support.made_up_runs import STORED
from tests.support.runs import Run, sets

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv"]
CARTPOLE = ["--env=CartPole-v1", "--frames=1000"]


def run(*command, status=0, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == status, result.stdout[-3000:] + result.stderr[-3000:]
    return result


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of only what the Dockerfile copies."""
    folder = tmp_path_factory.mktemp("source")
    for names in re.findall(r"^COPY (.+) \S+$", (ROOT / "Dockerfile").read_text(), re.M):
        run("cp", "--recursive", *names.split(), folder, cwd=ROOT)
    shutil.copy(ROOT / ".gitignore", folder)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "copy"]):
        run("git", *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source):
    run(*UV, "build", "--wheel", source)
    (built,) = source.glob("dist/*.whl")
    return built


class Installation:
    """Each is new, but takes the place of the last, so that one cache of bytecode serves all."""

    def __init__(self, wheel, shared, folder):
        self._wheel, self._venv, self.folder = wheel, shared / "venv", folder
        self._variables = {
            "PYTHONPATH": "",
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(shared / "bytecode"),
        }

    def __call__(self, program, *arguments, prefix=(), env=None, status=0):
        variables = os.environ | self._variables | (env or {})
        command = *prefix, self._venv / "bin" / program, *arguments
        return run(*command, status=status, cwd=self.folder, env=variables)

    def install(self, *extras, options=()):
        """With no constraints, so that the bounds in pyproject.toml are what is tested."""
        run(*UV, "venv", "--python", sys.executable, self._venv)
        package = f"volley-rl[{','.join(extras)}] @ {self._wheel.as_uri()}"
        return run(*UV, "pip", "install", "--python", self._venv, package, *options)

    def remove(self):
        shutil.rmtree(self._venv)


@pytest.fixture
def clean(wheel, tmp_path, tmp_path_factory):
    (tmp_path / "a folder").mkdir()
    installation = Installation(wheel, tmp_path_factory.getbasetemp(), tmp_path / "a folder")
    yield installation
    installation.remove()


def test_the_wheel_holds_every_file_of_the_package(source, wheel):
    tracked = run("git", "ls-files", "volley", cwd=source / "src").stdout.split()
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if name.startswith("volley/")} == set(tracked)


def test_every_extra_has_its_test():
    table = (ROOT / "pyproject.toml").read_text().split("optional-dependencies]")[1]
    extras = set(re.findall(r"^(\w+) = ", table.split("\n[")[0], re.M))
    assert {name for name in extras if f"test_the_extra_{name}" not in globals()} == {"dev"}


def test_with_no_extra(clean):
    """It does all that `make train` and the README's first commands do, and names what it lacks."""
    clean.install()
    clean("volley", "train", "--frames=4k", *sets(env__max_episode_frames=200), "--run_dir=run")
    played = clean("volley", "eval", "run", "--episodes=1", "--json", "--video=game.mp4")
    result = json.loads(played.stdout)
    assert result["checkpoint_frames"] == Run(clean.folder / "run").summary["frames"] >= 4000
    random, human = -20.7, 14.6  # on Pong
    assert result["human_normalized"] == pytest.approx((result["mean"] - random) / (human - random))
    assert "finished" in clean("volley", "status", "run").stdout
    assert clean("tensorboard", "--version").stdout.startswith("2.")
    clean("volley", "export", "run", "--out=policy")
    for extra, *command in [
        ("data", "record", "run", "--out=games.parquet"),
        ("onnx", "export", "run", "--out=other", "--onnx"),
        ("report", "report", "run"),
        ("wandb", "train", "--tracker=wandb"),
    ]:
        assert f"needs the extra '{extra}'" in clean("volley", *command, status=2).stderr


def test_pip_installs_from_a_git_url(clean, source):
    clean.install(options=["pip"])  # which spares pip the minutes of unpacking TensorFlow
    clean("pip", "uninstall", "--yes", "volley-rl")
    clean("pip", "install", f"git+{source.as_uri()}")
    assert "172.6" in clean("volley", "status", STORED).stdout


def test_the_extra_data(clean):
    clean.install("data")
    clean("volley", "record", STORED, "--episodes=2", "--out=games.parquet")
    clone = "--agent=bc", "--dataset=games.parquet", "--frames=1000", "--run_dir=clone"
    clean("volley", "train", *clone)
    assert Run(clean.folder / "clone").summary["learner_steps"] > 0
    clean("volley", "predict", "clone", "--input=games.parquet", "--output=answers.parquet")
    games, answers = (pq.read_table(clean.folder / f"{n}.parquet") for n in ("games", "answers"))
    assert len(answers) == len(games) > 0


def test_the_extra_onnx(clean):
    clean.install("onnx")
    clean("volley", "export", STORED, "--out=policy", "--onnx")
    model = onnx.load(clean.folder / "policy/policy.onnx")
    assert "action" in [output.name for output in model.graph.output]


def test_the_extra_report(clean):
    clean.install("report")
    clean("volley", "report", STORED, "--out=report")
    assert {".csv", ".png"} <= {path.suffix for path in (clean.folder / "report").rglob("*")}


def test_the_extra_search(clean):
    clean.install("search")
    # It has imported all that a search needs by then.
    assert (
        "takes the folder of a search" in clean("volley", "sweep", ".", "--task=1", status=2).stderr
    )


def test_the_extra_ray(clean):
    clean.install("ray")
    # Ray gives this agent of its own 15 s to start, in which it must not have to compile too.
    agent = "ray.dashboard.agent, ray.dashboard.modules.reporter.reporter_agent"
    clean("python", "-c", f"import {agent}", prefix=isolated())
    clean("volley", "train", "--launcher=ray", *CARTPOLE, "--run_dir=run", prefix=isolated())
    assert Run(clean.folder / "run").summary["frames"] >= 1000


def test_the_extra_vertex(clean, tmp_path):
    clean.install("vertex")
    hosts.require("openssl")
    cluster = f"--cluster={ROOT / 'examples/clusters/vertex.yaml'}"
    with (
        contextlib.closing(hosts.Host("laptop", None, tmp_path)) as host,
        contextlib.closing(vertex.JobService(host, tmp_path)) as service,
    ):
        there = {"prefix": host.prefix, "env": service.env}
        clean("volley", "train", "--launcher=vertex", cluster, *CARTPOLE, **there)
        (name,) = service.jobs
        assert "pending" in clean("volley", "job", "show", name, **there).stdout


def _track(clean, name):
    """The tracker's process alone, which spares the seconds of training."""
    clean.install(name)
    directory = trackers.tracked_copy(clean.folder / "run", name)
    code = "from volley.launch.trackers import sender; sender.main('run', 'id')"
    ended = [*isolated(), "sh", "-c", 'echo finished | "$@"', "sh"]
    env = trackers.LOCAL | {"HOME": str(directory.path)}
    return clean("python", "-c", code, prefix=ended, env=env).stdout


def test_the_extra_wandb(clean):
    assert "offline-run" in _track(clean, "wandb")


def test_the_extra_mlflow(clean):
    assert "the experiment volley" in _track(clean, "mlflow")


def test_the_extra_mujoco(clean):
    clean.install("mujoco")
    clean("volley", "train", "--env=HalfCheetah-v5", "--frames=1000", "--run_dir=run")
    assert Run(clean.folder / "run").summary["learner_steps"] > 0


def test_the_extra_gpu(clean):
    """It is only resolved: the libraries are gigabytes, and of no use without a card."""
    assert "nvidia-cudnn-cu12==" in clean.install("gpu", options=["--dry-run"]).stderr
