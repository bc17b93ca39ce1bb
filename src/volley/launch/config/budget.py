"""A resume may move a run's end, but not to a point that the run has passed."""

import math
from pathlib import Path

from volley.common.errors import InputError
from volley.launch.config.run_config import RunConfig
from volley.rl.storage import checkpoints


def check_not_passed(run: Path, before: RunConfig, after: RunConfig) -> None:
    """Its records would pass for those of a shorter run."""
    lowers_budget = after.frames < before.frames
    lowers_score = _stop_score(after) < _stop_score(before)
    # The learner gives the warnings.
    checkpoint = (lowers_budget or lowers_score) and checkpoints.read_newest(run, lambda _: None)
    if not checkpoint:
        return
    counters = checkpoint.counters
    if lowers_budget and counters.frames > after.frames:
        epochs = f" (dataset.epochs={after.dataset.epochs})" if after.dataset.epochs else ""
        raise InputError(
            f"the run in {run} has trained for {counters.frames:,} frames, so its budget cannot "
            f"drop from {before.frames:,} to {after.frames:,}{epochs}. To score it at that point, "
            "use volley report --frames"
        )
    if lowers_score and counters.reached(after.stop_at_score):
        raise InputError(
            f"the run in {run} already averages {counters.mean_score:g}, so it cannot stop at "
            f"{after.stop_at_score:g}. To find when it got there, use volley report --goal"
        )


def _stop_score(config: RunConfig) -> float:
    return math.inf if config.stop_at_score is None else config.stop_at_score
