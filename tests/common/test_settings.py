import dataclasses
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from volley.agents import AGENTS, agent_class
from volley.common import seeds, settings
from volley.common.errors import InputError
from volley.common.settings import setting


@dataclasses.dataclass
class Knobs:
    count: int = setting(1, 0)
    rate: float = setting(0.5, 0, 1)
    limit: int | None = None
    is_on: bool = False
    mode: Literal["fast", "slow"] = "fast"


def parse(name, value):
    return settings.parse(Knobs, name, value, "knobs.")


@pytest.mark.parametrize(
    "text", ["2M", "2m", "2e6", "2E+6", "2_000_000", "2000k", "2000000.0", " 2 M ", 2e6, "0.002B"]
)
def test_counts_as_people_type_them(text):
    assert parse("count", text) == 2_000_000
    assert type(parse("count", text)) is int


@given(st.integers(0, 2**63 - 1), st.floats(0, 1))
def test_numbers_keep_every_digit(count, rate):
    assert parse("count", str(count)) == parse("count", f"{count:_}") == count
    assert parse("rate", repr(rate)) == rate


@given(st.sampled_from(["count", "rate", "limit", "is_on", "mode"]), st.text("0129.e-+_kM, nai"))
def test_any_text_is_read_or_refused_by_name(name, text):
    try:
        parse(name, text)
    except InputError as error:
        assert f"knobs.{name}" in str(error)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("count", "1.5", "whole number"),
        ("count", "1,500", "must be a number"),
        ("count", True, "must be a number"),
        ("count", "9e999", "must be from 0 to"),
        ("rate", "nan", "must be a number"),
        ("rate", "1.1", "knobs.rate must be from 0 to 1, not 1.1"),
        ("is_on", "maybe", "true or false"),
        ("mode", "fsat", "Did you mean 'fast'"),
        ("rte", 1, "Did you mean 'knobs.rate'"),
    ],
)
def test_refusals_name_the_cause(name, value, message):
    with pytest.raises(InputError, match=message):
        parse(name, value)


def test_other_kinds():
    values = {"limit": "None", "is_on": "Yes", "mode": "SLOW", "count": "010"}
    assert settings.build(Knobs, values) == Knobs(10, 0.5, None, True, "slow")


def test_neighbouring_seeds_share_no_stream():
    paths = [(s, g, slot) for s in range(1, 6) for g in range(5) for slot in range(64)]
    assert len({seeds.derive(*path) % 2**31 for path in paths}) == len(paths)


@pytest.mark.parametrize("agent", AGENTS)
def test_an_agents_own_default_keeps_the_shared_settings_range(agent):
    config = agent_class(agent).Config
    own = {field.name: field.metadata.get("range") for field in dataclasses.fields(config)}
    for base in filter(dataclasses.is_dataclass, config.__mro__):
        for field in dataclasses.fields(base):
            assert own[field.name] == field.metadata.get("range"), field.name
