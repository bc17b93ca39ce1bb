import re
from pathlib import Path

import pytest

import volley
from volley import data, extend, policies
from volley.agents import AGENTS
from volley.launch.cli.commands import eval as evaluate
from volley.launch.cli.commands import train
from volley.launch.config.resolve import resolve

ROOT = Path(__file__).parents[2]
PAGES = {page: page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]}


def columns(text):
    """Yields each column of the tables of agents' settings, as its heading and its values."""
    for table in re.findall(r"^\| Setting .*\n.*\n(?:\| `agent\..*\n)+", text, re.MULTILINE):
        heading, _, *rows = [line.strip("|").split("|") for line in table.splitlines()]
        for index, name in enumerate(heading):
            yield name.strip(), {row[0].strip(" `"): row[index].strip(" `") for row in rows}


@pytest.mark.parametrize("agent", AGENTS)
def test_every_setting_is_documented(agent):
    docs = "".join(PAGES.values())
    assert [key for key in resolve({"agent": agent}).flat() if f"`{key}`" not in docs] == []


def test_the_tables_give_the_presets():
    defaults, seen = {}, set()
    for name, values in columns(PAGES[ROOT / "docs/agents.md"]):
        defaults |= values if name == "Default" else {}
    for name, values in columns("\n".join(PAGES.values())):
        if match := re.fullmatch(r"`(\w+)` `(\w+)`( outside Atari)?", name):
            chosen = {"agent": match[1], "preset": match[2], "env": "pong"}
            chosen |= {"env": "CartPole-v1"} if match[3] else {}
            actual = resolve(chosen).flat()
            listed = {key: value for key, value in (defaults | values).items() if key in actual}
            assert {key for key in actual if key.startswith("agent.")} == {*listed, "agent.name"}
            for key, value in resolve(chosen | listed).flat().items():
                rounded = pytest.approx(value, rel=1e-4) if isinstance(value, float) else value
                assert actual[key] == rounded, f"{name}: {key}"
            seen.add(match.group(1, 2))
    assert seen == {(agent, preset) for agent in AGENTS for preset in ("fast", "published")}


@pytest.mark.parametrize(
    ("module", "page"),
    [(volley, "extending"), (extend, "extending"), (data, "data"), (policies, "export")],
)
def test_every_public_name_is_listed(module, page):
    text = PAGES[ROOT / f"docs/{page}.md"]
    assert [
        name for name in module.__all__ if not re.search(rf"`(volley\.)?{name}[`(]", text)
    ] == []
    assert all(getattr(module, name) for name in module.__all__)


def test_the_comparison_names_only_settings_and_flags_that_exist():
    """A section whose heading names agents may have only the settings that all of those have."""
    text = PAGES[ROOT / "docs/coming-from.md"]
    settings = {agent: set(resolve({"agent": agent}).flat()) for agent in ("ppo", "dqn", "sac")}
    named = set()
    for section in text.split("\n## "):
        heading = section.splitlines()[0].lower()
        own = [keys for agent, keys in settings.items() if agent in heading]
        known = set.intersection(*own) if own else set.union(*settings.values())
        names = set(re.findall(r"[`=]([a-z]+\.(?!py|csv|jsonl|yaml)\w+)[`=]", section))
        assert names - known == set(), heading
        named |= names
    assert {"agent.clip", "agent.warmup_updates", "evaluator.episodes"} < named
    flags = {form.split("=")[0] for form in [*train.COMMAND.flags, *evaluate.COMMAND.flags]}
    assert set(re.findall(r"--(\w+)", text)) - flags == set()


def test_links_lead_to_files():
    for page, text in PAGES.items():
        for target in re.findall(r"\]\((?!https:)([^)#]+)", text):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
