"""Whatever a subclass of an agent says beats whatever it inherits."""

import dataclasses

import pytest

from volley.agents import AGENTS, agent_class
from volley.launch.config.resolve import resolve

CONFIG = (
    "    @dataclasses.dataclass(frozen=True)\n"
    "    class Config(vx.Dqn.Config):\n"
    "        return_steps: int = {}\n"
)
UNANNOTATED = "    class Config(vx.Dqn.Config):\n        return_steps = {}\n"
PRESETS = "    PRESETS = {{'fast': {{'return_steps': {}}}}}\n"
OUTSIDE_ATARI = "    OUTSIDE_ATARI = {{'fast': {{'return_steps': {}}}}}\n"
CHILD = "class Mine(Mine):\n"


def agent_in(folder, body, parent="Dqn"):
    header = f"import dataclasses\nfrom volley import extend as vx\nclass Mine(vx.{parent}):\n"
    (folder / "mine.py").write_text(header + body)
    return f"{folder / 'mine.py'}:Mine"


@pytest.mark.parametrize(
    ("body", "on_atari", "elsewhere"),
    [
        ("    pass", 8, 3),
        (CONFIG.format(1) + PRESETS.format(1), 1, 1),
        (CONFIG.format(1), 1, 1),
        (UNANNOTATED.format(2), 2, 2),
        (PRESETS.format(8), 8, 8),
        (OUTSIDE_ATARI.format(1), 8, 1),
        (CONFIG.format(4) + PRESETS.format(5) + OUTSIDE_ATARI.format(6), 5, 6),
        (PRESETS.format(5) + OUTSIDE_ATARI.format(6) + CHILD + CONFIG.format(4), 4, 4),
        (CONFIG.format(4) + CHILD + "    pass", 4, 4),
        (CONFIG.format(4) + CHILD + OUTSIDE_ATARI.format(6), 4, 6),
    ],
    ids=range(10),
)
def test_a_subclass_beats_what_it_inherits(tmp_path, body, on_atari, elsewhere):
    layer = {"agent": agent_in(tmp_path, body)}
    assert resolve(layer).agent.return_steps == on_atari
    assert resolve(layer, {"env": "CartPole-v1"}).agent.return_steps == elsewhere
    assert resolve(layer, {"agent.return_steps": 9}).agent.return_steps == 9


@pytest.mark.parametrize("layer", [{}, {"env": "CartPole-v1"}, {"preset": "published"}])
def test_a_subclass_inherits_all_that_it_does_not_say(tmp_path, layer):
    mine = agent_in(tmp_path, CONFIG.format(7))
    expected = resolve(layer, {"agent": "dqn", "agent.return_steps": 7}).flat()
    assert resolve(layer, {"agent": mine}).flat() == expected | {"agent.name": mine}


@pytest.mark.parametrize("agent", ["rainbow", "qr_dqn", "apex"])
def test_variants_of_dqn_keep_its_short_returns_outside_atari(agent):
    assert resolve({"agent": agent, "env": "CartPole-v1"}).agent.return_steps == 3


@pytest.mark.parametrize("agent", AGENTS)
def test_a_built_in_agent_changes_defaults_only_in_its_table(agent):
    agent = agent_class(agent)
    assert "HYPERPARAMETERS" in vars(agent)
    for field in dataclasses.fields(agent.Config):
        owners = [each for each in agent.Config.__mro__ if field.name in vars(each)]
        assert len(owners) <= 1, field.name


@pytest.mark.parametrize(
    ("layer", "rate", "trace_decay"),
    [({}, 3e-3, 0.92), ({"env": "CartPole-v1"}, 2e-3, 0.95), ({"preset": "mine"}, 2e-3, 0.95)],
)
def test_a_subclass_of_ppo_with_tables_of_its_own_keeps_ppos_defaults(
    tmp_path, layer, rate, trace_decay
):
    body = "    PRESETS = {'fast': {}, 'mine': {}}\n    OUTSIDE_ATARI = {}\n"
    config = resolve(layer, {"agent": agent_in(tmp_path, body, parent="Ppo")}).agent
    assert (config.learning_rate, config.trace_decay) == (rate, trace_decay)
    assert config.adam_beta2 == 0.995
