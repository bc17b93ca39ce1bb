"""One run through all that a researcher adds to training. A start costs too much for one each."""

import itertools
import json
from pathlib import Path

import pytest

from tests.support import hooks
from tests.support.isolation import isolated
from tests.support.runs import sets
from tests.support.trackers import LOCAL, MLFLOW_FAILED, MlflowRun
from volley.launch.rundir import run_state, stored_runs
from volley.rl.storage import checkpoints

RAISING, COUNTING = (f"{hooks.__file__}:{name}" for name in ("Raising", "Counting"))
EARLY_STOPPING = f"{Path(__file__).parents[3]}/examples/early_stopping.py:EarlyStopping"


def state_of(run):
    return run_state.state_of(*stored_runs.find([str(run.path)])).name


@pytest.mark.slow
def test_a_tracked_run_loses_nothing_to_a_hook_that_raises_and_is_stopped_by_another(volley):
    run, store, cut_off = volley.run, volley.folder / "mlruns", {"prefix": isolated(), "env": LOCAL}
    brief = sets(agent__optimizer="adam", agent__warmup_steps=200, learner__log_seconds=0)
    own = f"--hooks={RAISING},{COUNTING}", "--tracker=mlflow"
    own += tuple(sets(agent__learning_rate="0:1e-3,1M:0", agent__warmup_updates=0))
    own += tuple(sets(agent__samples_per_insert="0:4,900:4,900:1", agent__minibatch_size=16))
    own += tuple(sets(agent__updates_per_call=1))
    own += tuple(sets(agent__priority_exponent=0.5, agent__importance_exponent="0:0.4,1M:1"))
    failed = volley.train("--agent=dqn", "--env=CartPole-v1", *own, *brief, status=1, **cut_off)
    assert failed.stderr.count("KeyError: 'no such thing'") == 1
    assert "Raising failed in on_update" in failed.stderr and "Restarting" not in failed.stdout
    assert "Counting gets no evaluation" in failed.stdout
    assert run.saved_frames == run.metrics[-1]["frames"] > 500
    assert (state_of(run), MlflowRun(store).status) == ("stopped", MLFLOW_FAILED)

    evaluator = sets(evaluator__every_frames=1000, evaluator__episodes=2)
    output = volley.train(f"--hooks={COUNTING},{EARLY_STOPPING}", *evaluator, **cut_off).stdout
    assert "Stopped by the hook Counting: 2 games will do" in output and "refill" not in output
    assert "early_stopping.py" in json.dumps(run.json("plugins/index.json"))
    run.assert_whole_records()
    assert checkpoints.read(run.checkpoints[-1]).hook_states[COUNTING] == {
        "episodes": run.summary["episodes"],
        "score": sum(row["score"] for row in run.rows()),
        "updates": run.summary["learner_steps"],
        "evaluations": len(run.rows("evaluations.csv")) / 2,
    }
    last = run.metrics[-1]
    assert last["hooks/twice_the_loss"] == pytest.approx(2 * last["loss"])
    assert last["hooks/evaluations"] >= 1 and run.metrics[0]["hooks/checkpoint_bytes"] > 0
    for before, line in itertools.pairwise(run.metrics):
        expected = pytest.approx(1e-3 * (1 - before["frames"] / 1e6))
        assert line["schedules/learning_rate"] == expected
        assert line.get("learning_rate") == expected or line["frames"] < 500
        if "learning_rate" in before:
            samples = 16 * (line["learner_steps"] - before["learner_steps"])
            earned = (4 if before["frames"] < 900 else 1) * (line["steps"] - before["steps"])
            assert samples == pytest.approx(earned, abs=32)

    tracked = MlflowRun(store)
    assert state_of(run) == "finished"
    tracked.assert_follows(run)
    assert tracked.text("params/agent.name") == "dqn"
    assert tracked.text("tags/evaluator.every_frames") == "1000"
