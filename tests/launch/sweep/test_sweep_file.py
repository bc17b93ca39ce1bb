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


def test_lists_make_a_grid_whose_names_outlast_a_respelling(tmp_path):
    text = """\
envs: [pong]
settings: {agent: {learning_rate: [1e-3, 1e-4], epochs: [2, 4]}}
variants:
  a: {}
  b: {agent.learning_rate: 0.5, frames: [1M]}
"""
    runs = configs(read(tmp_path, text))
    assert {path[:-12]: (c.agent.epochs, c.agent.learning_rate) for path, c in runs.items()} == {
        "a-epochs=2-learning_rate=0.001": (2, 1e-3),
        "a-epochs=2-learning_rate=0.0001": (2, 1e-4),
        "a-epochs=4-learning_rate=0.001": (4, 1e-3),
        "a-epochs=4-learning_rate=0.0001": (4, 1e-4),
        "b-epochs=2-frames=1000000": (2, 0.5),
        "b-epochs=4-frames=1000000": (4, 0.5),
    }
    edited = text.replace("learning_rate: [1e-3, 1e-4], epochs: [2, 4]", "epochs: [4, 2.0], X")
    edited = edited.replace("X", "learning_rate: [0.001, 1.0E-4]").replace("1M", "1e6")
    for content in [edited, *respellings(text)]:
        assert configs(read(tmp_path, content)) == runs


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("env.wrappers: [m:A, m:B]", {"default": {"env.wrappers": ["m:A", "m:B"]}}),
        (
            "env.wrappers: [[], [m:A, m:B]]",
            {
                "env.wrappers=none": {"env.wrappers": []},
                "env.wrappers=m:A+m:B": {"env.wrappers": ["m:A", "m:B"]},
            },
        ),
        (
            "env: {kwargs: {g: [5, 9]}}",
            {"env.kwargs.g=5": {"env.kwargs.g": "5"}, "env.kwargs.g=9": {"env.kwargs.g": "9"}},
        ),
        (
            "env.kwargs.desc: [[SF, FG]]",
            {"env.kwargs.desc=SF+FG": {"env.kwargs.desc": ["SF", "FG"]}},
        ),
        (
            "agent: [pqn, {name: ppo, clip: 1}]",
            {
                "agent=pqn": {"agent": "pqn"},
                "agent=clip=1+name=ppo": {"agent.name": "ppo", "agent.clip": "1"},
            },
        ),
    ],
)
def test_a_value_of_a_grid_may_be_a_list_or_a_mapping(tmp_path, setting, expected):
    sweep = read(tmp_path, f"envs: pong\nsettings:\n  {setting}")
    assert {run.variant: layers[1] for run, layers in sweep.layers.items()} == expected


def test_long_values_get_folders_that_can_be_made(tmp_path):
    sweep = read(tmp_path, f"envs: pong\nsettings: {{init_from: [{'é' * 200}a, {'é' * 200}b]}}")
    for run in sweep.layers:
        (tmp_path / run.path).mkdir(parents=True)
    assert len(list(tmp_path.glob("*/pong"))) == 2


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
        ("envs: pong\nsettings: {agent.clip: [0.1, 1e-1]}", "agent.clip lists 0.1 twice"),
        ("envs: pong\nsettings: {agent.clip: []}", "agent.clip has an empty list"),
        ("envs: pong\nsettings: {seed: [1, 2]}", "for `envs` and `seeds` to say"),
        ("envs: pong\nsettings: {agent: [{clip: 1, clip: 2}]}", "agent.clip is given twice"),
        ("envs: pong\nsettings: {agent: [{clip: 1}], agent.clip: 2}", "agent.clip is given twice"),
        ("envs: pong\nvariants: {a: {frames: [1]}, a frames=1: {}}", "would be named a frames=1"),
        (f"envs: pong\nsettings: { {k: [*range(10)] for k in 'abcdefghi'} }", "1,000,000,000 runs"),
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
