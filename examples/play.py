"""Plays an exported policy with no Volley: copy this file along with the export.

pip install gymnasium ale-py onnxruntime    # or tensorflow
python play.py exports/pong --episodes=3
"""

import argparse
import contextlib
import functools
import importlib.util
import inspect
import json
import operator
import os
import runpy
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


def load_model(folder: Path, runtime: str) -> Callable[[Arrays], Arrays]:
    """Gives a function from the inputs in policy.json to its outputs, each with a batch axis."""
    if runtime == "onnx":
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        session = onnxruntime.InferenceSession(str(folder / "policy.onnx"))
        names = [output.name for output in session.get_outputs()]
        return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))
    import tensorflow as tf

    with tempfile.TemporaryDirectory() as scratch:  # TensorFlow would glob a name such as run[1]
        link = Path(scratch, "policy")
        link.symlink_to(folder.resolve())
        model = tf.saved_model.load(str(link))

    def predict(inputs: Arrays) -> Arrays:
        tensors = {name: tf.constant(array) for name, array in inputs.items()}
        return {n: x.numpy() for n, x in model.signatures["serving_default"](**tensors).items()}

    return predict


class Atari:
    """One game, preprocessed by ale-py's own code with the settings of the training run."""

    def __init__(self, settings: dict[str, Any]) -> None:
        from ale_py.vector_env import AtariVectorEnv

        self._signals_life_loss = settings["life_loss"]
        self._games = AtariVectorEnv(
            settings["name"],
            num_envs=1,
            max_num_frames_per_episode=settings["max_episode_frames"],
            repeat_action_probability=settings["sticky_probability"],
            full_action_space=settings["full_action_set"],
            img_height=settings["screen_size"],
            img_width=settings["screen_size"],
            grayscale=settings["grey"],
            stack_num=settings["stacked_frames"],
            frameskip=settings["action_repeat"],
            maxpool=settings["max_pool"] and settings["action_repeat"] > 1,
            noop_max=settings["noop_max_frames"] + 1,
            episodic_life=False,
            life_loss_info=False,
            reward_clipping=False,
            use_fire_reset=False,
        )

    def reset(self, seed: int) -> tuple[np.ndarray, dict]:
        screens, info = self._games.reset(seed=np.array([seed]))
        self._lives = info["lives"][0]
        return screens[0], {}

    def step(self, action: np.ndarray) -> tuple:
        *results, info = self._games.step(np.array([action]))
        life_lost = self._signals_life_loss and info["lives"][0] < self._lives
        self._lives = info["lives"][0]
        return *(result[0] for result in results), {"life_lost": life_lost}


def load(reference: str) -> Callable:
    """Gives what makes an environment or a wrapper."""
    import gymnasium

    source, _, name = reference.rpartition(":")
    if source.endswith(".py"):
        return runpy.run_path(source)[name]
    if source and name.isidentifier():
        return getattr(importlib.import_module(source), name)
    return functools.partial(gymnasium.make, reference)


def make_env(settings: dict[str, Any]) -> Any:
    kwargs, wrappers = settings.get("kwargs", {}), settings.get("wrappers", [])
    if "protocol" in settings:
        if kwargs or wrappers:
            raise SystemExit("only `volley eval` plays Atari with env.kwargs or env.wrappers")
        return Atari(settings)
    import gymnasium

    make = load(settings["name"])
    if settings.get("vectorize") or "num_envs" in inspect.signature(make).parameters:
        raise SystemExit("only `volley eval` plays a vector environment")
    env = make(**kwargs)
    for wrapper in wrappers:
        env = load(wrapper)(env)
    return gymnasium.wrappers.TimeLimit(env, settings["max_episode_frames"])


def load_statistics(env: Any, statistics: list[dict]) -> Any:
    """Freezes Gymnasium's normalising wrappers. Gives what counts the score, if one hides it."""
    from gymnasium import wrappers

    scorer = None
    for moments in statistics:  # outermost first
        while not getattr(env, "update_running_mean", False):
            env = env.env
        scales_rewards = isinstance(env, wrappers.NormalizeReward)
        running = env.return_rms if scales_rewards else env.obs_rms
        if moments["count"]:
            running.mean, running.var = np.float32(moments["mean"]), np.float32(moments["variance"])
            env.update_running_mean = False
        if scales_rewards:
            scorer = env.env = wrappers.RecordEpisodeStatistics(env.env, stats_key="unscaled")
        env = env.env
    return scorer


def flags(mask: Any, port: dict | None) -> np.ndarray | None:
    """Takes an action mask that is one array, or a tuple of them."""
    if port is None:
        return None
    if mask is None:
        return np.ones(port["shape"])
    with contextlib.suppress(TypeError, ValueError):
        return np.concatenate(mask if isinstance(mask, tuple) else [mask]).reshape(port["shape"])
    raise SystemExit(f"this script needs the action mask as an array of the shape {port['shape']}")


def action_in(outputs: Arrays, policy: dict, spec: dict, path: list) -> Any:
    """Puts together an action that is a Dict or a Tuple."""
    if "dict" in spec:
        return {k: action_in(outputs, policy, x, [*path, k]) for k, x in spec["dict"].items()}
    if "tuple" in spec:
        return tuple(action_in(outputs, policy, x, [*path, i]) for i, x in enumerate(spec["tuple"]))
    return next(outputs[name] for name, port in policy["outputs"].items() if port["path"] == path)


def play(policy: dict, model: Callable, env: Any, seed: int) -> Iterator[float]:
    """Yields the rewards of one game."""
    random = np.random.default_rng(seed)
    state = policy["initial_state"]
    observation, info = env.reset(seed=seed)
    reward, is_first, is_over = 0.0, True, False
    while not is_over:
        step = {  # few policies ask for more than the first two
            "observation": observation,
            "is_first": is_first,
            "reward": np.clip(reward, -1, 1) if policy["env"]["clip_rewards"] else reward,
            "life_lost": info.get("life_lost", False),
            "is_last": False,
            "is_terminal": False,
            "action_mask": flags(info.get("action_mask"), policy["inputs"].get("action_mask")),
        }
        inputs = {}
        for name, port in policy["inputs"].items():
            if name == "seed":
                inputs[name] = random.integers(2**31, size=2)
            elif name in state:
                inputs[name] = np.array([state[name]], port["dtype"])
            else:
                leaf = functools.reduce(operator.getitem, port["path"], step)
                inputs[name] = np.array([leaf], port["dtype"])
        outputs = {name: rows[0] for name, rows in model(inputs).items()}
        state = {name: outputs[f"next_{name}"] for name in state}
        action = action_in(outputs, policy, policy["action"], ["action"])
        if (
            policy["plays_samples"]
            and "probabilities" in outputs
            and policy["action"].get("shape") == []
        ):
            chances = outputs["probabilities"].astype(np.float64)
            index = random.choice(len(chances), p=chances / chances.sum())
            action = policy["action"]["minimum"] + index
        if "state_last_action" in state:
            state["state_last_action"] = action
        observation, reward, is_terminal, is_truncated, info = env.step(action)
        is_first, is_over = False, is_terminal or is_truncated
        yield float(reward)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="what `volley export` wrote")
    parser.add_argument("--runtime", choices=["onnx", "tensorflow"], help="the default is either")
    parser.add_argument("--env", help="where your own environment is here, as file.py:name")
    parser.add_argument("--episodes", type=int, default=3)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if not (options.folder / "policy.json").is_file():
        parser.error(f"{options.folder} is not an exported policy: it has no policy.json")
    policy = json.loads((options.folder / "policy.json").read_bytes())
    if policy["format"] != 1:
        parser.error(f"the policy has format {policy['format']}, and this script reads 1")
    has_onnx = (options.folder / "policy.onnx").exists()
    can_run_onnx = has_onnx and importlib.util.find_spec("onnxruntime")
    runtime = options.runtime or ("onnx" if can_run_onnx else "tensorflow")
    if not (can_run_onnx if runtime == "onnx" else importlib.util.find_spec("tensorflow")):
        parser.error("this needs tensorflow, or onnxruntime and an export made with --onnx")
    model = load_model(options.folder, runtime)
    env = make_env(policy["env"] | ({"name": options.env} if options.env else {}))
    scorer = load_statistics(env, policy.get("statistics", []))
    for game in range(options.episodes):
        score = sum(play(policy, model, env, options.seed + game))
        print(f"game {game + 1}: {scorer.episode_returns if scorer else score:g}")


if __name__ == "__main__":
    main()
