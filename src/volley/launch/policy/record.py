"""`volley record`."""

import contextlib
import dataclasses
import importlib.metadata
import itertools
import statistics
import sys
from collections.abc import Iterator, Sequence

import tree

from volley.common import seeds
from volley.common.errors import RunError
from volley.envs import specs
from volley.envs.base import BatchedEnv
from volley.envs.factory import make_envs
from volley.envs.games import random_play, slot_seeds
from volley.envs.step import TimeStep
from volley.launch.config.resolve import Layer
from volley.launch.policy import timeouts
from volley.launch.policy.sources import Source, open_source
from volley.launch.system import runtime
from volley.launch.system.display import format_score
from volley.launch.system.progress import tracked
from volley.rl.acting.evaluator import agent_play
from volley.rl.core.monitor import Monitor
from volley.rl.data.outputs import Output
from volley.rl.data.recorder import Recorder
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
    """Writes the very games that `volley eval` plays with the same flags."""
    watchdog, layers = timeouts.split(operand, layers)
    play_seed = seeds.derive(seed, seeds.Stream.EVALUATION)
    with runtime.output_to_stderr(), contextlib.ExitStack() as stack:
        with watchdog.patience():
            source = open_source(operand, layers, checkpoint_name)
            envs = make_envs(source.env, slot_seeds(play_seed, episodes), threads)
        stack.enter_context(watchdog.closing(envs))
        decisions = watchdog.watched(play(source, envs, play_seed, watchdog))
        first = next(decisions)
        extras = specs.spec_of(tree.map_structure(lambda leaf: leaf[0], first.step.extras))
        origin = {
            "player": operand,
            "checkpoint_frames": source.frames,
            "seed": seed,
            "volley": importlib.metadata.version("volley-rl"),
        }
        header = Header(envs.spec, extras, dataclasses.asdict(source.env), origin)
        try:
            with output.writing(header.schema()) as write:
                recorder = Recorder(header, write, is_live=output.path is None)
                ending = recorder.record(itertools.chain([first], decisions), envs.size, episodes)
                games = list(tracked(ending, episodes))
        except BrokenPipeError as error:
            if output.path:
                raise
            raise RunError("the reader of standard output left before the last game") from error
    steps = sum(game.length_frames for game in games) // envs.spec.frames_per_step
    mean = format_score(statistics.fmean(game.score for game in games))
    summary = f"{source.env.name}: games {episodes:,}, steps {steps:,}, mean score {mean}"
    if output.path is None:
        print(summary, file=sys.stderr)
    else:
        print(f"{summary}\n{output.path}: {output.path.stat().st_size:,} bytes")


def play(
    source: Source, envs: BatchedEnv, seed: int, monitor: Monitor | None = None
) -> Iterator[TimeStep]:
    """Yields moves without end."""
    if source.agent:
        return agent_play(source.agent, envs, seed, source.frames or 0, monitor or Monitor())
    return random_play(envs, seed)
