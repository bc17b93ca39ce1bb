"""Writes run directories with chosen scores, from the config of a real run."""

import json
from pathlib import Path

STORED = Path(__file__).parents[1] / "data" / "run-format-1"
PROTOCOLS = {
    "sticky": {"sticky_probability": 0.25, "noop_max_frames": 0, "life_loss": False},
    "classic": {"sticky_probability": 0.0, "noop_max_frames": 30, "life_loss": True},
}


def write_games(path, rows):
    lines = [f"{frames},{frames / 1000},0,{score},100,0\n" for frames, score in rows]
    path.write_text("frames,wall_seconds,actor,score,length_frames,truncated\n" + "".join(lines))


def make_run(path, scores=(), env="pong", protocol="sticky", played=None, **settings):
    """Spreads the games evenly over `played` frames. `agent__epochs=1` sets `agent.epochs`."""
    config = json.loads((STORED / "config.json").read_text()) | {"frames": 1_000_000, "seed": 1}
    config["env"]["name"] = env
    if env.islower() and ":" not in env:
        config["env"] |= {"protocol": protocol, **PROTOCOLS[protocol]}
    for key, value in settings.items():
        section, _, name = key.rpartition("__")
        (config[section] if section else config)[name] = value
    path.mkdir(parents=True)
    (path / "config.json").write_text(json.dumps(config))
    if len(scores):
        played = played or config["frames"]
        rows = [(played * (i + 1) // len(scores), score) for i, score in enumerate(scores)]
        write_games(path / "episodes.csv", rows)
        summary = {"frames": played, "episodes": len(scores), "wall_seconds": played / 1000}
        summary["mean_score"] = sum(scores[-20:]) / len(scores[-20:])
        (path / "summary.json").write_text(json.dumps(summary))
        (path / "starts.json").write_text("[]")
    return path
