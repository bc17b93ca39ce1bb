"""A progress bar, for a terminal only."""

import sys
from collections.abc import Iterable

import rich.console
import rich.progress

from volley.envs.games import Game


def tracked(games: Iterable[Game], episodes: int) -> Iterable[Game]:
    console = rich.console.Console(stderr=True)
    is_hidden = not sys.stderr.isatty()
    return rich.progress.track(
        games, "games", episodes, console=console, transient=True, disable=is_hidden
    )
