"""`volley doctor`."""

from volley.launch.cli import flags

COMMAND = flags.Command(
    "doctor",
    "Check this installation and machine, and say how to fix what fails.",
    {"json": "print one JSON object"},
)


def run(parsed: flags.Parsed) -> None:
    from volley.launch.doctor.checks import run_checks

    run_checks(as_json=parsed["json"])
