import numpy as np

from volley.common import run_files
from volley.envs.episode_info import MAX_NAMES, means, numbers_in
from volley.envs.games import Game
from volley.rl.storage import records
from volley.rl.storage.counters import Ending


def test_only_finite_numbers_count_and_names_are_safe_in_a_table():
    info = {"won": np.True_, "a,\n=b": np.float32([2]), "stats": {"laps": 3}, "place": [1, 2]}
    info |= {"note": "7", "word": np.str_("7"), "speed": np.nan, "huge": 10**400, "unset": 1e308}
    assert numbers_in(info) == {"won": 1, "a___b": 2, "stats/laps": 3}
    assert len(numbers_in(dict.fromkeys(range(1000), 1))) == MAX_NAMES
    assert means([{"a": 1}, {}, {"a": 2, "b": 5}]) == {"a": 1.5, "b": 5}


def test_the_episode_log_gains_columns_as_names_appear_also_after_a_resume(tmp_path):
    def add(log, frames, **info):
        log.add_games(run_files.EPISODES, [Ending(frames, 0, Game(2.0, 4, False, info=info))], 1)

    log = records.Records(tmp_path, {}, 0, 0)
    add(log, 10)
    add(log, 20, won=1.0)
    lengths = log.sync()
    add(log, 30, lost=1.0)  # after the checkpoint
    warnings = []
    log = records.Records(tmp_path, lengths, 1, 20, warnings.append)
    add(log, 31, laps=3.5, won=0.0)
    add(log, 40)
    path = tmp_path / run_files.EPISODES
    assert [line.split(",")[6:] for line in path.read_text().splitlines()] == [
        ["info/won", "info/lost", "info/laps"],
        ["", "", ""],
        ["1.0", "", ""],
        ["0.0", "", "3.5"],
        ["", "", ""],
    ]
    assert [row.frames for row in records.read_games(path)] == [10, 20, 31, 40] and not warnings
