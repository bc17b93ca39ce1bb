import dataclasses
import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from volley.common.errors import InputError
from volley.launch.cli import flags
from volley.launch.cli.commands import train
from volley.launch.config import config_files
from volley.launch.config.resolve import resolve, resolve_resume
from volley.launch.rundir.run_directory import config_document

DATA = Path(__file__).parents[2] / "data"
PLAIN = """\
agent:
  name: impala
  learning_rate: 0.0001
env:
  name: breakout
  life_loss: true
frames: 2000000
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("my é folder") / "a config.yaml"

    def read(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return config_files.read(path)

    return read


def stored(read, **layer):
    return read(json.dumps(config_document(dataclasses.asdict(resolve(layer)))))


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.replace("\n", "\r\n"),
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        "---\n# über\n" + PLAIN.replace("\n", "  # why\n\n") + "learner:\n...\n",
        PLAIN.replace("0.0001", "1e-4").replace("2000000", "2e6").replace("true", "Yes"),
        PLAIN.replace("2000000", "'2M'").replace("breakout", "ALE/Breakout-v5"),
        json.dumps(yaml.safe_load(PLAIN), indent="\t"),
        "{agent: impala, agent.learning_rate: 1e-4, env: Breakout, env.life_loss: on, frames: 2M}",
        PLAIN.replace("  name: impala", "  <<: {name: impala, learning_rate: 5}"),
        PLAIN.replace("  name: impala", "  <<: [{name: impala}, {name: ppo, learning_rate: 5}]"),
    ],
)
def test_every_ordinary_spelling_gives_the_same_config(read, content):
    config = resolve(read(content))
    assert config == resolve(read(PLAIN))
    assert (config.agent.learning_rate, config.frames, config.env.life_loss) == (1e-4, 2e6, True)


BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 7)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\nseed: 2", "seed is given twice"),
        ('{"seed": 1, "seed": 2}', "seed is given twice"),
        ("agent: {epochs: 1}\nagent.epochs: 2", "agent.epochs is given twice"),
        ("agent: ppo\nagent.name: ppo", "agent.name is given twice"),
        ("agent: {epoch: 1}", "Did you mean 'agent.epochs'"),
        ("learning_rate: 1", "Did you mean 'agent.learning_rate'"),
        ("agent: pop", "Did you mean 'ppo'"),
        ("preset: publishd", "Did you mean 'published'"),
        ("env: brekout", "Did you mean 'breakout'"),
        ("agent.discount: 1.5", "agent.discount must be from 0 to 1, not 1.5"),
        ("seed: [1, 2]", "seed takes one value"),
        ("seed: 1\n\tframes: 2", "line 2"),
        ("- 1", "key: value"),
        ("seed: 1\n---\nseed: 2", "one YAML document"),
        (b"seed: \xe9", "not UTF-8"),
        ("#" * 300_000, "larger than 256 KiB"),
        ("[" * 100_000, "nested more than 8"),
        ('{"a":' * 50 + "1" + "}" * 50, "nested more than 8"),
        ("a: &a {b: *a}", "recursive"),
        ("[a]: 1", "line 1: a key must be a plain name"),
        ("<<: 1", "line 1: << takes"),
        (BOMB, "more than 5000 values"),
        ("format: 2", "has format 2"),
        ("env: CartPole-v1\nprotocol: sticky", "for Atari games"),
        ("env.max_episode_frames: 1001", r"\(1001\) must be a multiple of env.action_repeat \(4\)"),
        ("actors: 17", "17 actors cannot share 16 environments"),
        ("agent: {envs: 2, unroll_steps: 8}", r"\(256\) must divide .* = 16 steps"),
        ("agent: {lstm_units: 8, minibatch_size: 8}", r"\(8\) must be a multiple of"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals(read, content, message):
    with pytest.raises(InputError, match=message):
        resolve(read(content))


KEYS = [*resolve({}).flat(), "agent", "env", "learner", "actors", "protocol", "format", "x.y.z"]
VALUES = st.text("019.e-kM :/[]{}&*!'\"\n#~é\0", max_size=6) | st.sampled_from(
    ["1", "0", "-1", "true", "null", "", "ppo", "Pong", "classic", "1e400", "~nobody/x", "a.py:b"]
)


@given(st.lists(st.tuples(st.sampled_from(KEYS), VALUES), max_size=3))
def test_any_file_gives_a_config_that_round_trips_or_a_refusal(read, pairs):
    try:
        config = resolve(read("".join(f"{key}: {value}\n" for key, value in pairs)))
    except InputError:
        return
    assert resolve(read(json.dumps({"format": 1} | dataclasses.asdict(config)))) == config


def test_flags_beat_the_file_which_beats_preset_and_protocol(tmp_path):
    path = tmp_path / "c.yaml"
    path.write_text("preset: published\nagent: {epochs: 7, clip: 0.3}\nenv.noop_max_frames: 5")
    arguments = [f"--config={path}", "--env", "PongNoFrameskip-v4", "--set=agent.epochs=2"]
    config = resolve(*flags.layers(train.COMMAND.parse(arguments)))
    assert (config.agent.epochs, config.agent.clip, config.agent.network) == (2, 0.3, "nature")
    env = config.env
    assert (env.protocol, env.sticky_probability, env.noop_max_frames) == ("classic", 0, 5)


def test_a_new_protocol_or_preset_over_a_stored_config_takes_effect(read):
    old = stored(read, **{"protocol": "classic", "agent.epochs": 7})
    config = resolve(old, {"protocol": "sticky", "preset": "published"})
    assert (config.env.sticky_probability, config.env.noop_max_frames) == (0.25, 0)
    assert (config.agent.network, config.agent.epochs) == ("nature", 7)


@pytest.fixture(params=["run-format-1/config.json", "pong-config-format-1.json"])
def older(request):
    """A config of `fast` PPO from before it had a motion loss, or before it averaged weights."""
    return config_files.read(DATA / request.param)


def test_an_older_run_keeps_its_recipe(older):
    overridden = {"agent": "pqn", "preset": "published"}
    _, config = resolve_resume(older, overridden, {"agent": "ppo", "preset": "fast"})
    settings = config.flat()
    stored = {key: value for key, value in older.items() if key.startswith("agent.")}
    assert {key: settings[key] for key in stored} == stored
    agent = resolve(older, {"env": "breakout"}).agent
    assert (agent.average_updates, agent.learning_rate) == (1, older["agent.learning_rate"])
    for name in ("motion_forecast_weight", "least_advantage_spread"):
        assert getattr(agent, name) == older.get(f"agent.{name}", 0)
    assert agent.rate_decay_power == older.get("agent.rate_decay_power", 1)


@pytest.mark.parametrize("change", [{"agent": "dqn"}, {"agent": "impala"}, {"preset": "published"}])
def test_an_older_recipe_does_not_cling_to_another_agent_or_preset(change):
    older = config_files.read(DATA / "0.2.0/sweep/ppo/CartPole-v1/seed-1/config.json")
    # Without what its sweep had set, and the defaults that have changed, which count as chosen.
    own = "vector_units", "envs", "minibatch_size", "epochs", "trace_decay"
    own += "uniform_kl_weight", "uniform_kl_decay"
    usual = resolve({"env": "CartPole-v1"}).flat()
    older |= {f"agent.{k}": usual[f"agent.{k}"] for k in own}
    assert resolve(older, change).agent == resolve({"env": "CartPole-v1"}, change).agent


@pytest.mark.parametrize("change", [{"env": "pong"}, {"preset": "published"}, {"agent": "dqn"}])
@pytest.mark.parametrize("env", ["breakout", "CartPole-v1"])
def test_a_new_run_without_averaging_is_not_taken_for_an_older_one(read, env, change):
    layer = {"env": env} | ({"agent.average_updates": 1} if env == "breakout" else {})
    assert resolve(stored(read, **layer), change).agent == resolve(layer, change).agent


@pytest.mark.parametrize("env", ["pong", "CartPole-v1"])
def test_defaults_and_presets_of_a_subclass_beat_the_atari_defaults(tmp_path, env):
    (tmp_path / "mine.py").write_text(
        "import dataclasses\n"
        "from volley import extend as vx\n"
        "class Mine(vx.Ppo):\n"
        "    PRESETS = {'fast': {'learning_rate': 0.5}, 'mine': {}}\n"
        "    @dataclasses.dataclass(frozen=True)\n"
        "    class Config(vx.Ppo.Config):\n"
        "        discount: float = 0.5\n"
    )
    layer = {"agent": f"{tmp_path / 'mine.py'}:Mine", "env": env}
    assert resolve(layer, {"preset": "mine"}).agent.average_updates == 1
    agent = resolve(layer).agent
    assert (agent.learning_rate, agent.discount) == (0.5, 0.5)
    assert agent.average_updates == resolve({"env": env}).agent.average_updates


def test_a_preset_may_set_an_atari_game_up(read, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from volley import extend as vx\n"
        "class Mine(vx.Ppo):\n"
        "    PRESETS = {'fast': {'env.full_action_set': True, 'env.max_episode_frames': 400}}\n"
    )
    layer = {"agent": f"{tmp_path / 'mine.py'}:Mine"}
    assert resolve(layer).env.full_action_set
    assert not resolve(layer, {"env.full_action_set": "false"}).env.full_action_set
    assert resolve(layer, {"env": "CartPole-v1"}).env == resolve({"env": "CartPole-v1"}).env
    run = stored(read, **layer) | {"env.full_action_set": False}
    assert not resolve_resume(run, layer)[1].env.full_action_set


def test_an_older_config_is_completed_only_with_settings_that_its_agent_has(read):
    config = stored(read, agent="dqn")
    del config["agent.rate_decay_power"]
    assert resolve(config) == resolve({"agent": "dqn"})


def test_a_resume_may_change_budget_placement_and_logging_only(read):
    old = stored(read, protocol="classic", seed=3)
    free = {"env": "ALE/Pong-v5", "frames": "9M", "actors": 2, "checkpoint.keep": 5}
    _, config = resolve_resume(old, free)
    assert (config.frames, config.seed, config.env.protocol) == (9e6, 3, "classic")
    for change, message in [
        ({"seed": 4}, "seed: the run has 3, you gave 4"),
        ({"agent.discount": 0.5}, "agent.discount: the run has 0.99, you gave 0.5"),
        ({"protocol": "sticky"}, "env.protocol: the run has classic, you gave sticky"),
        ({"learner.precision": "float32"}, "the run has auto, you gave float32"),
        (stored(read, protocol="classic"), "seed: the run has 3, you gave 1"),
        ({"agent": "impala"}, "agent.name: the run has ppo, you gave impala"),
    ]:
        with pytest.raises(InputError, match=message):
            resolve_resume(old, change)
