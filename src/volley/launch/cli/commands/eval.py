"""`volley eval`."""

from volley.common import files
from volley.launch.cli import flags, policy_commands

COMMAND = flags.Command(
    "eval",
    "Play whole games with a run's agent, an export or at random, and report the scores.",
    {
        **policy_commands.PLAY_FLAGS,
        "video=FILE": "record one of the games as .mp4 or .gif",
        "overwrite": "replace the video if it exists",
        "json": "print one JSON object",
    },
    operand="RUN|POLICY|random",
)


def run(parsed: flags.Parsed) -> None:
    options = policy_commands.play_options(parsed)
    video_path = files.typed_path(parsed["video"]) if parsed["video"] else None

    def work() -> None:
        from volley.launch.policy.evaluate import evaluate

        evaluate(
            **options, video_path=video_path, overwrite=parsed["overwrite"], as_json=parsed["json"]
        )

    policy_commands.run("eval", work, video_path)
