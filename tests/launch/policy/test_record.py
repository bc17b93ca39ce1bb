"""What is recorded comes back, and opens in other tools."""

import contextlib
import shutil
import signal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tree

from tests.support.agents import assert_same, configure
from tests.support.recordings import record_random
from tests.support.runs import task, wait_for
from volley import data
from volley.common import seeds
from volley.envs.factory import make_envs
from volley.envs.games import random_play, slot_seeds
from volley.launch.policy import record
from volley.launch.policy.sources import Source, open_source
from volley.rl.acting.evaluator import agent_play
from volley.rl.core.monitor import Monitor
from volley.rl.data.inputs import SUFFIXES, open_parts
from volley.rl.data.outputs import Output
from volley.rl.tables.unrolls import join

DATA = Path(__file__).parents[2] / "data"
SEED = seeds.derive(1, seeds.Stream.EVALUATION)


def games_played(source, episodes, games_per_slot=1):
    """Plays again, and keeps all that was shown. Gives the games in the order of their ends."""
    with contextlib.closing(make_envs(source.env, slot_seeds(SEED, episodes))) as envs:
        rows, games = [[] for _ in range(envs.size)], []
        owed = [games_per_slot] * envs.size
        if source.agent:
            timesteps = agent_play(source.agent, envs, SEED, source.frames, Monitor())
        else:
            timesteps = random_play(envs, SEED)
        while any(owed):
            timestep = next(timesteps)
            for slot in np.flatnonzero(owed):
                whole = timestep.step, timestep.episode_return
                rows[slot].append(tree.map_structure(lambda x, slot=slot: x[slot], whole))
                if timestep.step.is_last[slot]:
                    games.append(join(rows[slot], axis=0))
                    rows[slot], owed[slot] = [], owed[slot] - 1
    return games


def games_read(location):
    return [episode[1:] for episode in data.Recording(location).episodes()]


@pytest.mark.parametrize(
    "suffix", [".parquet", *(pytest.param(s, marks=pytest.mark.slow) for s in SUFFIXES[1:])]
)
def test_atari_comes_back_bit_for_bit_with_each_screen_stored_once(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr("volley.envs.games._MAX_SLOTS", 1)  # so that a game follows a game
    settings = {"protocol": "classic", "max_episode_frames": 1600}
    env = configure("space_invaders", **{f"env__{k}": v for k, v in settings.items()}).env
    played = games_played(Source(env, None, None), 2, games_per_slot=2)
    assert any(steps.life_lost.any() and score[-1] > steps.reward.sum() for steps, score in played)
    path = record_random(tmp_path / f"a{suffix}", "space_invaders", 2, **settings)
    assert_same(games_read(path), played)
    assert type(env)(**data.Recording(path).env) == env
    screen = open_parts(path)[0].first_batch()["observation"][9].as_py()
    assert screen == played[0][0].observation[9, -1].tobytes()


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("env", ["Nested", "NestedAim"])
def test_nested_observations_come_back_bit_for_bit(tmp_path, env, suffix):
    path = record_random(tmp_path / f"a{suffix}", env, episodes=18)
    assert_same(games_read(path), games_played(Source(configure(env).env, None, None), 18, 2))


def test_an_agents_actions_and_extras_come_back(tmp_path):
    run = str(DATA / "run-format-1")
    record.record(run, [], Output(tmp_path / "a.parquet"), episodes=2)
    played = games_played(open_source(run), 2)
    assert set(played[0][0].extras) == {"log_probability", "value"}
    assert_same(games_read(tmp_path / "a.parquet"), played)


@pytest.mark.parametrize("suffix", [".parquet", pytest.param(".feather", marks=pytest.mark.slow)])
def test_pong_takes_under_a_kilobyte_a_step(tmp_path, suffix):
    path = record_random(tmp_path / f"a{suffix}", "pong", episodes=1)
    assert path.stat().st_size < 1000 * data.Recording(path).count().steps


def test_pandas_and_duckdb_open_the_files(tmp_path):
    parquet, feather = (record_random(tmp_path / name) for name in ("a.parquet", "a.feather"))
    games = games_read(parquet)
    positions = np.concatenate([steps.observation["a/b"] for steps, _ in games])
    for frame in pd.read_parquet(parquet), pd.read_feather(feather):
        np.testing.assert_array_equal(np.stack(frame["observation/a%2Fb"]), positions)
        assert frame.groupby("episode").size().tolist() == [len(score) for _, score in games]
    query = 'select episode_return, "observation/a%2Fb"[1] from {} where is_last order by episode'
    expected = [(score[-1], steps.observation["a/b"][-1, 0]) for steps, score in games]
    with duckdb.connect() as database:
        database.register("feather", pa.ipc.open_file(feather).read_all())
        assert database.sql(query.format(f"'{parquet}'")).fetchall() == expected
        assert database.sql(query.format("feather")).fetchall() == expected


def test_the_command_streams_to_standard_output_whatever_the_environment_prints(volley, tmp_path):
    with (tmp_path / "piped").open("wb") as file:
        result = volley("record", "random", task("Chatty"), "--episodes=3", "--out=-", stdout=file)
    assert "games 3," in result.stderr
    in_process = record_random(tmp_path / "a.feather", "Chatty", episodes=3)
    assert_same(games_read(tmp_path / "piped"), games_read(in_process))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "needs --out"),
        (["--out=a.csv"], "must end in"),
        (["--out=kept.parquet"], "--overwrite"),
        (["--out=kept.parquet/a.parquet"], "no folder"),
    ],
)
def test_a_bad_output_is_refused(volley, tmp_path, flags, message):
    (tmp_path / "kept.parquet").write_text("kept")
    assert message in volley("record", "random", *flags, status=2).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


@pytest.mark.slow
def test_the_games_are_those_of_an_evaluation(volley, tmp_path):
    shutil.copytree(DATA / "run-format-1", volley.run.path)
    (tmp_path / "a.parquet").write_text("old")
    flags = "--episodes=19", "--seed=3"
    volley("record", volley.run.path, *flags, "--out=a.parquet", "--overwrite")
    scores = [score[-1] for _, score in games_read(tmp_path / "a.parquet")]
    assert scores == volley.evaluate(*flags)["scores"]


@pytest.mark.slow
def test_an_interrupt_leaves_nothing(volley, tmp_path):
    process = volley.start(
        "record", "random", "--env=CartPole-v1", "--episodes=100M", "--out=out/a.parquet"
    )
    wait_for(lambda: any(tmp_path.glob("out/.*")))
    process.terminate()
    volley.finish(process, status=128 + signal.SIGTERM)
    assert list((tmp_path / "out").iterdir()) == []
