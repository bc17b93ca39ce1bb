"""The algorithms, one module each."""

import dataclasses
import importlib
import inspect
from typing import TYPE_CHECKING

from volley.common import plugins, settings
from volley.common.errors import InputError, unknown

if TYPE_CHECKING:
    from volley.rl.core.agent import Agent

# By name, because importing an agent imports TensorFlow.
AGENTS = {
    "ppo": "ppo.Ppo",
    "impala": "impala.Impala",
    "pqn": "pqn.Pqn",
    "dqn": "dqn.Dqn",
    "rainbow": "dqn.Rainbow",
    "qr_dqn": "dqn.QrDqn",
    "apex": "dqn.Apex",
    "der": "dqn.Der",
    "bbf": "bbf.Bbf",
    "r2d2": "r2d2.R2d2",
    "sac": "sac.Sac",
    "bc": "bc.Bc",
}


def agent_class(name: str) -> "type[Agent]":
    if plugins.is_plugin(name):
        return _user_agent_class(name)
    if name not in AGENTS:
        raise unknown("agent", name, AGENTS)
    module, attribute = AGENTS[name].split(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), attribute)


def _user_agent_class(reference: str) -> "type[Agent]":
    from volley.rl.core.agent import Agent, AgentConfig

    agent = plugins.load(reference)
    if not (isinstance(agent, type) and issubclass(agent, Agent)):
        raise InputError(f"{reference} is not a subclass of volley.extend.Agent")
    config = getattr(agent, "Config", None)
    if not (isinstance(config, type) and issubclass(config, AgentConfig)):
        raise InputError(f"{reference} needs a `Config`, derived from UnrollConfig or ReplayConfig")
    if "__dataclass_fields__" not in vars(config) and inspect.get_annotations(config):
        raise InputError(f"{config.__name__} needs @dataclasses.dataclass(frozen=True)")
    for field in dataclasses.fields(config):  # or a run's config.json could not be read back
        if field.name != "name":
            default = "" if field.default is dataclasses.MISSING else field.default
            settings.parse(config, field.name, default, "agent.")
    if missing := sorted(agent.__abstractmethods__ | config.__abstractmethods__):
        raise InputError(f"{reference} or its Config lacks {', '.join(missing)}")
    return agent
