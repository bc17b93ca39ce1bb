import dataclasses
import json

import numpy as np
import pytest
import tensorflow as tf

from tests.support.agents import configure, make_agent, play_batch, update_context
from volley import api
from volley.common.errors import InputError
from volley.launch.config import config_files
from volley.launch.config.resolve import resolve, resolve_resume
from volley.launch.config.schedules import Schedule
from volley.launch.rundir.run_directory import RunDirectory
from volley.rl.core import variables
from volley.rl.core.scheduled import ScheduledSettings
from volley.rl.export import tracing

FUNCTIONS = """
def halving(progress):
    return 0.2 if progress < 0.5 else 0.1
def overshooting(progress):
    return 2 * progress
def dividing(progress):
    return 1e-3 / (1 - progress)
"""


@pytest.fixture(autouse=True)
def functions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(FUNCTIONS)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0:1, 2M:0", [1, 0.75, 0.5, 0.25, 0, 0]),
        ("500k:0.5,1M:0.1", [0.5, 0.5, 0.1, 0.1, 0.1, 0.1]),
        ("0:1,50%:1,50%:0.4,100%:0", [1, 1, 0.4, 0.2, 0, 0]),
        ("mine.py:halving", [0.2, 0.2, 0.1, 0.1, 0.1, 0.1]),
    ],
)
def test_the_values_over_a_budget(text, values):
    config = resolve({"agent.discount": text})
    schedule = Schedule(type(config.agent), "discount", config.schedules["discount"], 2_000_000)
    assert [schedule(share) for share in (0, 0.25, 0.5, 0.75, 1, 1.1)] == pytest.approx(values)
    assert config.agent.discount == values[0]


def test_every_spelling_is_the_same_run_and_another_schedule_is_not(tmp_path):
    (tmp_path / "a.yaml").write_text("agent:\n  learning_rate:\n    1.5M: 0\n    0: 1e-3\n")
    config = resolve(config_files.read(tmp_path / "a.yaml"))
    RunDirectory(tmp_path).write_config(dataclasses.asdict(config))
    stored = RunDirectory(tmp_path).require_config()
    assert resolve(config_files.read(tmp_path / "config.json")) == config
    assert resolve(json.loads(json.dumps({"format": 1, **config.flat()}))) == config
    for text in ("0:0.001,1500k:0", api._text({0: 1e-3, "1.5M": 0})):
        assert resolve_resume(stored, {"agent.learning_rate": text}) == (config, config)
    with pytest.raises(InputError, match=r"the run has 0:0.001,1500000:0.0, you gave 0.001\n"):
        resolve_resume(stored, {"agent.learning_rate": 1e-3})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epsilon": "0:1,1M:2"}, "agent.epsilon must be from 0 to 1, not 2"),
        ({"epsilon": "0:1,0.1"}, "'0.1' is none of these"),
        ({"epsilon": "0:1,0.5:0"}, "write 0.5 of the budget as a percentage"),
        ({"epsilon": "1k:1,50%:0"}, "both in frames and in percent"),
        ({"epsilon": "mine.py:overshooting"}, "at progress 0.51: agent.epsilon must be from"),
        ({"learning_rate": "mine.py:dividing"}, "(?s)at progress 1: .*ZeroDivisionError"),
        ({"epsilon": "0:1,1M:0", "epsilon_steps": 10}, "replaces agent.epsilon_steps"),
        ({"discount": "0:0.9,1M:1", "annealing_updates": 10}, "replaces agent.annealing_updates"),
        ({"minibatch_size": "0:32,1M:64"}, "agent.minibatch_size cannot follow a schedule"),
        ({"priority_exponent": "0:1,1M:2"}, "cannot follow a schedule. The table stores"),
        ({"noise_scale": "0:0,1M:1"}, "noise_scale cannot follow a schedule. It only sets"),
    ],
)
def test_a_bad_schedule_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        given = {f"agent__{name}": value for name, value in settings.items()}
        make_agent(configure("CartPole-v1", agent="dqn", **given))


def test_a_traced_update_follows_the_schedules_as_if_they_were_constants():
    final = {"learning_rate": 0.01, "cql_weight": 3, "discount": 0.5, "max_gradient_norm": 0.1}
    plain = {"agent": "dqn", "agent__optimizer": "adam", "agent__final_rate_share": 1}
    config = configure("CartPole-v1", **plain, **{f"agent__{k}": v for k, v in final.items()})
    moving = {f"agent__{name}": f"0:1,50%:{value}" for name, value in final.items()}
    moving["agent__cql_weight"] = "0:0,50%:3"  # at 0, DQN leaves the term out
    constant, scheduled = map(make_agent, (config, configure("CartPole-v1", **plain, **moving)))
    batch = play_batch(config, constant)
    update = tf.function(scheduled.update, autograph=False).get_concrete_function(
        batch, update_context(0.5)
    )
    scheduled.scheduled_settings.advance(0.5)
    expected, actual = (each(batch, update_context(0.5)) for each in (constant.update, update))
    for name in ("loss", "cql_loss", "learning_rate"):
        assert float(actual[name]) == pytest.approx(float(expected[name]), rel=1e-5)
    moment = "optimizer/moments/action_head/bias/mean"
    np.testing.assert_allclose(scheduled.state[moment], constant.state[moment], 1e-4, 1e-9)


def test_a_setting_that_an_own_agent_reads_as_it_is_built_is_refused():
    scheduled = ScheduledSettings({"discount": lambda _: 0.5})
    with scheduled.building(resolve().agent) as config, pytest.raises(InputError, match="once"):
        float(config.discount)


def test_a_scheduled_importance_exponent_has_no_slope_of_its_own():
    agent = make_agent(
        configure("CartPole-v1", agent="dqn", agent__importance_exponent="0:0,100%:1")
    )
    exponents = agent.config.experience.importance_exponents
    agent.scheduled_settings.advance(0.25)
    assert [float(tf.convert_to_tensor(each)) for each in exponents] == [0.25, 0.25]


def test_sacs_temperature_follows_a_schedule_in_place_of_its_tuning():
    config = configure("Pendulum-v1", agent="sac", agent__temperature="0:1,100%:0.2")
    agent = make_agent(config)
    batch = play_batch(config, agent)
    agent.scheduled_settings.advance(0.5)
    assert float(agent.update(batch, update_context(0.5))["temperature"]) == pytest.approx(0.6)


def test_the_values_go_with_the_weights_into_an_export():
    config = configure("CartPole-v1", agent="pqn", agent__evaluation_epsilon="0:1,100%:0")
    learner, actor = make_agent(config), make_agent(config)
    learner.scheduled_settings.advance(0.75)
    variables.write(actor.published_variables, variables.read(learner.published_variables))
    decision = tracing.trace(actor, config.env, 0, pytest.fail)(np.ones(4, np.float32))
    assert decision.outputs["epsilon"] == 0.25
