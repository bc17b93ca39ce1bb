"""Atari games, emulated and preprocessed in C++ by ale-py."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from ale_py import ALEInterface, LoggerMode
from ale_py.vector_env import AtariVectorEnv

from volley.envs.base import BatchedEnv, EnvSpec
from volley.envs.config import AtariConfig
from volley.envs.specs import ArraySpec
from volley.envs.step import TimeStep

_SCREEN_HEIGHT, _SCREEN_WIDTH = 210, 160


class AtariEnvs(BatchedEnv):
    may_use_global_generators = False

    def __init__(
        self, config: AtariConfig, seeds: Sequence[int], threads: int, renders: bool
    ) -> None:
        super().__init__(len(seeds), config.clip_rewards)
        self._signals_life_loss = config.life_loss
        self._seeds = np.array([seed % 2**31 for seed in seeds])  # the emulator takes an int32
        self._games = _emulators(config, self.size, threads, (config.screen_size,) * 2)
        # The vector environment cannot render, so a copy of slot 0 plays along in colour.
        self._twin = None
        if renders:
            in_colour = dataclasses.replace(config, grey=False, stacked_frames=1)
            self._twin = _emulators(in_colour, 1, 1, (_SCREEN_HEIGHT, _SCREEN_WIDTH))
        self.spec = EnvSpec(
            observation=ArraySpec(
                self._games.single_observation_space.shape or (), np.uint8, 0, 255
            ),
            action=ArraySpec((), np.int32, 0, len(self._games.ale.get_action_set()) - 1),
            frames_per_step=config.action_repeat,
            is_frame_stack=True,
        )

    def reset(self) -> TimeStep:
        observation, info = self._games.reset(seed=self._seeds)
        self._lives = info["lives"]
        if self._twin:
            self._screen = self._twin.reset(seed=self._seeds[:1])[0]
        return self._first_timestep(observation)

    def step(self, action: np.ndarray) -> TimeStep:
        observation, reward, terminal, truncated, info = self._games.step(action)
        restarts = self._latest.step.is_last
        life_lost = (info["lives"] < self._lives) & ~restarts & self._signals_life_loss
        self._lives = info["lives"]
        if self._twin:
            self._screen = self._twin.step(action[:1])[0]
        return self._next_timestep(observation, reward, reward, terminal, truncated, life_lost)

    def render(self) -> np.ndarray:
        return self._screen[0, 0]

    def close(self) -> None:
        # Dropping them is what ends their threads.
        del self._games, self._twin


def _emulators(
    config: AtariConfig, count: int, threads: int, screen: tuple[int, int]
) -> AtariVectorEnv:
    ALEInterface.setLoggerMode(LoggerMode.Error)
    # Every option is spelled out, because several defaults differ from both protocols.
    return AtariVectorEnv(
        config.name,
        count,
        num_threads=min(threads, count),
        autoreset_mode="NextStep",
        max_num_frames_per_episode=config.max_episode_frames,
        repeat_action_probability=config.sticky_probability,
        full_action_space=config.full_action_set,
        img_height=screen[0],
        img_width=screen[1],
        grayscale=config.grey,
        stack_num=config.stacked_frames,
        frameskip=config.action_repeat,
        maxpool=config.max_pool and config.action_repeat > 1,
        noop_max=config.noop_max_frames + 1,  # its bound is exclusive
        episodic_life=False,  # would restart the whole game
        life_loss_info=False,
        reward_clipping=False,  # scores must stay unclipped
        use_fire_reset=False,
    )
