"""`volley eval`."""

import contextlib
import json
import statistics
from collections.abc import Generator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

from volley.envs import episode_info, scores
from volley.envs.config import AtariConfig, EnvConfig
from volley.envs.games import Game, whole_games
from volley.envs.step import TimeStep
from volley.launch.config.resolve import Layer
from volley.launch.policy import video
from volley.launch.policy.rollout import Rollout, collect, playing
from volley.launch.system import cores
from volley.launch.system.display import format_score

_ATARI_FRAMES_PER_SECOND = 60
_OTHER_SCREENS_PER_SECOND = 30


def evaluate(
    operand: str,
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
    threads, renders = cores.allowed_cores(), bool(video_path)
    with (
        playing(operand, layers, checkpoint_name, episodes, seed, threads, renders) as rollout,
        contextlib.closing(_with_video(rollout, video_path, overwrite)) as timesteps,
    ):
        games = collect(whole_games(timesteps, rollout.envs.spec, episodes), episodes)
    result = _summarize(rollout.source.env, games) | {"checkpoint_frames": rollout.source.frames}
    print(json.dumps(result) if as_json else _describe(result), flush=True)


def _with_video(
    rollout: Rollout, path: Path | None, overwrite: bool
) -> Generator[TimeStep, None, None]:
    """Yields the rollout's time steps, and writes the first environment's first game to `path`."""
    if path:
        with video.recording(path, _screens_per_second(rollout.source.env), overwrite) as add:
            for timestep in rollout.timesteps:
                with rollout.watchdog.watching():
                    screen = rollout.envs.render()
                add(screen)
                if timestep.step.is_last[0]:
                    break
                yield timestep
        yield timestep  # only now, since the file must be whole before the last game ends
    yield from rollout.timesteps


def _screens_per_second(env: EnvConfig) -> Fraction:
    if isinstance(env, AtariConfig):
        return Fraction(_ATARI_FRAMES_PER_SECOND, env.action_repeat)
    return Fraction(_OTHER_SCREENS_PER_SECOND)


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
        "info": episode_info.means(game.info for game in games),
    }


def _describe(result: dict[str, Any]) -> str:
    changes = [f"{key}={value}" for key, value in result["protocol_changes"].items()]
    protocol = f" ({', '.join([result['protocol'], *changes])})" if result["protocol"] else ""
    frames = result["checkpoint_frames"]
    player = "random play" if frames is None else f"the checkpoint at {frames:,} frames"
    lines = [
        f"{result['env']}{protocol}, {player}",
        f"  games             {len(result['scores'])}, {result['truncated_games']} cut short",
        f"  mean score        {format_score(result['mean'])}",
        f"  range             {min(result['scores']):g} to {max(result['scores']):g}",
    ]
    if result["ci95"]:
        lines.insert(3, f"  95% interval      {' to '.join(map(format_score, result['ci95']))}")
    if result["human_normalized"] is not None:
        lines.append(f"  human-normalised  {result['human_normalized']:.2f}")
    lines += [f"  {'info/' + name:<17} {mean:.4g}" for name, mean in result["info"].items()]
    if count := result["rolled_over_games"]:
        lines.append(f"The score counter rolled over in {count} of them, which thus score too low.")
    return "\n".join(lines)
