"""Writes the programs that XLA compiles for a GPU learner on Pong, as StableHLO for run.py.

python benchmarks/stablehlo/write.py FOLDER

Each file holds a program, its arguments, and the results that TensorFlow gets on the CPU.
"""

import argparse
import contextlib
import json
import math
import re
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf
import tree

from volley.envs.factory import make_envs, probe_spec
from volley.envs.specs import Nest
from volley.envs.step import FLAGS, TimeStep
from volley.launch.config.resolve import resolve
from volley.launch.roles.job import build_agent
from volley.rl.acting.rollout_worker import RolloutWorker
from volley.rl.core.agent import Agent, Compute
from volley.rl.core.batch import Batch
from volley.rl.core.experience import Windows
from volley.rl.core.graphs import Traced
from volley.rl.core.monitor import Monitor
from volley.rl.distributed.strategy import Strategy
from volley.rl.learning.trainers import make_trainer
from volley.rl.networks import layers
from volley.rl.optimizers.soap import FIRST_STEPS, next_refresh_step
from volley.rl.replay.windows import stored_columns
from volley.rl.tables import unrolls
from volley.rl.tables.engine import Sample

DEFAULT = "ppo-fast-bfloat16"  # which also gets `act` and SOAP's refresh
TOO_SLOW_FOR_A_CPU = "bbf-published-bfloat16"
CASES = [DEFAULT, "ppo-fast-float32", "ppo-published-bfloat16", TOO_SLOW_FOR_A_CPU]
CASES += [f"{agent}-fast-bfloat16" for agent in ("impala", "dqn", "rainbow", "r2d2", "bbf")]
OPENING_STEPS = 64  # Pong's first points come after these
DRAWN: dict[int, dict[str, Any]] = {}  # how to draw a kernel again, by its checksum


def normal(gain: float) -> Callable[[Sequence[int]], np.ndarray]:
    """Stands in for `orthogonal`, at its scale, so that a seed can be stored for each kernel."""

    def draw(shape: Sequence[int]) -> np.ndarray:
        seed, scale = len(DRAWN), gain / math.sqrt(max(math.prod(shape[:-1]), shape[-1]))
        kernel = np.random.RandomState(seed).normal(0, scale, shape).astype(np.float32)
        DRAWN[zlib.crc32(kernel)] = {"seed": seed, "scale": scale, "shape": kernel.shape}
        return kernel

    return draw


def read(tensor: tf.Tensor) -> np.ndarray:
    """Takes a variable's handle too."""
    if tensor.dtype == tf.resource:
        dtype = tensor._handle_data.shape_and_type[0].dtype
        tensor = tf.raw_ops.ReadVariableOp(resource=tensor, dtype=dtype)
    return np.array(tensor)


def write(file: Path, traced: Traced, args: Nest, frames: float, updates: int = 0) -> Nest:
    """Writes one call, which serves so many frames, and gives its result."""
    result = traced.trace(*args)
    graph, leaves = traced._graph, [tf.convert_to_tensor(x) for x in tree.flatten(args)]
    function = tf.function(lambda *leaves: graph(*leaves), autograph=False, jit_compile=True)
    hlo, text = map(function.experimental_get_compiler_ir(*leaves), ("hlo", "stablehlo"))
    inputs = [*leaves, *function.get_concrete_function(*leaves).captured_inputs]
    values = [*map(read, inputs)]
    # Each output after the results is the new value of the variable at some input.
    fed_back = [int(n) for n in re.findall(r"\}: \((\d+), \{\}, \w+-alias", hlo.partition("\n")[0])]
    drawn = {n: DRAWN[key] for n, x in enumerate(values) if (key := zlib.crc32(x)) in DRAWN}
    arrays = {f"input{n}": x for n, x in enumerate(values) if n not in drawn}
    if not file.name.startswith(TOO_SLOW_FOR_A_CPU):
        results = function(*leaves)
        result = tree.unflatten_as(result, results)
        arrays |= {f"result{n}": x.numpy() for n, x in enumerate(results)}
        arrays["changes"] = [np.linalg.norm(read(inputs[n]) - values[n]) for n in fed_back]
    paths = [path for path, _ in tree.flatten_with_path(result)]
    names = ["/".join(map(str, path)).removeprefix("0/") for path in paths]
    about = {"text": text, "inputs": len(inputs), "drawn": drawn, "fed_back": fed_back}
    about |= {"results": names, "frames": frames, "updates": updates}
    np.savez_compressed(file, about=json.dumps(about).encode(), **arrays)
    print(f"{file}: {file.stat().st_size / 1e6:.1f} MB", flush=True)
    return result


def cut(played: list[TimeStep], rows: int, count: int, agent: Agent) -> unrolls.Unroll:
    """Gives [count, rows] unrolls, from all environments in turn."""
    origins = [unrolls.Origin(0, 0, slot, 0, 0) for slot in range(agent.config.envs)]
    starts = np.linspace(0, len(played) - rows, math.ceil(count / len(origins)), dtype=int)
    parts = [unrolls.pack(played[start : start + rows], origins, agent.spec) for start in starts]
    return unrolls.take(unrolls.join(parts, 0, np.concatenate), slice(count))


def write_case(folder: Path, case: str) -> None:
    name, preset, precision = case.split("-")
    config = resolve({"env": "pong", "agent": name, "preset": preset})
    strategy = Strategy(tf.distribute.OneDeviceStrategy("/CPU:0"), xla=True)
    with strategy.tf_strategy.scope(), mock.patch.object(layers, "orthogonal", normal):
        agent = build_agent(config, probe_spec(config.env), Compute(precision))
    experience, repeat = agent.config.experience, config.env.action_repeat
    slots = range(experience.slots)
    with contextlib.closing(make_envs(config.env, slots)) as envs:
        worker = RolloutWorker(agent, envs, slots, 0, Monitor(), xla=True)
        steps = OPENING_STEPS + max(experience.length_steps + 1, OPENING_STEPS)
        played = [worker.step() for _ in range(steps)][OPENING_STEPS:]
        for count in (16, 256) if case == DEFAULT else ():
            policy = RolloutWorker(agent, envs, range(count), 0, Monitor(), xla=True)._policy
            seen = unrolls.take((worker.latest.step, worker.latest.state), np.resize(slots, count))
            args = *seen, np.array([0, 1]), np.int64(0)
            write(folder / f"{case}.act{count}.npz", policy, args, count * repeat)

    trainer: Any = make_trainer(agent, strategy, 0, Monitor())
    if isinstance(experience, Windows):
        count, updates = experience.call_windows, experience.updates_per_call
        cuts = cut(played, experience.rows, count, agent)
        flags = np.stack([getattr(cuts.steps, flag) for flag in FLAGS], -1)
        flags = np.pad(flags, [(0, 0), (unrolls.lead_rows(agent.spec), 0), (0, 0)])
        windows = Batch(stored_columns(cuts.steps, flags), cuts.state)
        shares = trainer.to_devices(Sample((), np.ones(count), windows))
        frames = count * experience.stride_steps / experience.samples_per_insert * repeat
        chosen = np.array([0, updates], np.int32)
    else:
        batch = cut(played, experience.length_steps + 1, experience.batch_unrolls, agent)
        args = (trainer.to_devices(unrolls.time_major(batch)),)
        frames = experience.batch_unrolls * experience.length_steps * repeat
        shares = write(folder / f"{case}.prepare.npz", trainer._prepare, args, frames)
        frames, updates = frames / (experience.passes * experience.minibatches), 1
        chosen = trainer._minibatches(np.random.default_rng(0).permutation)[0]
    args = shares, trainer._context(0), chosen
    write(folder / f"{case}.step.npz", trainer._step._graph, args, frames, updates)

    if case == DEFAULT:  # a learner changes its bases without XLA, so this is the least it takes
        refresher, frames = trainer._refresher, frames * next_refresh_step(FIRST_STEPS)
        covariances = refresher._covariances()
        args = (refresher._find(covariances),)
        write(folder / f"{case}.change_bases.npz", refresher._change, args, frames)
        np.savez_compressed(folder / "covariances.npz", *tree.flatten(covariances), frames=frames)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", nargs="+", default=CASES, metavar="AGENT-PRESET-PRECISION")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for case in options.cases:
        write_case(options.folder, case)


if __name__ == "__main__":
    main()
