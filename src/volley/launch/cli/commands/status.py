"""`volley status`."""

from volley.launch.cli import flags

COMMAND = flags.Command(
    "status",
    "Show how a run is doing and what holds it back, or list a sweep's or a folder's runs.",
    {"json": "print one JSON object"},
    operand="DIR...",
)


def run(parsed: flags.Parsed) -> None:
    from volley.launch.status.overview import status

    status(parsed["operand"], as_json=parsed["json"])
