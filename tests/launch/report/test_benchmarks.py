"""Atari-5 and Atari 100k in a report."""

import csv
import re
from pathlib import Path

import pytest

from tests.support.made_up_runs import make_run, write_games
from volley.envs.scores import baselines
from volley.envs.suites import SUITES
from volley.launch.report import results, study, writing
from volley.launch.rundir.scoring import Rule

ROOT = Path(__file__).parents[3]
GAMES = {"boxing": [6.1, 18.1], "breakout": [16.1, 16.1], "pong": [-20.7, -20.7], "tennis": [0, 0]}


def report(folder, **rule):
    found = study.load([str(folder)], Rule(**rule), [], pools=True)
    return writing.text_files(results.compute(found), svgs={})


def rows(text, key):
    return {row[key]: row for row in csv.DictReader(text.splitlines())}


def make_runs(folder, games=GAMES, protocol="classic", frames=400_000, episodes=100, **more):
    for game, scores in games.items():
        for seed, score in enumerate(scores):
            settings = {"frames": frames, "seed": seed, "evaluator__episodes": episodes} | more
            run = make_run(Path(folder, game, str(seed)), [score] * 20, game, protocol, **settings)
            write_games(run / "evaluations.csv", [(frames, score)])


def test_atari5_predicts_the_median_once_its_five_games_are_there(tmp_path):
    def scores(game, percent):
        random, human = baselines()[game]
        return [random + (percent + change) / 100 * (human - random) for change in (-5, 5)]

    percents = {"alien": 500, "battle_zone": 99, "double_dunk": -50, "name_this_game": 9}
    percents |= {"phoenix": 999}
    make_runs(tmp_path, {game: scores(game, percent) for game, percent in percents.items()})
    assert "Atari-5" not in report(tmp_path)["report.html"]

    make_runs(tmp_path, {"qbert": scores("qbert", 9999)})
    files = report(tmp_path)
    row = rows(files["aggregates.csv"], "statistic")["atari5"]
    exponent = 0.3820 * 2 + 0.0679 * 0 + 0.3108 * 1 + 0.1241 * 3 + 0.0805 * 4
    assert float(row["value"]) == pytest.approx((10**exponent - 1) / 100)
    assert float(row["low"]) < float(row["value"]) < float(row["high"])
    assert "| Atari-5 |" in files["tables.md"]


def test_atari100k_sets_published_agents_beside_the_same_games(tmp_path):
    make_runs(tmp_path)
    files = report(tmp_path, scores="evaluation")
    table = rows(files["atari100k.csv"], "variant")
    # Normalised, the means are 1, 0.5 and 0. Tennis is none of the 26.
    assert [float(table["ppo"][key]) for key in ("median", "boxing")] == pytest.approx([0.5, 12.1])
    assert "tennis" not in table["ppo"]
    drq = ((9.04 - 0.1) / 12 + (19.76 - 1.7) / 28.8 + (-9.06 + 20.7) / 35.3) / 3
    assert float(table["DrQ(eps)"]["mean"]) == pytest.approx(drq)
    assert table["SPR"]["pong"] == "-5.41"
    assert "SPR from eloialonso/iris" in files["report.html"]


@pytest.mark.parametrize(
    ("episodes", "rule", "warns"),
    [
        (100, {"scores": "evaluation"}, False),
        (8, {"scores": "evaluation"}, True),
        (100, {"scores": "evaluation", "pick": "best"}, True),
        (100, {}, True),
    ],
)
def test_scores_that_are_not_the_benchmarks_have_a_caveat(tmp_path, episodes, rule, warns):
    make_runs(tmp_path, {game: [1] for game in SUITES["atari100k"]}, episodes=episodes)
    assert ("and these are not" in report(tmp_path, **rule)["tables.md"]) == warns


def test_an_evaluation_from_before_the_end_has_the_caveat(tmp_path):
    make_runs(tmp_path)
    write_games(tmp_path / "pong" / "1" / "evaluations.csv", [(300_000, 0)])
    assert "and these are not" in report(tmp_path, scores="evaluation")["tables.md"]


@pytest.mark.parametrize(
    ("terms", "caveats"),
    [
        ({}, []),
        ({"init_from": "runs/earlier"}, ["6 of the runs also learned from"]),
        ({"dataset": {"path": "games.parquet"}}, ["6 of the runs also learned from"]),
        ({"frames": 2_000_000}, ["6 of the runs had another budget"]),
    ],
)
def test_runs_that_were_not_trained_as_the_benchmarks_have_a_caveat(tmp_path, terms, caveats):
    make_runs(tmp_path, **terms)
    text = report(tmp_path, frames=400_000)["tables.md"]
    assert re.findall(r"\d+ of the runs (?:also learned from|had another budget)", text) == caveats


@pytest.mark.parametrize("terms", [{"protocol": "sticky"}, {"frames": 800_000}])
def test_other_protocols_and_budgets_are_not_compared(tmp_path, terms):
    make_runs(tmp_path, **terms)
    assert "atari100k.csv" not in report(tmp_path)
    assert ("atari100k.csv" in report(tmp_path, frames=400_000)) == ("frames" in terms)


def test_the_scores_on_bbfs_page_are_those_of_its_stored_runs():
    files = report(ROOT / "benchmarks/atari100k", scores="evaluation")
    agents = rows(files["atari100k.csv"], "variant")
    games = [key for key in agents["bbf"] if key in SUITES["atari100k"]]
    page = (ROOT / "docs/agents/bbf.md").read_text()
    for key in ["interquartile_mean", "median", "mean", *games]:
        name, form = (f"`{key}`", ",.1f") if key in games else (key.replace("_", " "), ".2f")
        cells = [format(float(agents[agent][key]), form) for agent in ("bbf", "DrQ(eps)", "SPR")]
        assert f"| {' | '.join([name.capitalize(), *cells])} |" in page
