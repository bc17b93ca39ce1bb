"""`volley eval`."""

import contextlib
import json
import statistics
from collections.abc import Generator, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

from volley.common import seeds
from volley.envs import scores
from volley.envs.base import BatchedEnv
from volley.envs.config import AtariConfig, EnvConfig
from volley.envs.factory import make_envs
from volley.envs.games import Game, random_play, slot_seeds, whole_games
from volley.envs.step import TimeStep
from volley.launch.config.resolve import Layer
from volley.launch.policy import timeouts, video
from volley.launch.policy.sources import open_source
from volley.launch.system import cores, runtime
from volley.launch.system.display import format_score
from volley.launch.system.progress import tracked
from volley.launch.system.watchdog import Watchdog
from volley.rl.acting.evaluator import agent_play

_ATARI_FRAMES_PER_SECOND = 60
_OTHER_SCREENS_PER_SECOND = 30


def evaluate(
    source: str,
    layers: Sequence[Layer],
    *,
    checkpoint_name: str | None,
    episodes: int,
    seed: int,
    video_path: Path | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    if video_path:
        video.check_path(video_path, overwrite)
    watchdog, layers = timeouts.split(source, layers)
    threads = cores.allowed_cores()
    seed = seeds.derive(seed, seeds.Stream.EVALUATION)
    with runtime.output_to_stderr(), contextlib.ExitStack() as stack:
        with watchdog.patience():
            env, agent, frames = open_source(source, layers, checkpoint_name)
            envs = make_envs(env, slot_seeds(seed, episodes), threads, renders=bool(video_path))
        stack.enter_context(watchdog.closing(envs))
        play = watchdog.watched(
            agent_play(agent, envs, seed, frames or 0, watchdog)
            if agent
            else random_play(envs, seed)
        )
        if video_path:
            film = video.recording(video_path, _screens_per_second(env), overwrite)
            play = stack.enter_context(contextlib.closing(_filmed(play, envs, film, watchdog)))
        games = list(tracked(whole_games(play, envs.spec, episodes), episodes))
    result = _summarize(env, games) | {"checkpoint_frames": frames}
    print(json.dumps(result) if as_json else _describe(result), flush=True)


def _screens_per_second(env: EnvConfig) -> Fraction:
    if isinstance(env, AtariConfig):
        return Fraction(_ATARI_FRAMES_PER_SECOND, env.action_repeat)
    return Fraction(_OTHER_SCREENS_PER_SECOND)


def _filmed(
    play: Iterator[TimeStep],
    envs: BatchedEnv,
    film: contextlib.AbstractContextManager[video.AddScreen],
    watchdog: Watchdog,
) -> Generator[TimeStep, None, None]:
    """Passes the play on, and records slot 0's first game."""
    with film as add_screen:
        for shown in play:
            with watchdog.watching():
                screen = envs.render()
            add_screen(screen)
            if shown.step.is_last[0]:
                break
            yield shown
    yield shown
    yield from play


def _summarize(env: EnvConfig, games: Sequence[Game]) -> dict[str, Any]:
    all_scores = [game.score for game in games]
    mean = statistics.fmean(all_scores)
    return {
        "env": env.name,
        "protocol": env.protocol if isinstance(env, AtariConfig) else None,
        "protocol_changes": env.changes_to_protocol() if isinstance(env, AtariConfig) else {},
        "scores": all_scores,
        "mean": mean,
        "ci95": scores.confidence_interval(all_scores),
        "human_normalized": scores.human_normalized(env.name, mean),
        "truncated_games": sum(game.truncated for game in games),
        "rolled_over_games": sum(game.rolled_over for game in games),
    }


def _describe(result: dict[str, Any]) -> str:
    changes = [f"{key}={value}" for key, value in result["protocol_changes"].items()]
    protocol = f" ({', '.join([result['protocol'], *changes])})" if result["protocol"] else ""
    frames = result["checkpoint_frames"]
    worker = "random play" if frames is None else f"the checkpoint at {frames:,} frames"
    lines = [
        f"{result['env']}{protocol}, {worker}",
        f"  games             {len(result['scores'])}, {result['truncated_games']} cut short",
        f"  mean score        {format_score(result['mean'])}",
        f"  range             {min(result['scores']):g} to {max(result['scores']):g}",
    ]
    if result["ci95"]:
        lines.insert(3, f"  95% interval      {' to '.join(map(format_score, result['ci95']))}")
    if result["human_normalized"] is not None:
        lines.append(f"  human-normalised  {result['human_normalized']:.2f}")
    if count := result["rolled_over_games"]:
        lines.append(f"The score counter rolled over in {count} of them, which thus score too low.")
    return "\n".join(lines)
