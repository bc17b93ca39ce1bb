"""The commands that the manual shows."""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.runs import EXECUTABLE, sets
from volley.common.errors import InputError
from volley.envs.factory import probe_spec
from volley.launch.cli import flags
from volley.launch.config.resolve import resolve

ROOT = Path(__file__).parents[2]
TUTORIAL = ROOT / "docs/tutorial.md"  # has a test of its own, which shortens nothing
PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/**/*.md")) - {TUTORIAL})]
BRIEF_GAMES = sets(env__max_episode_frames=200)
# Other tests give these what they need: hosts, accelerators, a cloud or a file of the reader's.
# A search has a test of its own too.
NEEDS_MORE = re.compile(r"volley (role|job)|--cluster|--config|runs/search")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def lines_of(page):
    lines = [line.split("#")[0].strip() for line in "".join(blocks(page, "sh")).splitlines()]
    return [line for line in lines if line.startswith(("volley ", "python examples/"))]


def commands_of(line):
    return [shlex.split(command) for command in line.split(" | ")]


def check(line, page):
    for program, name, *arguments in commands_of(line):
        if program == "volley":
            command = importlib.import_module(f"volley.launch.cli.commands.{name}").COMMAND
            parsed = command.parse(arguments)
            if parsed.get("config"):
                Path(parsed["config"]).write_text(blocks(page, "yaml")[0])
            if name == "train":
                check_training(resolve(*flags.layers(parsed)))


def check_training(config):
    """Few of these runs start in any test, so this opens the environment as a start would."""
    if importlib.util.find_spec("mujoco") or not config.env.name.startswith("HalfCheetah"):
        config.agent.check(probe_spec(config.env))


@pytest.mark.parametrize("page", [*filter(lines_of, PAGES)], ids=lambda page: page.stem)
def test_every_command_has_valid_flags_and_settings(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in lines_of(page):
        check(line, page)


@pytest.mark.parametrize(
    "slip", ["--frame=1M", "--set=agent.epoch=1", "--agent=sac --env=pong", "--env=CartPole-v9"]
)
def test_a_slip_in_a_command_would_be_found(slip):
    with pytest.raises(InputError):
        check(f"volley train {slip}", PAGES[0])


def run(script, folder):
    path = f"{Path(EXECUTABLE).parent}:{os.environ['PATH']}"
    result = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", script],
        cwd=folder,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, f"{folder.name}: {script}\n{result.stderr}"
    return result.stdout


def shortened(words):
    match words[1]:
        case "train" if not any("dataset.epochs" in word for word in words):
            return [*words, "--frames=1000"]
        case "eval" | "record":
            return [*words, "--episodes=2", *BRIEF_GAMES]
    return [*words, "--episodes=1"] if words[0] == "python" else words


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_the_commands_run_on_small_budgets(volley):
    """Each page starts from the same few files. A run that no later command names is left out."""
    start = volley.folder / "start"
    shutil.copytree(ROOT / "examples", start / "examples")
    for sweep in (start / "examples/study.yaml", start / "examples/atari100k.yaml"):
        text = re.sub(r"\[(\w+), .*\]", r"[\1]", sweep.read_text().replace("[atari100k]", "[pong]"))
        text = re.sub(r"frames: \w+", "frames: 2000", text)
        sweep.write_text(text.replace("settings:", "settings:\n  env.max_episode_frames: 200"))
    volley("train", "--frames=8000", *BRIEF_GAMES, f"--run_dir={start}/runs/pong")
    volley("export", start / "runs/pong", f"--out={start}/exports/pong")
    volley("record", start / "runs/pong", "--episodes=2", f"--out={start}/games.parquet")
    for page in filter(lines_of, PAGES):
        folder = shutil.copytree(start, volley.folder / page.stem)
        if page.stem in ("export", "studies"):  # these make their own
            shutil.rmtree(folder / {"export": "exports", "studies": "runs"}[page.stem])
        for line in lines_of(page):
            if NEEDS_MORE.search(line) or re.match(r"volley train(?!.*--run_dir)", line):
                continue
            brief = " | ".join(shlex.join(shortened(words)) for words in commands_of(line))
            run(brief, folder)


@pytest.mark.slow
def test_the_tutorial_leads_to_an_agent_that_has_learned(tmp_path):
    for code in blocks(TUTORIAL, "python"):
        (tmp_path / re.match(r"# (\w+\.py)\n", code)[1]).write_text(code)
    install, *commands = blocks(TUTORIAL, "sh")
    assert install.startswith("sh scripts/install.sh\n")  # as `make` did for these tests
    printed = "".join(run(command, tmp_path) for command in commands)
    at_random, trained = map(float, re.findall(r"mean score +(\S+)", printed))
    assert at_random < -0.5 and trained > 0.5  # a perfect player averages 0.82
    assert printed.endswith("and earns 1.0\n")
