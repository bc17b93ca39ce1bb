"""`env.kwargs` and `env.wrappers`."""

import contextlib
import dataclasses
import itertools
import json

import numpy as np
import pytest
from ale_py import ALEInterface, roms

from tests.support import action_tasks
from volley import api
from volley.common.errors import InputError
from volley.envs.atari_variants import AtariVariantEnvs
from volley.envs.config import AtariConfig
from volley.envs.factory import make_envs, probe_spec
from volley.envs.games import random_play
from volley.launch.cli import flags
from volley.launch.config import config_files
from volley.launch.config.resolve import portable, resolve, resolve_resume
from volley.launch.rundir.run_directory import RunDirectory

TASKS = action_tasks.__file__
GIVEN = f"{TASKS}:Given"


def played(config, steps, envs=None, seeds=(1, 2)):
    with contextlib.closing(envs or make_envs(config, seeds)) as envs:
        return list(itertools.islice(random_play(envs, 0), steps))


def stored(config, folder):
    RunDirectory(folder).write_config(dataclasses.asdict(config))
    return RunDirectory(folder).require_config()


def test_keywords_keep_their_types_from_flags_and_files_to_the_stored_run(tmp_path):
    (tmp_path / "a.yaml").write_text(
        "env:\n  kwargs:\n    slippery: no\n    map: 8x8\n    level: '1'\n    rate: 1e-4\n"
        "    rows: [SF, '2', 3]\n    inner: {depth: 010, name: none}\n"
    )
    flags = {"env": GIVEN, "env.kwargs.inner.pair": "(1, 2.5)", "env.kwargs.word": '"true"'}
    expected = {"slippery": False, "map": "8x8", "level": "1", "rate": 1e-4, "rows": ["SF", "2", 3]}
    expected |= {"inner": {"depth": 10, "name": None, "pair": [1, 2.5]}, "word": "true"}
    layers = [config_files.read(tmp_path / "a.yaml"), flags]
    config = resolve(*layers)
    on_another_host = json.loads(json.dumps([*map(portable, layers)]))
    for again in (
        config,
        resolve(*on_another_host),
        resolve(stored(config, tmp_path)),
        resolve(config_files.read(tmp_path / "config.json")),
    ):
        assert json.dumps(again.env.kwargs, sort_keys=True) == json.dumps(expected, sort_keys=True)
    assert make_envs(config.env, [1])._envs[0].unwrapped.others == expected


def from_python(settings):
    assignments = [each.removeprefix("--set=") for each in api._arguments({}, settings)]
    return resolve({"env": GIVEN}, *flags.layers({"set": assignments})).env.kwargs


def test_keywords_from_python_arrive_as_they_are_given():
    plain = {"a": "1", "b": "none", "c": "", "d": "[x", "e": None, "f": True, "g": {}, "h": 1.0}
    given = plain | {"goal": np.array([1, 2]), "inner": {"n": np.int64(3), "on": (np.True_, "on")}}
    expected = plain | {"goal": [1, 2], "inner": {"n": 3, "on": [True, "on"]}}
    for settings in ({"env.kwargs": given}, {f"env.kwargs.{k}": v for k, v in given.items()}):
        assert json.dumps(from_python(settings), sort_keys=True) == json.dumps(
            expected, sort_keys=True
        )


@pytest.mark.parametrize(
    ("value", "message"), [([{0: 1.0}], "the key 0 is not text"), ({1, 2}, "cannot hold a set")]
)
def test_a_keyword_from_python_that_json_would_change_is_refused(value, message):
    with pytest.raises(InputError, match=f"env.kwargs.a: .*{message}"):
        from_python({"env.kwargs.a": value})


def test_a_keywords_mapping_in_a_file_is_one_value(tmp_path):
    kwargs = {"empty": {}, "weights": {"a.b": 1}}
    (tmp_path / "a.yaml").write_text("env: {kwargs: {empty: {}, weights: {a.b: 1}}}")
    earlier = {"env": GIVEN, "env.kwargs.weights.c": 2}
    assert resolve(earlier, config_files.read(tmp_path / "a.yaml")).env.kwargs == kwargs
    kwargs["x.y"] = 1
    stored(resolve({"env": GIVEN, "env.kwargs": kwargs}), tmp_path)
    assert resolve(config_files.read(tmp_path / "config.json")).env.kwargs == kwargs


def test_later_keywords_add_to_a_runs_and_a_mapping_replaces_them(tmp_path):
    run = stored(resolve({"env": GIVEN, "env.kwargs.a": 1, "env.kwargs.b": 2}), tmp_path)
    assert resolve(run, {"env.kwargs.b": "3"}).env.kwargs == {"a": 1, "b": 3}
    assert resolve(run, {"env.kwargs": "{c: 4}"}).env.kwargs == {"c": 4}
    assert resolve(run, {"env.kwargs": "none"}).env.kwargs == {}
    resolve_resume(run, {"env.kwargs.b": "2"})
    with pytest.raises(InputError, match=r'env.kwargs: the run has {"a": 1, "b": 2}'):
        resolve_resume(run, {"env.kwargs.b": "3"})


def test_a_keyword_reaches_a_registered_environment():
    def starts_right(slippery):
        config = resolve({"env": "FrozenLake-v1", "env.kwargs.is_slippery": slippery}).env
        envs = make_envs(config, range(20))
        envs.reset()
        return (envs.step(np.full(20, 2, np.int32)).step.observation == 1).all()

    assert starts_right("false") and not starts_right("true")


def test_the_first_wrapper_is_the_innermost():
    config = resolve({"env": GIVEN, "env.wrappers": f"{TASKS}:plus_one,{TASKS}:doubled"}).env
    assert played(config, 2)[1].step.reward.tolist() == [4, 4]


@pytest.mark.parametrize(
    ("env", "key", "value", "message"),
    [
        ("FrozenLake-v1", "kwargs.slippery", "no", "'slippery'. Did you mean 'is_slippery'"),
        (f"{TASKS}:Strict", "kwargs.step", "3", "keyword 'step'. Did you mean 'steps'"),
        ("pong", "kwargs.mod", "1", "keyword 'mod'. Did you mean 'mode'"),
        ("pong", "kwargs.mode", "7", "env.kwargs.mode of pong must be one of 0, 1, not 7"),
        (GIVEN, "kwargs.a", "[1, inf]", "env.kwargs.a: config.json cannot hold inf"),
        (GIVEN, "kwargs.a", "[1", "env.kwargs.a: while parsing"),
        (GIVEN, "kwargs", "3", "takes `key: value` lines"),
        (GIVEN, "wrappers", "Flatten", "takes file.py:name or module:name"),
        (GIVEN, "wrappers", f"{TASKS}:forgetful", "forgetful returned NoneType"),
        ("pong", "wrappers", "gymnasium.wrappers:FlattenObservation", "a uint8 screen"),
    ],
)
def test_bad_keywords_and_wrappers(env, key, value, message):
    with pytest.raises(InputError, match=message):
        probe_spec(resolve({"env": env, f"env.{key}": value}).env)


@pytest.mark.parametrize(
    "changes", [{}, {"grey": False, "screen_size": 64, "action_repeat": 3, "max_pool": False}]
)
def test_atari_variants_are_preprocessed_as_standard_games_are(changes):
    config = AtariConfig("breakout", life_loss=True, max_episode_frames=480, **changes)
    variant = AtariVariantEnvs(config, [1, 2], renders=False)
    assert variant.spec == probe_spec(config)
    ours, theirs = played(config, 165, variant), played(config, 165)
    for own, standard in zip(ours, theirs, strict=True):
        goes_on = ~own.step.is_last  # ale-py does not capture the last screen anew
        screens = (each.step.observation[goes_on].astype(int) for each in (own, standard))
        np.testing.assert_allclose(*screens, atol=1, rtol=0)
        np.testing.assert_array_equal(own.step[2:7], standard.step[2:7])
    assert any(own.step.life_lost.any() for own in ours) and any(o.step.is_last[0] for o in ours)


def test_an_atari_mode_and_difficulty_hold_in_every_game():
    kwargs = {"mode": 12, "difficulty": 1}
    config = AtariConfig("breakout", sticky_probability=0, max_episode_frames=8, kwargs=kwargs)
    envs = make_envs(config, [1], renders=True)
    envs.reset()
    for _ in range(4):  # into the second game
        envs.step(np.zeros(1, np.int32))

    def screen(mode, difficulty):
        ale = ALEInterface()
        ale.loadROM(str(roms.get_rom_path("breakout")))
        ale.setMode(mode), ale.setDifficulty(difficulty), ale.reset_game()
        for _ in range(4):
            ale.act(0)
        return ale.getScreenRGB()

    matches = [(envs.render() == screen(*pair)).all() for pair in [(12, 1), (0, 1), (12, 0)]]
    assert matches == [True, False, False]
    assert config.changes_to_protocol().items() >= kwargs.items()


def test_a_wrapper_sees_single_atari_screens():
    config = AtariConfig("pong", wrappers=(f"{TASKS}:top_half",))
    spec = probe_spec(config)
    assert spec.is_frame_stack and spec.observation.shape == (4, 42, 84)
    first, second = (each.step.observation[0] for each in played(config, 2, seeds=[1]))
    assert first[-1].any() and not first[:-1].any() and (second[-2] == first[-1]).all()
