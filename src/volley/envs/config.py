"""What to play and under which protocol."""

import dataclasses
import re
from typing import Any, Literal

import gymnasium
from ale_py import roms

from volley.common import plugins
from volley.common.errors import InputError, unknown
from volley.common.settings import setting
from volley.envs.specs import LARGEST_BOUND

PROTOCOLS: dict[str, dict[str, Any]] = {
    "sticky": {"sticky_probability": 0.25, "noop_max_frames": 0, "life_loss": False},
    "classic": {"sticky_probability": 0.0, "noop_max_frames": 30, "life_loss": True},
}

_TWO_PLAYER_ONLY = {"combat", "joust", "maze_craze", "warlords"}
GAMES = tuple(sorted(set(roms.get_all_rom_ids()) - _TWO_PLAYER_ONLY))

_GAMES_BY_LETTERS = {game.replace("_", ""): game for game in GAMES}
_ATARI_ID = re.compile(r"(?:ale/)?(.*?)(noframeskip)?(-v[045])?")


@dataclasses.dataclass(frozen=True)
class EnvConfig:
    """The settings of any environment."""

    name: str
    clip_rewards: bool = False
    max_episode_frames: int = setting(108_000, 1, 2**31 - 2)
    largest_bound: float = setting(LARGEST_BOUND, 1e4, 1e38)
    keep_statistics: bool = True
    mask_actions: bool = True
    log_info: bool = True
    vectorize: bool = False
    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    wrappers: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "wrappers", tuple(self.wrappers))  # JSON gives a list
        for wrapper in self.wrappers:
            if not plugins.is_plugin(wrapper):
                raise InputError(f"env.wrappers takes file.py:name or module:name, not {wrapper!r}")


@dataclasses.dataclass(frozen=True)
class AtariConfig(EnvConfig):
    """The settings of an Atari game. The protocol gives the defaults of the three after it."""

    clip_rewards: bool = True
    protocol: Literal["sticky", "classic"] = "sticky"
    sticky_probability: float = setting(0.25, 0, 1)
    noop_max_frames: int = setting(0, 0, 1000)
    life_loss: bool = False
    action_repeat: int = setting(4, 1, 64)
    max_pool: bool = True
    grey: bool = True
    screen_size: int = setting(84, 8, 160)
    stacked_frames: int = setting(4, 1, 32)
    full_action_set: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_episode_frames % self.action_repeat:
            raise InputError(
                f"env.max_episode_frames ({self.max_episode_frames}) must be a multiple of "
                f"env.action_repeat ({self.action_repeat})"
            )

    def changes_to_protocol(self) -> dict[str, Any]:
        """Gives the settings that make scores incomparable with the protocol's."""
        standard = AtariConfig(self.name, **PROTOCOLS[self.protocol])
        names = (
            "sticky_probability",
            "noop_max_frames",
            "action_repeat",
            "full_action_set",
            "max_episode_frames",
        )
        changes = {n: getattr(self, n) for n in names if getattr(self, n) != getattr(standard, n)}
        wrappers = "+".join(map(plugins.short_name, self.wrappers))
        return changes | self.kwargs | ({"wrappers": wrappers} if wrappers else {})


def identify(spelling: str) -> tuple[str, str | None]:
    """Gives an environment's one name, and the protocol that this spelling demands, if any."""
    spelling = spelling.strip()
    if plugins.is_plugin(spelling):
        return plugins.anchor(spelling), None
    match = _ATARI_ID.fullmatch(spelling.lower())
    game = match and _GAMES_BY_LETTERS.get(re.sub("[-_ ]", "", match[1]))
    if match and game:
        return game, "classic" if match[2] and match[3] == "-v4" else None
    if match and match[1] in _TWO_PLAYER_ONLY:
        raise InputError(f"{spelling} has no single-player mode")
    if spelling in gymnasium.registry or ":" in spelling:  # Gymnasium's own module:Id-v0
        return spelling, None
    error = unknown("environment", spelling, [*GAMES, *gymnasium.registry])
    if re.search(r"-v\d+$", spelling):
        raise InputError(f"{error} An id that another package registers goes as module:Id.")
    raise error
