"""The flags and the set-up that `eval`, `record`, `export` and `predict` share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from volley.launch.cli import flags
from volley.launch.system import forking, runtime

OPEN_FLAGS = {
    "checkpoint=NAME": "for a run: newest (the default), best, a milestone as 2M, or a file",
    "set=KEY=VALUE": "launcher.compile_seconds, the time that opening a run may take",
}
PLAY_FLAGS = OPEN_FLAGS | {
    "set=KEY=VALUE": "env.*, agent.evaluation_epsilon, launcher.hang_seconds or compile_seconds",
    "env=NAME": "the default is the run's own, or pong",
    "protocol=NAME": "sticky or classic; the default is the run's own, or sticky",
    "episodes=N": "the default is 30",
    "seed=N": "the default is 1",
}


def play_options(parsed: flags.Parsed) -> dict[str, Any]:
    """Gives the operand and `PLAY_FLAGS` as arguments for `evaluate` or `record`."""
    return {
        "operand": parsed["operand"],
        "layers": flags.layers({**parsed, "seed": None}),
        "checkpoint_name": parsed["checkpoint"],
        "episodes": parsed["episodes"] or 30,
        "seed": 1 if parsed["seed"] is None else parsed["seed"],
    }


def run(command: str, work: Callable[[], None], output: Path | None, threads: int = 1) -> None:
    """Calls `work` in a watched child process, in which TensorFlow has started on the CPU.

    TensorFlow gets one thread for each of the `threads` that run the policy: a batch this small
    gains nothing from more, least of all beside training.
    """

    def start_and_work() -> None:
        runtime.import_tensorflow()
        runtime.start_tensorflow(threads=1, uses_gpu=False, other_roles=threads - 1)
        work()

    forking.run_watched(command, start_and_work, output)
