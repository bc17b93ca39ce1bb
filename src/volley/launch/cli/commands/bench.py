"""`volley bench`."""

from volley.common.errors import InputError
from volley.launch.cli import flags
from volley.launch.system import runtime

COMMAND = flags.Command(
    "bench",
    "Measure how near a run comes to the limit of this machine's cores.",
    {
        **flags.RECIPE,
        "seconds=N": "about how long a run lasts; the default is 30, and 10 with --overhead",
        "tables": "compare the table engines instead; it takes only the environment's flags",
        "overhead": "measure what is left with a free network instead; it takes only a game",
        "steps=N": "with --tables, the size of the replay buffer; the default is 1M",
        "json": "print one JSON object",
    },
    numbers={"seconds": (float, 1), "steps": (int, 5000)},
)


def run(parsed: flags.Parsed) -> None:
    layers = flags.layers(parsed)
    if parsed["seconds" if parsed["tables"] else "steps"]:
        raise InputError("--steps is for --tables, and --seconds for the benchmark without it")
    if parsed["tables"] and parsed["overhead"]:
        raise InputError("--tables and --overhead are two benchmarks. Give one")
    runtime.import_tensorflow()
    from volley.launch.bench.benchmark import bench
    from volley.launch.bench.overhead import bench_overhead
    from volley.launch.bench.tables import bench_tables

    if parsed["tables"]:
        bench_tables(layers, parsed["steps"] or 1_000_000, parsed["json"])
    elif parsed["overhead"]:
        bench_overhead(layers, parsed["seconds"] or 10, parsed["json"])
    else:
        bench(layers, parsed["seconds"] or 30, parsed["json"])
