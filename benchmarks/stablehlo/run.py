"""Checks and times the programs of write.py on JAX's default device. Needs only JAX.

python benchmarks/stablehlo/run.py FOLDER [--json FILE]

Arguments stay on the device, so the rates leave out copying batches and reading results. A step's
frames/s include its `prepare`. Errors are relative to TensorFlow's results on the CPU.
"""

import argparse
import concurrent.futures
import functools
import json
import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as a learner has for its eigenvectors

import jax
import jax.extend
import numpy as np

COLUMNS = {
    "compile_seconds": ("Compiling, s", ".1f"),
    "call_ms": ("Call, ms", ".3f"),
    "update_ms": ("Update, ms", ".3f"),
    "frames_per_second": ("Frames/s", ",.0f"),
    "loss": ("Error of loss", ".0e"),
    "gradient_norm": ("Of gradient norm", ".0e"),
    "changes": ("Of variables' changes", ".0e"),
    "worst": ("Of the worst result", ""),
}
Timer = Callable[[Callable[[], Any]], float]


class Program:
    def __init__(self, file: Path) -> None:
        self._arrays = dict(np.load(file))
        self.about = json.loads(self._arrays["about"].item())
        device, options = jax.devices()[0], jax.extend.backend.get_compile_options(1, 1)
        start = time.perf_counter()
        self._executable = device.client.compile_and_load(self.about["text"], [device], options)
        self.compile_seconds = time.perf_counter() - start
        self._values = [self._input(number) for number in range(self.about["inputs"])]
        self._inputs = [jax.numpy.array(value) for value in self._values]

    def _input(self, number: int) -> np.ndarray:
        if drawn := self.about["drawn"].get(str(number)):
            generator = np.random.RandomState(drawn["seed"])
            return generator.normal(0, drawn["scale"], drawn["shape"]).astype(np.float32)
        return self._arrays[f"input{number}"]

    def __call__(self) -> list[jax.Array]:
        outputs, count = self._executable.execute(self._inputs), len(self.about["results"])
        for number, value in zip(self.about["fed_back"], outputs[count:], strict=True):
            self._inputs[number] = value
        return outputs[:count]

    def errors(self) -> dict[str, float]:
        """Must be the first call. `changes` is the mean error in how far each variable moves."""
        results = dict(zip(self.about["results"], map(np.array, self()), strict=True))
        if "changes" not in self._arrays:  # with nothing to compare, NaN and infinity still show
            return {name: np.nan for name, x in results.items() if not np.isfinite(x).all()}
        errors = {
            name: relative_error(result, self._arrays[f"result{number}"])
            for number, (name, result) in enumerate(results.items())
        }
        moves = [np.array(self._inputs[n]) - self._values[n] for n in self.about["fed_back"]]
        if each := [*map(relative_error, map(np.linalg.norm, moves), self._arrays["changes"])]:
            errors["changes"] = float(np.mean(each))
        return errors


def relative_error(actual: Any, expected: Any) -> float:
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    return float(np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-6))


def seconds_per_call(call: Callable[[], Any], seconds: float, repeats: int) -> float:
    """Gives the median over chains of calls, each of which takes about so many seconds."""

    def chain(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            results = call()
        jax.block_until_ready(results)
        return (time.perf_counter() - start) / calls

    chain(1)
    calls = max(round(seconds / chain(2)), 1)
    return float(np.median([chain(calls) for _ in range(repeats)]))


def measure(program: Program, timer: Timer, prepare_seconds_per_frame: float) -> dict[str, Any]:
    errors, seconds = program.errors(), timer(program)
    frames, updates = program.about["frames"], program.about["updates"]
    found = {"compile_seconds": program.compile_seconds, "call_ms": seconds * 1e3, "errors": errors}
    found["frames_per_second"] = 1 / (seconds / frames + prepare_seconds_per_frame)
    if errors:
        worst = max(errors, key=lambda name: np.nan_to_num(errors[name], nan=np.inf))
        found["worst"] = f"{errors[worst]:.0e} ({worst or 'result'})"
    return found | ({"update_ms": seconds * 1e3 / updates} if updates else {})


def measure_eigh(file: Path, on_host: bool, timer: Timer) -> dict[str, Any]:
    """Times the eigenvectors of one refresh of SOAP's bases."""
    arrays = dict(np.load(file))
    frames = float(arrays.pop("frames"))
    eigh = np.linalg.eigh if on_host else jax.jit(jax.numpy.linalg.eigh)
    covariances = [x if on_host else jax.device_put(x) for x in arrays.values()]
    seconds = timer(lambda: [eigh(covariance)[1] for covariance in covariances])
    return {"call_ms": seconds * 1e3, "frames_per_second": frames / seconds}


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", type=re.compile, help="a pattern for rows' names")
    parser.add_argument("--seconds", type=float, default=0.2, help="of each repeat")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)  # for seeds, counters and indices
    timer = functools.partial(seconds_per_call, seconds=options.seconds, repeats=options.repeats)
    files = [x for x in sorted(options.folder.glob("*.*.npz")) if options.only.search(x.stem)]
    covariances = options.folder / "covariances.npz"
    eighs = ["eigh.host", "eigh.device"] if covariances.exists() else []
    names = [*filter(options.only.search, [file.stem for file in files] + eighs)]
    if not names:
        parser.error(f"{options.folder} has no such programs")
    device = f"{jax.devices()[0].device_kind}, JAX {jax.__version__}"
    print(f"Compiling {len(files)} programs for {device}.\n", flush=True)
    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        programs = {file.stem: threads.submit(Program, file) for file in files}

    rows: dict[str, dict[str, Any]] = {}
    row("Program", *(title for title, _ in COLUMNS.values()))
    row(*["---"] * (len(COLUMNS) + 1))
    for name in names:
        try:
            if name in programs:
                prepare = rows.get(name.replace(".step", ".prepare"), {})
                earlier = 1 / prepare.get("frames_per_second", np.inf)
                rows[name] = measure(programs.pop(name).result(), timer, earlier)
            else:
                rows[name] = measure_eigh(covariances, name == "eigh.host", timer)
        except Exception as error:  # the others may still run
            rows[name] = {"failure": f"{type(error).__name__}: {error}"}
            row(name, "failed: " + " ".join(rows[name]["failure"].split())[:500])
        else:
            cells = rows[name] | rows[name].get("errors", {})
            row(name, *(format(cells[k], f) if k in cells else "" for k, (_, f) in COLUMNS.items()))
        if options.json:
            options.json.write_text(json.dumps({"device": device, "programs": rows}, indent=1))
    sys.exit(any("failure" in each for each in rows.values()))


if __name__ == "__main__":
    main()
