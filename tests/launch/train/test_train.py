"""Whole runs, and what they leave in their directory."""

import importlib.metadata
import json
import signal
import socket
import subprocess

import numpy as np
import pytest

from tests.support.runs import Run, Volley, sets, task, wait_for
from volley.rl.storage import checkpoints
from volley.rl.tables import engines

SHORT_PONG = ["--env=PongNoFrameskip-v4", "--frames=8k", *sets(env__max_episode_frames=400)]


@pytest.fixture(scope="module")
def pong(tmp_path_factory):
    volley = Volley(tmp_path_factory.mktemp("pong"))
    return volley, volley.train(*SHORT_PONG, "--actors=2")


def test_a_run_directory_holds_what_is_documented(pong):
    run = pong[0].run
    config, summary = run.json("config.json"), run.summary
    assert (config["format"], config["env"]["protocol"]) == (1, "classic")
    assert config["versions"]["tensorflow"] == importlib.metadata.version("tensorflow")
    assert ("dm-reverb" in config["versions"]) == ("reverb" in engines.installed())
    assert "git_commit" in config
    assert 8000 <= summary["frames"] == 4 * summary["steps"] < 8000 + 4 * 16 * 64
    assert summary["frames_per_second"] > summary["frames"] / summary["wall_seconds"]
    run.assert_whole_records()
    rows = run.rows()
    assert {(row["length_frames"], row["truncated"]) for row in rows} == {(400, 1)}
    assert len(rows) == 16 and {row["actor"] for row in rows} == {0, 1}
    assert summary["mean_score"] == pytest.approx(np.mean([row["score"] for row in rows]))
    logged = {name for line in run.metrics for name in line}
    assert {"loss", "policy_lag_batches", "table_unrolls", "time_share/learner/training"} <= logged
    logs = {path.name for path in (run.path / "logs").iterdir()}
    assert logs == {"learner.log", "actor-0.log", "actor-1.log"}
    assert not (run.path / "roles.json").exists()


def test_a_pipe_gets_plain_lines_and_no_noise(pong):
    result = pong[1]
    assert result.stderr == "" and "\x1b" not in result.stdout and "\r" not in result.stdout
    assert "The learner runs on the" in result.stdout and "frames/s" in result.stdout


def test_the_stored_config_repeats_the_run_bit_for_bit(pong, volley):
    first = pong[0].run
    volley.train(f"--config={first.path / 'config.json'}")
    assert volley.run.summary["weights_sha256"] == first.summary["weights_sha256"]


def test_evaluation_takes_the_runs_own_preprocessing(pong):
    result = pong[0].evaluate("--episodes=3")
    assert (result["env"], result["protocol"], result["truncated_games"]) == ("pong", "classic", 3)
    assert result["protocol_changes"] == {"max_episode_frames": 400}
    assert result["checkpoint_frames"] == pong[0].run.summary["frames"]


def test_weights_that_do_not_fit_are_refused(pong, volley):
    source = pong[0].run.path
    for result in [
        volley.train("--env=breakout", f"--init_from={source}", status=2),
        volley("eval", source, "--env=breakout", status=2),
    ]:
        assert "policy_head/bias: expected float32[4], got float32[6]" in result.stderr
    assert not volley.run.path.exists()


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "impala"])
def test_lockstep_weights_depend_on_the_seed_alone(volley, agent):
    def weights(name, seed):
        lockstep = sets(agent__schedule="lockstep")
        options = [f"--agent={agent}", "--actors=2", f"--seed={seed}", "--frames=12k", *lockstep]
        volley("train", f"--run_dir={name}", *options)
        return Run(volley.folder / name).summary["weights_sha256"]

    assert weights("a", 1) == weights("b", 1) != weights("c", 2)


@pytest.fixture
def dead_address():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield "{}:{}".format(*holder.getsockname())


def test_inline_equals_local_and_the_users_files_shadow_nothing(volley, dead_address):
    for name in ("envs", "agents", "volley"):
        (volley.folder / name).mkdir()
        (volley.folder / name / "__init__.py").write_text("raise SystemExit('shadowed')")
    (volley.folder / "rl.py").write_text("raise SystemExit('shadowed')")
    (volley.folder / "mine.py").write_text(
        "import gymnasium\nmake = lambda: gymnasium.make('Taxi-v4')"
    )
    # A proxy that is not there must not get the tables' traffic either.
    options = {"env": {"http_proxy": f"http://{dead_address}"}}
    hashes = set()
    for launcher in ("local", "inline"):
        arguments = ["--env=mine:make", "--frames=3k", f"--launcher={launcher}"]
        assert volley("train", f"--run_dir={launcher}", *arguments, **options).stderr == ""
        hashes.add(Run(volley.folder / launcher).summary["weights_sha256"])
    assert len(hashes) == 1


def test_a_resume_goes_on_where_the_run_stopped(volley):
    run = volley.run
    volley.train(task("Spot"), "--frames=2k", *sets(learner__log_seconds=0))
    first, first_rows = run.summary, run.rows()
    before = checkpoints.read(run.checkpoints[-1])

    assert "seed: the run has 1, you gave 2" in volley.train("--seed=2", status=2).stderr
    volley.train()
    assert run.summary == first

    assert "learning rate" in volley.train("--frames=4k", "--actors=1").stdout
    run.assert_whole_records()
    assert run.rows()[: len(first_rows)] == first_rows
    after = checkpoints.read(run.checkpoints[-1])
    assert after.state["optimizer/steps"] == run.summary["learner_steps"] > first["learner_steps"]
    seen = "encoder/images/0/screens_seen"
    assert after.policy[seen] == 2 * before.policy[seen] > 0
    resumed = next(line for line in run.metrics if line["frames"] > first["frames"])
    peak = run.json("config.json")["agent"]["learning_rate"]
    assert resumed["learning_rate"] == pytest.approx(peak * (1 - first["frames"] / 4000) ** 2)

    for path in run.checkpoints:
        path.unlink()
    assert "would erase them" in volley.train(status=2).stderr


def test_a_resume_whose_weights_no_longer_fit_is_refused_before_anything_is_written(volley):
    plugin = "import gymnasium\nmake = lambda: gymnasium.make({!r})"
    (volley.folder / "mine.py").write_text(plugin.format("CartPole-v1"))
    volley.train("--env=mine.py:make", "--frames=1")
    (copy,) = volley.run.path.glob("plugins/*/mine.py")
    copy.write_text(plugin.format("MountainCar-v0"))
    assert "the weights do not fit" in volley.train("--frames=5k", status=2).stderr
    assert volley.run.json("config.json")["frames"] == 1


@pytest.mark.parametrize("command", [["eval", "random", "--json"], ["train", "--dry_run"]])
def test_what_an_environment_prints_stays_out_of_the_json(volley, command):
    result = volley(*command, task("Chatty"))
    assert json.loads(result.stdout)["env"]
    assert "from Python" in result.stderr and "from a program" in result.stderr


def test_an_environment_that_never_opens_is_given_up_on(volley):
    result = volley.train(task("stuck"), *sets(launcher__compile_seconds=1), status=2)
    assert "launcher.compile_seconds" in result.stderr


def test_init_from_takes_what_was_learned_and_counts_afresh(pong, volley):
    source = pong[0].run
    output = volley.train(
        *SHORT_PONG, "--frames=1", "--seed=9", f"--init_from={source.path}"
    ).stdout
    assert f"Loaded from {source.path} at {source.saved_frames:,} frames: policy, " in output
    start, trained = (
        checkpoints.read(p) for p in (volley.run.checkpoints[0], source.checkpoints[-1])
    )
    np.testing.assert_equal(start.policy, trained.policy)
    np.testing.assert_equal(start.state, trained.state | {"optimizer/steps": 1})
    assert start.counters.frames == start.counters.learner_steps == 0


def test_a_run_stops_at_its_score_and_waits_for_the_last_evaluation(volley):
    evaluator = sets(evaluator__every_frames=1)
    result = volley.train(task("Faulty"), "--agent=impala", "--stop_at_score=10", *evaluator)
    assert volley.run.rows("evaluations.csv")[-1]["frames"] == volley.run.summary["frames"]
    assert "Waiting for the last evaluation" in result.stdout
    assert "Reached the stop score" in result.stdout
    assert volley.run.summary["episodes"] >= 20 and volley.run.summary["frames"] < 2000


def test_the_evaluator_and_volley_eval_work_beside_training(volley):
    run = volley.run
    evaluator = sets(evaluator__every_frames=2000, evaluator__episodes=3)
    process = volley.start_training(task("Faulty"), "--frames=1B", *evaluator)
    wait_for(lambda: (run.path / "evaluations.csv").exists())
    assert set(run.pids) >= {"learner 0", "actor 0", "evaluator 0"}
    assert volley.evaluate("--episodes=2")["scores"] == [10, 10]
    process.terminate()
    volley.finish(process, 128 + signal.SIGTERM)
    rows = run.rows("evaluations.csv")
    assert len(rows) % 3 == 0 and rows[0]["frames"] >= 2000
    assert {(row["score"], row["length_frames"]) for row in rows} == {(10, 10)}


@pytest.mark.parametrize(
    ("fault", "field"),
    [
        ("nan_reward", "steps/reward"),
        pytest.param("nan_observation", "steps/observation", marks=pytest.mark.slow),
    ],
)
def test_a_loss_that_is_not_finite_stops_the_run(volley, fault, field):
    run = volley.run
    process = volley.start_training(
        task("Faulty"), "--frames=1B", *sets(checkpoint__every_seconds=0)
    )
    run.await_progress()
    (volley.folder / fault).touch()
    result = volley.finish(process, status=1)
    assert "value_loss is nan" in result.stderr and field in result.stderr
    assert "Restarting" not in result.stdout
    assert np.isnan(np.load(run.path / "non_finite_batch.npz")[field]).any()
    kept = checkpoints.read(run.checkpoints[-1])
    assert kept.counters.frames > 0 and all(np.isfinite(a).all() for a in kept.policy.values())


def test_debug_stops_in_a_loss_on_real_tensors_with_no_watchdog(volley):
    (volley.folder / "stops.py").write_text(
        "import gymnasium\n"
        "from volley.extend import Categorical\n"
        "def entropy(policy, real=Categorical.entropy):\n"
        "    Categorical.entropy = real\n"
        "    breakpoint()\n"
        "    return real(policy)\n"
        "Categorical.entropy = entropy\n"
        "make = lambda: gymnasium.make('CartPole-v1')\n"
    )
    impatient = sets(launcher__hang_seconds=1, launcher__compile_seconds=1)
    process = volley.start_training(
        "--env=stops.py:make", "--frames=1", "--debug", *impatient, stdin=subprocess.PIPE
    )
    typed = "!import time; time.sleep(4)\np policy.logits.numpy().shape\ncontinue\n"
    assert "(Pdb) (1, 256, 2)" in volley.finish(process, typed=typed).stdout
    assert json.loads((volley.run.path / "config.json").read_text())["launcher"]["name"] == "local"
