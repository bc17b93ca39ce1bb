"""What `make`, the Dockerfile and the constraints install."""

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


def test_without_a_fitting_python_it_says_how_to_get_one(shell):
    result = shell("sh scripts/install.sh", python3="exit 1")
    assert result.returncode == 1 and f"needs Python {' or '.join(PYTHONS)}" in result.stderr


def test_uv_fetches_python(shell):
    assert "--python 3.11 .venv" in shell("sh scripts/install.sh", uv='echo "$@"').stdout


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
    assert Requirement(Path(package).name).extras == {"data", "mujoco", *more}


@pytest.mark.slow
@pytest.mark.parametrize("python", PYTHONS)
def test_the_constraints_resolve_and_pin_every_extra(python):
    command = [sys.executable, "-m", "uv", "pip", "compile", "pyproject.toml", "--all-extras"]
    command += ["-c", "constraints.txt", f"--python-version={python}", "--no-annotate"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    chosen, pinned = (
        set(re.findall(r"^\S+==\S+", text, re.M))
        for text in (result.stdout, (ROOT / "constraints.txt").read_text())
    )
    assert "dm-reverb==0.14.0" in chosen and chosen - pinned == set()
