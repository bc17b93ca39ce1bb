"""The user's own environments, networks and agents, and the Python API."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf

import volley as api
from tests.support.agents import configure, make_agent, play_batch, update_context
from tests.support.runs import Run, is_gone, sets, wait_for
from volley.common import plugins
from volley.common.errors import InputError
from volley.launch.config.resolve import resolve
from volley.rl.learning.dry_run import trace_agent
from volley.rl.storage import checkpoints

EXAMPLES = Path(__file__).parents[2] / "examples"
IMPORTS = "import dataclasses, typing, tensorflow as tf\nfrom volley import extend as vx\n"
CONFIGURED = """class Mine(vx.Ppo):
 @dataclasses.dataclass(frozen=True)
 class Config(vx.Ppo.Config):"""
CATCH = f"--env={EXAMPLES}/catch.py:Catch"


def test_the_example_agent_learns_the_example_environment_and_needs_neither_file_later(volley):
    assert len((EXAMPLES / "a2c.py").read_text().splitlines()) < 100
    shutil.copytree(EXAMPLES, volley.folder / "my code")
    volley.train("--agent=my code/a2c.py:A2c", "--env=my code/catch.py:Catch", "--frames=25k")
    shutil.rmtree(volley.folder / "my code")
    assert volley.evaluate("--episodes=100")["mean"] > 0.8


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "frames"), [("Ppo", 15_000), ("Rainbow", 4000)])
def test_one_auxiliary_loss_extends_two_agents(volley, agent, frames):
    flags = f"--agent={EXAMPLES}/action_prediction.py:{agent}", CATCH, f"--frames={frames}"
    steady = (
        sets(agent__uniform_kl_weight=0.01, agent__uniform_kl_decay=0) if agent == "Ppo" else []
    )
    volley.train(*flags, *steady, *sets(agent__prediction_weight=0.5, learner__log_seconds=0))
    last, head = volley.run.metrics[-1], "extensions/prediction_head/bias"
    own_terms = last.get("q_loss") or (
        last["policy_loss"]
        + last["value_loss"]
        - 0.001 * last["entropy"]
        + 0.01 * last["uniform_kl"]
    )
    assert last["loss"] == pytest.approx(own_terms + 0.5 * last["prediction_loss"], abs=1e-4)
    assert checkpoints.read(volley.run.checkpoints[-1]).state[head].all()


GAME = """
import pathlib, gymnasium
from project import rules
def make():
    assert pathlib.Path(__file__).with_name("level.txt").exists()
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda _: rules.REWARD)
"""
NETWORK = """
import tensorflow as tf
def Torso(observation):
    return tf.keras.Sequential([tf.keras.layers.Dense(7, "tanh") for _ in range(2)])
"""


@pytest.mark.slow
def test_a_run_keeps_the_code_of_its_launch_in_every_role(volley):
    run, project = volley.run, volley.folder / "project"
    project.mkdir()
    files = {"game.py": GAME, "rules.py": "REWARD = 2", "net.py": NETWORK, "level.txt": ""}
    for name, text in files.items():
        (project / name).write_text(text)
    own = "--env=project.game:make", *sets(agent__network="project/net.py:Torso")
    volley.train(*own, "--frames=1")
    assert checkpoints.read(run.checkpoints[-1]).policy["encoder/custom/2"].shape == (7, 7)

    (project / "rules.py").write_text("REWARD = -1")
    (project / "net.py").write_text("half written")
    output = volley.train(*own, "--frames=3k", *sets(evaluator__every_frames="3k")).stdout
    assert f"{project}/rules.py has changed since the launch" in output
    games = run.rows() + run.rows("evaluations.csv")
    assert all(game["score"] == 2 * game["length_frames"] for game in games)
    assert min(volley.evaluate("--episodes=2")["scores"]) > 0


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def Mine(): ...", "not a subclass of volley.extend.Agent"),
        ("class Mine(vx.Agent): ...", "needs a `Config`"),
        ("class Mine(vx.NetworkAgent): Config = vx.UnrollConfig", "lacks act, loss, make_network"),
        ("class Mine(vx.Ppo):\n class Config(vx.Ppo.Config): x: int = 1", "needs @dataclasses"),
        (f"{CONFIGURED} x: tuple = (1, 2)", "agent.x is a <class 'tuple'>, but a setting is"),
    ],
)
def test_what_is_no_agent_is_refused(tmp_path, code, message):
    (tmp_path / "mine.py").write_text(f"{IMPORTS}{code}")
    with pytest.raises(InputError, match=message):
        resolve({"agent": f"{tmp_path}/mine.py:Mine"})


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("class Mine(vx.Ppo): ONE = tf.ones(1)", "runs TensorFlow"),
        ("class Mine(vx.Dqn): loss = lambda *_: 1 / 0", "ZeroDivisionError"),
    ],
)
def test_an_agent_that_could_not_run_is_refused_before_anything_is_written(volley, code, message):
    (volley.folder / "mine.py").write_text(IMPORTS + code)
    assert message in volley.train("--agent=mine:Mine", CATCH, status=2).stderr
    assert not volley.run.path.exists()


def test_a_users_setting_may_be_optional_or_a_choice(tmp_path):
    code = f"{CONFIGURED} x: typing.Optional[float] = None; y: typing.Literal['L1', 2] = 2"
    (tmp_path / "mine.py").write_text(IMPORTS + code)
    config = resolve({"agent": f"{tmp_path}/mine.py:Mine", "agent.x": "3", "agent.y": "l1"})
    assert (config.agent.x, config.agent.y) == (3, "L1") and resolve(config.flat()) == config


def test_volleys_own_modules_are_no_part_of_a_plugin(monkeypatch):
    """A run that kept copies of them would mix two releases after an upgrade."""
    monkeypatch.setattr(plugins, "_modules_before_any", frozenset)
    found = plugins.user_modules()
    assert "tests.support.runs" in found and not [n for n in found if n.startswith("volley.")]


def test_autographs_temporary_modules_are_no_part_of_a_plugin(monkeypatch):
    monkeypatch.setattr(plugins, "_modules_before_any", frozenset)
    tf.autograph.to_graph(plugins.short_name)
    made = [name for name in sys.modules if "autograph_generated" in name]
    assert made and not set(made) & set(plugins.user_modules())


SLIPS = """
class Late(vx.Ppo):
    def make_extensions(self):
        return {"head": vx.Dense(1)}
    def loss(self, *arguments):
        loss = super().loss(*arguments)
        return loss.plus("extra", tf.reduce_mean(self.extensions["head"](loss.features)), 1)
class Bare(vx.Ppo):
    def make_network(self):
        self.log_alpha = tf.Variable(0.0, name="log_alpha")
        self.heads = [tf.keras.layers.Dense(1, name="listed")]
        self.heads[0].build([1])
        return super().make_network()
class Private(tf.Module):
    def __init__(self, observation):
        self._dense = vx.Dense(3)
    def __call__(self, x):
        return self._dense(x)
def half_frozen(observation):
    return tf.keras.Sequential([tf.keras.layers.Dense(3, trainable=x) for x in (False, True)])
"""


def test_weights_that_would_be_lost_are_refused_and_frozen_ones_stay(tmp_path):
    (path := tmp_path / "mine.py").write_text(IMPORTS + SLIPS)
    with pytest.raises(InputError, match="extensions/head/kernel would never be trained"):
        trace_agent(make_agent(configure("Recall", agent=f"{path}:Late")))
    with pytest.raises(InputError, match=r"kernel.*log_alpha.* would be neither"):
        trace_agent(make_agent(configure("Recall", agent=f"{path}:Bare")))
    with pytest.raises(InputError, match="neither trained nor saved"):
        trace_agent(make_agent(configure("Recall", agent__network=f"{path}:Private")))

    config = configure("Recall", agent__network=f"{path}:half_frozen")
    trace_agent(agent := make_agent(config))
    before = agent.network.encoder.custom.get_weights()
    agent.update(agent.prepare(play_batch(config, agent)), update_context())
    pairs = zip(before, agent.network.encoder.custom.get_weights(), strict=True)
    assert [(old == new).all() for old, new in pairs] == [True, True, False, False]


SCRIPT = """
import json, sys, gymnasium, volley
def make():
    return gymnasium.make("CartPole-v1")
if __name__ == "__main__":
    summary = volley.train("run", env=make, frames=sys.argv[1], settings={"agent.epochs": 1})
    print(json.dumps([summary, volley.evaluate("run", episodes=2)]))
"""


def test_a_script_trains_and_evaluates_its_own_environment(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py", "1"]
    output = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout
    summary, result = json.loads(output.splitlines()[-1])
    assert summary == Run(tmp_path / "run").summary and summary["learner_steps"] == 4
    assert len(result["scores"]) == 2 and b"Finished" in output


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_run_is_saved_and_ends_with_the_script(tmp_path, number):
    (tmp_path / "script.py").write_text(
        "import signal; signal.signal(2, signal.default_int_handler)" + SCRIPT
    )
    run = Run(tmp_path / "run")
    with subprocess.Popen([sys.executable, "script.py", "1B"], cwd=tmp_path) as script:
        try:
            # A learner that is still compiling has nothing to save, and may not stop in time.
            wait_for(
                lambda: run.checkpoints and (run.path / "episodes.csv").read_text().count("\n") > 1
            )
            pids = run.pids.values()
        finally:
            script.send_signal(number)
    wait_for(lambda: all(map(is_gone, pids)), seconds=10)
    assert run.summary["weights_sha256"]


@pytest.mark.slow
def test_a_run_that_is_only_submitted_gives_no_earlier_summary(tmp_path, monkeypatch):
    for name, answer in (("sbatch", "echo 7"), ("squeue", "true")):
        (tmp_path / name).write_text(f"#!/bin/sh\n{answer}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    for _ in range(2):
        assert api.train(tmp_path / "run", env="CartPole-v1", frames=1)["frames"]
    (cluster := tmp_path / "cluster.yaml").write_text("slurm: {partition: any}")
    assert api.train(tmp_path / "run", frames="1M", launcher="slurm", cluster=cluster) == {}


def test_the_api_raises_what_the_command_complains_of(tmp_path):
    with pytest.raises(api.InputError, match=r"^unknown flag '--framez'. Did you mean '--frames'"):
        api.train(tmp_path / "run", framez=1)
    with pytest.raises(api.InputError, match=r"top level of a \.py file"):
        api.train(tmp_path / "run", env=lambda: None)
