import dataclasses
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.strategies import respellings, yaml_documents
from volley.common.errors import InputError
from volley.envs.config import GAMES
from volley.envs.suites import SUITES
from volley.launch.config.resolve import resolve
from volley.launch.sweep import slots, sweep_file
from volley.launch.sweep.sweep_file import Options

PLAIN = """\
games: [Atari-5, ALE/Qbert-v5, PongNoFrameskip-v4]
seeds: 2
settings: {frames: 1M, agent: {epochs: 2}}
variants:
  base: {}
  lr0.01: {agent.learning_rate: 1e-2, agent.epochs: 4}
"""
KEYS = [*(f.name for f in dataclasses.fields(Options)), "settings", "variants", "frames", "agent"]


def read(folder, content):
    (folder / "s.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return sweep_file.read(folder / "s.yaml")


def configs(sweep):
    return {run.path: resolve(*layers) for run, layers in sweep.layers.items()}


def test_every_spelling_gives_games_by_seeds_by_variants(tmp_path):
    runs = configs(read(tmp_path, PLAIN))
    assert len(runs) == 6 * 2 * 2
    assert [config.seed for config in runs.values()] == [1] * 12 + [2] * 12
    changed, base = runs["lr0.01/pong/seed-2"], runs["base/qbert/seed-1"]
    assert (changed.agent.learning_rate, changed.agent.epochs, base.agent.epochs) == (0.01, 4, 2)
    assert (changed.env.protocol, base.env.protocol, base.frames) == ("classic", "sticky", 1e6)
    for content in respellings(PLAIN):
        assert configs(read(tmp_path, content)) == runs


def test_the_suites_and_the_example():
    assert [len(set(games) & set(GAMES)) for games in SUITES.values()] == [5, 26, 57]
    assert len(configs(sweep_file.read(Path(__file__).parents[3] / "examples/study.yaml"))) == 12


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds: 2", "envs must list"),
        ("envs: [brekout]", "Did you mean 'breakout'"),
        ("envs: atari58", "unknown suite.*atari57"),
        ("envs: pong\ngames: pong", "envs is given twice"),
        ("envs: [pong, PongNoFrameskip-v4]", "two protocols"),
        ("envs: pong\nvarients: {}", "Did you mean 'variants'"),
        ("envs: pong\nseeds: [1, 1.0]", "gives 1 twice"),
        ("envs: pong\nvariants: [a, b]", "variants takes `key: value`"),
        ("envs: pong\nvariants: {a: ppo}", "the variant a takes `key: value`"),
        ("envs: pong\nvariants: {a: {seed: 3}}", "for `envs` and `seeds` to say"),
        ("envs: pong\nsettings: {agent.clip: [1, 2]}", "Make a variant for each"),
        ("envs: pong\nvariants: {a/b: {}, a-b: {}}", "would share a-b/pong/seed-1"),
        ("envs: pong\nvariants: {plugins: {}}", "cannot name a variant"),
        ("envs: atari57\nseeds: 200", "11,400 runs"),
    ],
)
def test_a_slip_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@given(st.lists(yaml_documents(KEYS), min_size=5, max_size=5))
def test_any_file_is_read_or_refused(tmp_path_factory, texts):
    for text in texts:
        try:
            sweep = read(tmp_path_factory.getbasetemp(), f"games: pong\n{text}")
            run, layers = next(iter(sweep.layers.items()))
            assert resolve(*layers).seed == run.seed and ".." not in run.path.split("/")
        except InputError as error:
            assert str(error)


@pytest.mark.parametrize(
    ("options", "runs", "gpus", "expected"),
    [
        ({}, 20, "", [(1, "")] * 8),
        ({}, 3, "", [(2, "")] * 3),
        ({"cores_per_run": 3}, 20, "", [(3, "")] * 2),
        ({"parallel": 1}, 20, "", [(8, "")]),
        ({}, 20, "ab", [(4, "a"), (4, "b")]),
        ({"gpus_per_run": 0.5}, 3, "ab", [(2, "a"), (2, "b"), (2, "a")]),
        ({"gpus_per_run": 2}, 20, "abc", [(8, "ab")]),
        ({"gpus_per_run": 0}, 2, "ab", [(4, "")] * 2),
    ],
)
def test_eight_cores_are_filled_and_never_shared(options, runs, gpus, expected):
    places = slots.divide(Options(**options), runs, 8, list(gpus))
    assert [(slot.core_count, "".join(slot.gpus)) for slot in places] == expected
    taken = [core for slot in places for core in slot.cores]
    assert len(set(taken)) == len(taken) and max(taken) < 8


def test_a_run_that_cannot_fit_is_refused():
    with pytest.raises(InputError, match="1 GPUs, and this machine allows 8 and 0"):
        slots.divide(Options(gpus_per_run=1), 2, 8, [])
