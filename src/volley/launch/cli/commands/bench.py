"""`volley bench`."""

from volley.launch.cli import flags
from volley.launch.system import runtime

COMMAND = flags.Command(
    "bench",
    "Measure how near a run comes to the limit of this machine's cores.",
    {
        **flags.RECIPE,
        "seconds=N": "about how long the run lasts; the default is 30",
        "json": "print one JSON object",
    },
    numbers={"seconds": (float, 1)},
)


def run(parsed: flags.Parsed) -> None:
    layers = flags.layers(parsed)
    runtime.import_tensorflow()
    from volley.launch.bench.benchmark import bench

    bench(layers, parsed["seconds"] or 30, parsed["json"])
