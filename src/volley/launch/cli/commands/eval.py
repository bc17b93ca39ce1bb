"""`volley eval`."""

from volley.common import files
from volley.launch.cli import flags
from volley.launch.system import forking, runtime

COMMAND = flags.Command(
    "eval",
    "Play whole games with a run's agent, an export or at random, and report the scores.",
    {
        "env=NAME": "the default is the run's own, or pong",
        "protocol=NAME": "sticky or classic; the default is the run's own, or sticky",
        "set=KEY=VALUE": "env.*, launcher.hang_seconds or launcher.compile_seconds; repeatable",
        "checkpoint=NAME": "newest (the default), best, or a file in the run's checkpoints/",
        "episodes=N": "the default is 30",
        "seed=N": "the default is 1",
        "video=FILE": "record one of the games as .mp4 or .gif",
        "overwrite": "replace the video if it exists",
        "json": "print one JSON object",
    },
    operand="RUN|POLICY|random",
)


def run(parsed: flags.Parsed) -> None:
    layers = flags.layers({**parsed, "seed": None})
    video_path = files.typed_path(parsed["video"]) if parsed["video"] else None

    def work() -> None:
        runtime.import_tensorflow()
        from volley.launch.policy.evaluate import evaluate

        # One thread: a batch this small gains nothing from more, least of all beside training.
        runtime.start_tensorflow(threads=1, uses_gpu=False)
        evaluate(
            parsed["operand"],
            layers,
            checkpoint_name=parsed["checkpoint"],
            episodes=parsed["episodes"] or 30,
            seed=1 if parsed["seed"] is None else parsed["seed"],
            video_path=video_path,
            overwrite=parsed["overwrite"],
            as_json=parsed["json"],
        )

    forking.run_watched("eval", work, video_path)
