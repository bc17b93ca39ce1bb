import os
import re
import signal

import pytest

from tests.support.agents import configure, make_agent
from tests.support.runs import TRUSTED, sets, task, wait_for
from tests.support.tables import NEEDS_REVERB
from volley.common.errors import InputError
from volley.launch.preflight import memory_budget
from volley.launch.system import control_groups
from volley.rl.storage import checkpoints

OFTEN = sets(learner__log_seconds=0, checkpoint__every_seconds=1)


@pytest.mark.parametrize(
    ("agent", "actors", "ratio", "engine"),
    [
        ("dqn", 3, 2.5, "native"),
        pytest.param("dqn", 3, 2.5, "reverb", marks=NEEDS_REVERB),
        pytest.param("r2d2", 1, 0.75, "native", marks=pytest.mark.slow),
    ],
)
def test_samples_per_insert_hold_and_the_replay_resumes(volley, agent, actors, ratio, engine):
    run = volley.run
    shape = sets(
        agent__samples_per_insert=ratio, agent__updates_per_call=2, agent__minibatch_size=16
    )
    command = f"--agent={agent}", "--env=CartPole-v1", *shape, *sets(learner__log_seconds=0)
    chosen = [*sets(tables__engine=engine), *[TRUSTED] * (engine == "reverb")]
    volley.train(*command, *chosen, f"--actors={actors}", "--frames=7k")
    first, last = next(m for m in run.metrics if m["learner_steps"]), run.metrics[-1]

    def windows(line):  # a sequence also has a row for each episode's end
        return line["steps"] if agent == "dqn" else (line["steps"] + line["episodes"]) / 8

    samples = 16 * (last["learner_steps"] - first["learner_steps"])
    assert samples == pytest.approx(ratio * (windows(last) - windows(first)), abs=32 + 8 * ratio)
    # The actors are a few rounds ahead.
    assert last["replay_inserts"] == pytest.approx(windows(last), rel=0.08)
    assert last["replay_samples"] == pytest.approx(16 * last["learner_steps"], abs=4 * 32)

    before = checkpoints.read(run.checkpoints[-1])
    assert "The replay buffer is back" in volley.train("--actors=2", "--frames=7500").stdout
    resumed = run.metrics[len([m for m in run.metrics if m["frames"] <= last["frames"]])]
    assert resumed["replay_size"] > last["replay_size"]
    assert run.summary["learner_steps"] > last["learner_steps"]
    assert any(array.any() for name, array in before.state.items() if name.startswith("target/"))
    run.assert_whole_records()


@pytest.mark.slow
def test_a_replay_run_outlives_its_actor_and_its_learner_and_stops_on_a_signal(volley):
    run = volley.run
    process = volley.start_training("--agent=apex", task("Recall"), "--frames=1M", *OFTEN)
    wait_for(lambda: list(run.path.glob("replay/index.npz")))
    for role in ("actor 0", "learner 0"):
        run.await_progress(1500)
        os.kill(run.pids[role], signal.SIGKILL)
    run.await_progress(2000)
    process.send_signal(signal.SIGINT)
    output = volley.finish(process, status=130, seconds=10).stdout
    assert "The replay buffer is back" in output and "Stopped and saved" in output
    run.assert_whole_records()


@pytest.mark.slow
def test_a_reward_that_is_not_finite_ends_a_replay_run(volley):
    (volley.folder / "nan_reward").touch()
    result = volley.train("--agent=dqn", task("Faulty"), *sets(agent__warmup_steps=0), status=1)
    assert "gave NaN or infinity in its reward" in result.stderr


def test_a_replay_that_would_outgrow_memory_is_refused_with_the_size_that_fits():
    def check(steps, frames="1000B"):
        config = configure("pong", agent="dqn", agent__replay_steps=steps, frames=frames)
        memory_budget.check_replay(config, make_agent(config))

    with pytest.raises(InputError, match=r"10,000,000,000 steps needs about") as refusal:
        check("10B")
    fitting = int(re.search(r"replay_steps=(\d+) would fit", str(refusal.value))[1])
    check(fitting)
    check("10B", frames="100k")
    with pytest.raises(InputError):
        check(fitting + 1000)


def test_the_memory_allowed_follows_the_control_group(tmp_path):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text("0::/job/step\n")
    (tmp_path / "sys/fs/cgroup/job/step").mkdir(parents=True)
    (tmp_path / "sys/fs/cgroup/job/memory.max").write_text("123456\n")
    (tmp_path / "sys/fs/cgroup/job/step/memory.max").write_text("max\n")
    assert control_groups.allowed_bytes(tmp_path) == 123456


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agent__replay_steps": 999}, r"replay_steps \(999\) is less than agent.warmup_steps"),
        ({"agent__replay_steps": 9, "agent__warmup_steps": 0}, "fewer than agent.minibatch_size"),
        ({"agent": "r2d2", "agent__stride_steps": 99}, "never be learned from"),
        ({"agent": "apex", "agent__head": "quantile"}, "need agent.head=scalar"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        configure("pong", **{"agent": "dqn"} | settings)
