"""Measures `volley predict` against bare inference, and its memory at ten times the data.

.venv/bin/python benchmarks/predict.py runs/pong    # on idle cores

It records the run's own games, and repeats them to the wanted number of rows. Bare inference is
the exported graph on tensors that are already in memory, with the same batch size and threads.
"""

# ruff: noqa: E402 - the environment must be set before TensorFlow is imported

import argparse
import math
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from volley.launch.system import cores, runtime, subcommand

runtime.set_environment()
runtime.import_tensorflow()

import tensorflow as tf
import tree

from volley import policies
from volley.launch.policy.export import export
from volley.launch.policy.record import record
from volley.rl.data.inputs import open_parts
from volley.rl.data.outputs import Output
from volley.rl.export import prediction
from volley.rl.export.manifest import by_name
from volley.rl.export.observations import Observations

# Linux counts a parent's memory towards its child's peak, so a small process goes between them.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def repeat(games: Path, path: Path, least_rows: int) -> int:
    (part,) = open_parts(games)
    rows = sum(batch.num_rows for batch in part.batches())
    copies = math.ceil(least_rows / rows)
    with Output(path).writing(part.schema) as write:
        for _ in range(copies):
            for batch in part.batches():
                write(batch)
    return copies * rows


def bare_rows_per_second(policy: policies.Policy, path: Path, rows: int, threads: int) -> float:
    table = Observations(open_parts(path)[0], policy.manifest, [], None)
    inputs = next(table.blocks(next(table.batches()))).inputs
    if tree.flatten(policy.manifest.initial_state):  # an episode's rows come one after another
        inputs = {name: array[:1] for name, array in inputs.items()}
        inputs |= by_name(policy.manifest.inputs, {"state": policy.initial_state(1)})
        threads = 1
    tensors, size = tree.map_structure(tf.constant, inputs), len(tree.flatten(inputs)[0])
    calls, start = math.ceil(rows / size), time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        for _ in pool.map(lambda _: len(policy.function(**tensors)), range(calls)):
            pass
    return calls * size / (time.perf_counter() - start)


def predicted_rows_per_second(policy: policies.Policy, path: Path, threads: int) -> float:
    """From opening the input to closing the output."""
    start, rows = time.perf_counter(), 0
    parts, kept = open_parts(path), ["episode", "step"]
    table = Observations(parts[0], policy.manifest, kept, None)
    schema = prediction.output_schema(policy.manifest, parts, kept)
    with Output(path.with_name("answers.parquet"), overwrite=True).writing(schema) as write:
        for batch in prediction.predict(policy, table, schema, threads):
            write(batch)
            rows += batch.num_rows
    return rows / (time.perf_counter() - start)


def peak_megabytes(policy: Path, path: Path) -> float:
    flags = [f"--input={path}", f"--output={path.with_name('answers.parquet')}", "--overwrite"]
    command = [
        subcommand.COMMAND[0],
        "-c",
        PEAK,
        *subcommand.COMMAND,
        "predict",
        str(policy),
        *flags,
    ]
    return int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--rows", type=int, default=20_000, help="the larger file has ten times")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--format", default="parquet", choices=["parquet", "feather"])
    options = parser.parse_args()
    threads = cores.allowed_cores()
    runtime.start_tensorflow(threads=1, uses_gpu=False, other_roles=threads - 1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        export(
            options.run, folder / "policy", checkpoint_name=None, with_onnx=False, overwrite=False
        )
        record(options.run, [], Output(folder / "games.feather"), episodes=1)
        small, large = (folder / f"{size}.{options.format}" for size in ("small", "large"))
        rows = repeat(folder / "games.feather", small, options.rows)
        policy = policies.load(folder / "policy")
        bare_rows_per_second(policy, small, 1, threads)  # the first call optimises the graph
        pairs = [
            (
                bare_rows_per_second(policy, small, rows, threads),
                predicted_rows_per_second(policy, small, threads),
            )
            for _ in range(options.repeats)
        ]
        bare, whole = map(statistics.median, zip(*pairs, strict=True))
        shares = sorted(pair[1] / pair[0] for pair in pairs)
        print(f"{threads} threads: bare {bare:,.0f} rows/s, predict {whole:,.0f} rows/s")
        print(f"share {statistics.median(shares):.0%}, from {shares[0]:.0%} to {shares[-1]:.0%}")
        more_rows = repeat(small, large, 10 * rows)
        for count, path in ((rows, small), (more_rows, large)):
            print(f"{count:>10,} rows: at most {peak_megabytes(folder / 'policy', path):,.0f} MB")


if __name__ == "__main__":
    main()
