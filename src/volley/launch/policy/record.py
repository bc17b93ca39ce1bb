"""`volley record`."""

import dataclasses
import importlib.metadata
import itertools
import statistics
import sys
from collections.abc import Sequence

import tree

from volley.envs import specs
from volley.launch.config.resolve import Layer
from volley.launch.policy.rollout import collect, playing
from volley.launch.system.display import format_score
from volley.rl.data.outputs import Output
from volley.rl.data.recorder import record_games
from volley.rl.data.schema import Header


def record(
    operand: str,
    layers: Sequence[Layer],
    output: Output,
    *,
    checkpoint_name: str | None = None,
    episodes: int,
    seed: int = 1,
    threads: int = 1,
) -> None:
    """Writes every step of the games that `volley eval` plays with the same flags."""
    with playing(operand, layers, checkpoint_name, episodes, seed, threads) as rollout:
        source, envs, timesteps, _ = rollout
        first = next(timesteps)
        extras = specs.spec_of(tree.map_structure(lambda leaf: leaf[0], first.step.extras))
        origin = {
            "player": operand,
            "checkpoint_frames": source.frames,
            "seed": seed,
            "volley": importlib.metadata.version("volley-rl"),
        }
        header = Header(envs.spec, extras, dataclasses.asdict(source.env), origin)
        with output.writing(header.schema()) as write:
            timesteps = itertools.chain([first], timesteps)
            games = collect(record_games(timesteps, envs.size, episodes, header, write), episodes)
    steps = sum(game.length_frames for game in games) // envs.spec.frames_per_step
    mean = format_score(statistics.fmean(game.score for game in games))
    summary = f"{source.env.name}: games {episodes:,}, steps {steps:,}, mean score {mean}"
    if output.path is None:
        print(summary, file=sys.stderr)
    else:
        print(f"{summary}\n{output.path}: {output.path.stat().st_size:,} bytes")
