"""What `make`, the Dockerfile and the constraints install."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parents[2]
SUPPORTED = re.search(r'requires-python = "(.+?)"', (ROOT / "pyproject.toml").read_text())[1]
PYTHONS = list(SpecifierSet(SUPPORTED).filter(f"3.{minor}" for minor in range(30)))
LINUX = "x86_64-manylinux_2_28"


@pytest.fixture
def shell(tmp_path):
    """Runs a line in a checkout, on a machine whose installers are the given shell scripts."""
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in ("grep", "make", "sh", "touch", "uname"):
        (programs / name).symlink_to(shutil.which(name))
    for name in ("Makefile", "constraints.txt", "pyproject.toml", "scripts"):
        (tmp_path / name).symlink_to(ROOT / name)

    def shell(line, **scripts):
        for name, script in scripts.items():
            path = programs / name.replace("_", "-")
            path.write_text(f"#!/bin/sh\n{script}\n")
            path.chmod(0o755)
        environment = {"PATH": str(programs), "HOME": str(tmp_path)}
        return subprocess.run(
            line, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return shell


def pythons(*versions):
    return {f"python{version.rstrip('t')}": f"echo {version}" for version in versions}


def test_without_a_fitting_python_it_says_how_to_get_one(shell):
    result = shell("sh scripts/install.sh", python3="echo 3.9")
    assert result.returncode == 1 and f"needs Python {PYTHONS[0]} to {PYTHONS[-1]}" in result.stderr


@pytest.mark.parametrize(
    ("present", "can_fetch", "chosen"),
    [
        ([], True, "3.13"),
        (["3.11"], True, "3.13"),
        (["3.10", "3.11"], False, "python3.11"),
        (["3.11", "3.12", "3.13"], True, "python3.13"),
        (["3.11", "3.12", "3.13t"], True, "python3.12"),
        *(([version], False, f"python{version}") for version in PYTHONS),
    ],
)
def test_the_newest_stack_that_can_be_had_is_chosen(shell, present, can_fetch, chosen):
    offline = 'case "$*" in *"--python 3.13"*) exit 1;; esac; '
    uv = ("" if can_fetch else offline) + 'echo "$@"'
    result = shell("sh scripts/install.sh", uv=uv, **pythons(*present))
    assert re.findall(r"^venv .*--python (\S+) .venv$", result.stdout, re.M) == [chosen]


def test_variables_choose_the_python_and_the_folder(shell, tmp_path):
    (programs := tmp_path / "other/bin").mkdir(parents=True)
    scripts = {"uv": 'echo "$@"', **pythons("3.9", "3.11", "3.13")}
    shown = shell("make install VENV=other PYTHON=python3.11", **scripts).stdout
    assert "--python python3.11 other" in shown and "--python other/bin/python" in shown
    assert ".venv" not in shown

    for name in ("python", "pip"):
        (programs / name).symlink_to(tmp_path / "bin/python3.11")
    for python, message in [("3.13", "other has Python 3.11"), ("3.9", "is not Python 3.10 to")]:
        result = shell(f"make install VENV=other PYTHON=python{python}")
        assert result.returncode != 0 and message in result.stderr


@pytest.mark.parametrize(
    ("cards", "to_train", "to_test"), [("", ".", ".[dev]"), ("GPU 0: Card", ".[gpu]", ".[dev,gpu]")]
)
def test_make_installs_what_a_target_needs_once(shell, tmp_path, cards, to_train, to_test):
    def installed_by(target):
        scripts = {"uv": 'echo "$@"', "nvidia_smi": f"echo {cards}", "volley": "", "pytest": ""}
        result = shell(f"make {target} BIN=bin", **scripts)
        assert result.returncode == 0, result.stderr
        return re.findall(r"-c constraints.txt -e (.+)", result.stdout)

    (tmp_path / ".venv").mkdir()
    targets = "train", "train", "test", "train", "install"
    assert [installed_by(target) for target in targets] == [[to_train], [], [to_test], [], []]


@pytest.mark.parametrize(("given", "more"), [(None, {"gpu"}), ("", set())])
def test_the_image_has_the_extras_that_a_job_may_use(shell, given, more):
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    default, line = (re.search(f"^{start}(.*)", text, re.M)[1] for start in ("ARG EXTRAS=", "RUN "))
    extras = default if given is None else given
    *_, package = shell(f"EXTRAS={extras}; {line}", pip='echo "$@"', python="").stdout.split()
    assert Requirement(Path(package).name).extras == {"data", "mlflow", "mujoco", "wandb", *more}


@pytest.mark.slow
@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("platform", [LINUX, "aarch64-manylinux_2_28", "aarch64-apple-darwin"])
def test_every_extra_resolves_to_pinned_wheels_of_the_right_stack(platform, python):
    command = [sys.executable, "-m", "uv", "pip", "compile", "pyproject.toml", "--all-extras"]
    command += ["-c", "constraints.txt", "--no-annotate", "--no-python-downloads"]
    command += [f"--python-version={python}", f"--python-platform={platform}"]
    # Only the tests need these two: rliable is pure Python, and its arch has no wheel for 3.14.
    command += ["--only-binary=:all:", "--no-binary=rliable", "--no-binary=arch"]
    variables = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"}
    result = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    chosen, pinned = (
        set(re.findall(r"^(\S+)==(\S+)", text, re.M))
        for text in (result.stdout, (ROOT / "constraints.txt").read_text())
    )
    assert [name for name, _ in chosen - pinned] == ["h5py"]  # the Makefile says why
    majors = {name: version.split(".")[0] for name, version in chosen}
    has_reverb = platform == LINUX and python in ("3.10", "3.11")
    stack = ["0", "2", "1"] if has_reverb else [None, "3", "2"]
    assert [majors.get(name) for name in ("dm-reverb", "keras", "numpy")] == stack
