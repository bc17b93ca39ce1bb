"""`--checkpoint=best` with an evaluator."""

import collections
import statistics

import numpy as np
import pytest

from tests.support.runs import sets
from volley.rl.storage import checkpoints


@pytest.mark.slow
def test_the_best_checkpoint_holds_the_weights_that_evaluated_best(volley):
    run, folder = volley.run, volley.run.path / "checkpoints"
    every_batch = sets(checkpoint__milestone_frames=1, evaluator__every_frames=1)
    volley.train("--env=CartPole-v1", "--frames=4k", *every_batch, *sets(agent__optimizer="adam"))
    scores = collections.defaultdict(list)
    for row in run.rows("evaluations.csv"):
        scores[int(row["frames"])].append(row["score"])
    frames = max(scores, key=lambda each: statistics.fmean(scores[each]))
    played = checkpoints.read(folder / f"milestone-{frames:013d}.npz")

    (run.path / "starts.json").write_text("")
    for name in ("episodes.csv", "metrics.jsonl"):
        (run.path / name).write_bytes((run.path / name).read_bytes()[:-5])
    output = volley.train("--frames=5k", *sets(evaluator__every_frames="none")).stdout
    assert "stays the weights that evaluated best" in output and "has lost lines" in output
    assert [start["generation"] for start in run.json("starts.json")] == [1]
    assert run.metrics[-1]["frames"] == run.summary["frames"]
    assert len(run.rows()) == run.summary["episodes"] - 1

    best = checkpoints.read(folder / "best.npz")
    np.testing.assert_equal(best.policy, played.policy)
    assert best.evaluation_score == statistics.fmean(scores[frames])
    assert volley.evaluate("--checkpoint=best", "--episodes=1")["checkpoint_frames"] == frames
