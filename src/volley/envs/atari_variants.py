"""Atari games with `env.kwargs` or `env.wrappers`, which ale-py's vector environment cannot take.

Each slot has an emulator of its own, and its screens are preprocessed here as they are there.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from ale_py import ALEInterface, LoggerMode, roms

from volley.common.errors import InputError
from volley.envs import making
from volley.envs.config import AtariConfig
from volley.envs.gym import GymEnvs
from volley.envs.specs import ArraySpec


class AtariVariantEnvs(GymEnvs):
    """Wrappers see single screens. The stacking comes last, so that tables can undo it."""

    _config: AtariConfig

    def __init__(self, config: AtariConfig, seeds: Sequence[int], renders: bool) -> None:
        super().__init__(config, seeds, renders)
        stack = ArraySpec(self.spec.observation.shape, np.uint8, 0, 255)
        self.spec = dataclasses.replace(
            self.spec, observation=stack, frames_per_step=config.action_repeat, is_frame_stack=True
        )

    def _make(self, slot: int, renders: bool) -> gymnasium.Env:
        config = self._config
        env = making.wrap(AtariGame(config), config, gymnasium.Env)
        space = env.observation_space
        if space.dtype != np.uint8 or len(space.shape or ()) not in (2, 3):
            raise InputError(
                f"env.wrappers must leave an Atari game's observation a uint8 screen, not {space}"
            )
        blank = np.zeros(space.shape or (), np.uint8)
        env = gymnasium.wrappers.TransformObservation(env, np.asarray, _screens(blank.shape))
        return gymnasium.wrappers.FrameStackObservation(
            env, config.stacked_frames, padding_type=blank
        )

    def _life_lost(self) -> np.ndarray:
        return np.array([env.unwrapped.life_lost for env in self._envs])  # type: ignore[attr-defined]


class AtariGame(gymnasium.Env):
    """One game under the run's protocol. A step repeats the action, and gives one screen."""

    metadata = {"render_modes": ["rgb_array"]}
    render_mode = "rgb_array"

    def __init__(self, config: AtariConfig) -> None:
        self._config = config
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self.ale = ALEInterface()
        self.ale.setFloat("repeat_action_probability", config.sticky_probability)
        self._load()
        is_full = config.full_action_set
        self._actions = self.ale.getLegalActionSet() if is_full else self.ale.getMinimalActionSet()
        self._capture = self.ale.getScreenGrayscale if config.grey else self.ale.getScreenRGB
        size = config.screen_size
        self._rows, self._columns = (_area_weights(n, size) for n in self.ale.getScreenDims())
        self.observation_space = _screens((size, size) if config.grey else (size, size, 3))
        self.action_space = gymnasium.spaces.Discrete(len(self._actions))

    def get_action_meanings(self) -> list[str]:
        """Common Atari wrappers ask for these."""
        return [action.name for action in self._actions]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is not None:
            self.ale.setInt("random_seed", seed % 2**31)
            self._load()
        self.ale.reset_game()
        for _ in range(self.np_random.integers(self._config.noop_max_frames + 1)):
            self.ale.act(self.ale.getLegalActionSet()[0])
            if self.ale.game_over():
                self.ale.reset_game()
        self._frames, self.life_lost = 0, False
        return self._resized(self._capture()), {"lives": self.ale.lives()}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        config, lives = self._config, self.ale.lives()
        reward, screens = 0, []
        for frames_left in range(config.action_repeat, 0, -1):
            reward += self.ale.act(self._actions[action])
            self._frames += 1
            is_over = self.ale.game_over()
            if is_over or frames_left <= 1 + config.max_pool:
                screens.append(self._capture())
            if is_over:
                break
        self.life_lost = config.life_loss and self.ale.lives() < lives
        is_truncated = not is_over and self._frames >= config.max_episode_frames
        screen = self._resized(np.maximum(screens[0], screens[-1]))
        return screen, float(reward), is_over, is_truncated, {"lives": self.ale.lives()}

    def render(self) -> Any:
        return self.ale.getScreenRGB()

    def _load(self) -> None:
        """Loading a ROM sets its switches back."""
        ale, config = self.ale, self._config
        ale.loadROM(str(roms.get_rom_path(config.name)))
        switches: Mapping[str, Any] = {
            "mode": (ale.setMode, ale.getAvailableModes()),
            "difficulty": (ale.setDifficulty, ale.getAvailableDifficulties()),
        }
        for keyword, value in config.kwargs.items():
            if keyword not in switches:
                raise making.unknown_keyword(config, keyword, switches)
            choose, choices = switches[keyword]
            if type(value) is not int or value not in choices:
                raise InputError(
                    f"env.kwargs.{keyword} of {config.name} must be one of "
                    f"{', '.join(map(str, choices))}, not {value!r}"
                )
            choose(value)

    def _resized(self, screen: np.ndarray) -> np.ndarray:
        planes = np.moveaxis(np.atleast_3d(screen), -1, 0).astype(np.float32, order="C")
        small = np.moveaxis(self._rows @ planes @ self._columns.T, 0, -1)
        return np.rint(small).astype(np.uint8).reshape(self.observation_space.shape or ())


def _screens(shape: tuple[int, ...]) -> gymnasium.spaces.Box:
    return gymnasium.spaces.Box(0, 255, shape, np.uint8)


def _area_weights(pixels: int, cells: int) -> np.ndarray:
    """Gives the [cells, pixels] share of each cell that each pixel covers."""
    edges = np.linspace(0, pixels, cells + 1)[:, None]
    covered = np.clip(edges - np.arange(pixels), 0, 1)
    return (np.diff(covered, axis=0) * cells / pixels).astype(np.float32)
