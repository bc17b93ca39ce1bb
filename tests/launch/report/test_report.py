"""`volley report`, on runs whose scores are chosen."""

import csv
import html.parser
import json
import shutil

import pytest

from tests.support.made_up_runs import STORED, make_run, write_games
from volley.common.errors import InputError
from volley.launch.report import overlays, results, study, tables, writing
from volley.launch.report.folder import replace_report
from volley.launch.rundir import sweep_folder
from volley.launch.rundir.scoring import Rule


def load(*folders, references=(), pools=True, **rule):
    return study.load(list(map(str, folders)), Rule(**rule), list(references), pools)


def texts(found, metrics=None):
    return writing.text_files(results.compute(found, metrics), svgs={})


def column(text, name):
    return [row[name] for row in csv.DictReader(text.splitlines())]


def outcome(folder, **rule):
    (entry,) = load(folder, **rule).entries
    return entry.outcome


def make_sweep(folder, name="new"):
    """Random and human play score -20.7 and 14.6 at Pong, and 1.7 and 30.5 at Breakout."""
    finals = {
        ("old", "pong"): [-20.7, -3.05],  # normalised: 0 and 0.5
        ("old", "breakout"): [1.7, 30.5],  # 0 and 1
        ("old", "qbert"): [500, 600],
        (name, "pong"): [14.6, 14.6],  # 1 and 1
        (name, "breakout"): [30.5, 88.1],  # 1 and 3
        (name, "qbert"): [None, "stopped"],
    }
    planned = []
    for (variant, env), scores in finals.items():
        for seed, score in enumerate(scores, 1):
            planned.append(sweep_folder.plan(variant, env, seed))
            if score is not None:
                games, played = ([9999] * 5, 1000) if score == "stopped" else ([score] * 20, None)
                make_run(folder / planned[-1].path, games, env, played=played, seed=seed)
    sweep_folder.write(folder, planned)
    return folder


def test_a_sweep_gives_the_numbers_worked_out_by_hand(tmp_path):
    files = texts(load(make_sweep(tmp_path)))
    # Median, interquartile mean and mean of each variant, without Q*bert.
    values = list(map(float, column(files["aggregates.csv"], "value")))
    assert values == pytest.approx([0.375, 0.25, 0.375, 1.5, 1, 1.5])
    assert files["improvement.csv"].splitlines()[1].startswith("new,old,0.9375,")
    assert column(files["runs.csv"], "missing")[-3:] == ["", "missing", "stopped"]
    assert column(files["scores.csv"], "mean") == ["16.1", "59.3", "-11.875", "14.6", "550", ""]
    assert "| breakout | 16.1 ± 20.4 (2) | 59.3 ± 40.7 (2) |" in files["tables.md"]
    assert "| qbert | 550.0 ± 70.7 (2) | missing (0 of 2) |" in files["tables.md"]
    assert "leave out qbert" in files["tables.md"]
    assert r"pong & $-$11.9 $\pm$ 12.5 (2) & 14.6 $\pm$ 0.0 (2) \\" in files["tables.tex"]


def make_runs(folder, finals):
    planned = []
    for (variant, env), scores in finals.items():
        for seed, score in enumerate(scores, 1):
            planned.append(sweep_folder.plan(variant, env, seed))
            make_run(folder / planned[-1].path, [score] * 20, env, seed=seed)
    sweep_folder.write(folder, planned)
    return folder


CARTPOLE = {("old", "CartPole-v1"): [100, 300], ("new", "CartPole-v1"): [300, 500]}
ACROBOT = {("old", "Acrobot-v1"): [-500, -400], ("new", "Acrobot-v1"): [-100, -100]}


def test_one_environment_off_atari_has_intervals_in_its_own_units(tmp_path):
    files = texts(load(make_runs(tmp_path, CARTPOLE)))
    assert r"| new | 400 \[300, 500\] | 400 \[" in files["tables.md"]
    # The mean's standard error is 100, and t is 12.706 at one degree of freedom.
    assert float(column(files["aggregates.csv"], "high")[-1]) == pytest.approx(1670.6, abs=0.1)
    assert files["improvement.csv"].splitlines()[1] == "new,old,0.875,0.5,1"
    assert set(column(files["aggregates.csv"], "scale")) == {"raw"}
    shares = column(files["profiles.csv"], "share_above")
    assert (shares[0], shares[-1]) == ("1", "0")
    assert "human" not in files["report.html"].lower()


@pytest.mark.parametrize(("runs", "warns"), [(9, True), (10, False)])
def test_a_bootstrap_of_under_ten_runs_has_a_caveat(tmp_path, runs, warns):
    files = texts(load(make_runs(tmp_path, {("old", "CartPole-v1"): range(runs)})))
    assert ("too narrow" in files["tables.md"]) == warns


@pytest.mark.parametrize(("key", "value"), [("kwargs", {"g": 5}), ("wrappers", ["a:B"])])
def test_variants_whose_environments_differ_have_a_caveat(tmp_path, key, value):
    make_run(tmp_path / "a", [1], "Pendulum-v1")
    make_run(tmp_path / "b", [2], "Pendulum-v1", env__kwargs={}, env__wrappers=[], agent__epochs=9)
    assert "variants differ in env" not in texts(load(tmp_path))["tables.md"]
    make_run(tmp_path / "c", [3], "Pendulum-v1", **{f"env__{key}": value})
    assert f"variants differ in env.{key}" in texts(load(tmp_path))["tables.md"]


def test_several_environments_off_atari_weigh_the_same(tmp_path):
    files = texts(load(make_runs(tmp_path, CARTPOLE | ACROBOT)))
    # Normalised, old has 0, 0.5, 0 and 0.25, and new has 0.5, 1, 1 and 1.
    values = list(map(float, column(files["aggregates.csv"], "value")))
    assert values == pytest.approx([0.1875, 0.125, 0.1875, 0.875, 1, 0.875])
    assert column(files["improvement.csv"], "probability") == ["0.9375"]
    assert "0 is the lowest run of this report" in files["tables.md"]


def test_beside_atari_another_environment_has_statistics_of_its_own(tmp_path):
    pong = {("old", "pong"): [14.6, 14.6], ("new", "pong"): [-20.7, -20.7]}
    files = texts(load(make_runs(tmp_path, CARTPOLE | pong)))
    assert column(files["improvement.csv"], "probability") == ["0"]
    rows = [line.split(",") for line in files["environments.csv"].splitlines()[1:]]
    assert [",".join(row[:4] + row[6:]) for row in rows] == [
        "CartPole-v1,old,2,200,,,,",
        "CartPole-v1,new,2,400,old,0.875,0.5,1",
    ]
    assert [round(float(end)) for row in rows for end in row[4:6]] == [-1071, 1471, -871, 1671]
    assert "Intervals by environment" in files["report.html"]


def test_any_logged_metric_is_plotted(tmp_path):
    sweep, out = make_runs(tmp_path / "runs", CARTPOLE), tmp_path / "report"
    for seed in (1, 2):
        lines = [{"frames": n, "wall_seconds": n, "my/<b>": n * seed, "loss": 0} for n in (1, 2, 3)]
        lines[-1]["my/<b>"] = float("nan")
        text = "".join(f"{json.dumps(line)}\n" for line in lines) + '{"frames": 4, "wall'
        (sweep / f"new/CartPole-v1/seed-{seed}/metrics.jsonl").write_text(text)
    writing.write(load(sweep), out, "my/*")
    _, first, *_, last = (out / "metrics.csv").read_text().splitlines()
    assert (first, last) == (
        "my/<b>,new,CartPole-v1,1,1.5,1,2,2",
        "my/<b>,new,CartPole-v1,2,3,2,4,2",
    )
    assert "<h2>my/&lt;b&gt;</h2>" in (out / "report.html").read_text()
    assert {path.suffix for path in out.glob("metric_my*")} == {".png", ".pdf"}

    with pytest.raises(InputError, match="Did you mean 'loss'"):
        texts(load(sweep), "los")
    replace_report(out, {})
    assert [path.name for path in out.iterdir()] == [".report.json"]


def test_which_score_counts(tmp_path):
    run = make_run(tmp_path / "run", [100] + [0] * 19 + [10] * 20 + [4] * 10)  # each 20k frames
    assert outcome(run).score == 7
    assert outcome(run, pick="best").score == 10  # not the lucky first game
    assert outcome(run, frames=500_000).score == 2.5
    assert outcome(run, window_frames=300_000).score == (5 * 10 + 10 * 4) / 15
    assert outcome(run, frames=2_000_000).why_missing == "ended too soon"
    reached = outcome(run, goal=6)
    assert (reached.goal_frames, reached.goal_seconds) == (32 * 20_000, 640)
    assert "best training score" in texts(load(run, pick="best"))["tables.tex"]

    with pytest.raises(InputError, match=r"evaluator\.every_frames"):
        load(run, scores="evaluation")
    rows = [(500_100, 8), (500_100, 10), (1_000_000, 1), (1_000_000, 2)]
    write_games(run / "evaluations.csv", rows)
    assert outcome(run, scores="evaluation").score == 1.5
    assert outcome(run, scores="evaluation", pick="best").score == 9
    assert outcome(run, scores="evaluation", frames=500_000).score == 9


def test_a_run_without_training_games_points_to_its_evaluations(tmp_path):
    run = make_run(tmp_path / "run", [1])
    (run / "episodes.csv").rename(run / "evaluations.csv")
    assert "--scores=evaluation would" in texts(load(run))["tables.md"]
    assert outcome(run, scores="evaluation").score == 1


def test_a_real_runs_score_is_its_summarys():
    summary = json.loads((STORED / "summary.json").read_text())
    assert outcome(STORED).score == pytest.approx(summary["mean_score"])


def test_a_half_written_row_is_passed_over_and_a_damaged_one_named(tmp_path):
    games = make_run(tmp_path / "run", [1, 3]) / "episodes.csv"
    games.write_text(games.read_text() + "1000004,1000.0,0,99")
    assert outcome(tmp_path).score == 2
    games.write_text(games.read_text() + "x\n")
    with pytest.raises(InputError, match=r"episodes\.csv is damaged at line 4"):
        load(tmp_path)


def test_a_run_that_reached_its_stop_score_is_marked(tmp_path):
    make_run(tmp_path / "run", [18] * 20, played=400_000, stop_at_score=18)
    for rule in ({}, {"frames": 900_000}, {"frames": 900_000, "window_frames": 100_000}):
        assert "| pong | 18.0 (1) † |" in texts(load(tmp_path, **rule))["tables.md"]
    assert not outcome(tmp_path, frames=200_000).is_early
    assert outcome(tmp_path, frames=2_000_000).why_missing == "ended too soon"


def test_rollovers_and_empty_folders_are_pointed_out(tmp_path, capsys):
    summary = make_run(tmp_path / "run", [1]) / "summary.json"
    assert "rolled over" not in texts(load(tmp_path))["tables.md"]
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"score_rollovers": 4}))
    (tmp_path / "empty").mkdir()
    assert "rolled over in 1 of" in texts(load(tmp_path / "run", tmp_path / "empty"))["tables.md"]
    assert f"no run in {tmp_path / 'empty'}" in capsys.readouterr().err


def test_the_mean_curve_spans_only_what_every_scored_run_covers(tmp_path):
    make_run(tmp_path / "a", [0, 0, 0, 0])
    make_run(tmp_path / "b", [4, 8], seed=2)
    make_run(tmp_path / "unfinished", [99] * 9, seed=3, played=900_000)
    _, first, *_, last = texts(load(tmp_path))["curves.csv"].splitlines()
    assert (first, last) == ("ppo,pong,sticky,500000,2,0,4,2", "ppo,pong,sticky,1000000,3,0,6,2")


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"protocol": "classic", "env": "qbert"}, "different protocols"),
        ({"env__full_action_set": True}, "sticky full_action_set=true: "),
        ({"frames": 2_000_000, "agent__name": "pqn"}, "different budgets"),
        ({"stop_at_score": 18}, "different stop scores"),
        ({}, "both seed 1 of ppo on pong"),
    ],
)
def test_what_cannot_be_pooled_is_refused_but_can_be_drawn(tmp_path, other, message):
    make_run(tmp_path / "a", [1])
    make_run(tmp_path / "b", [2], **other)
    with pytest.raises(InputError, match=message):
        load(tmp_path)
    apart = load(tmp_path, pools=False)
    assert len({(entry.variant, entry.task) for entry in apart.entries}) == 2
    assert "scores.csv" not in texts(apart)


def test_a_run_is_not_pooled_at_a_budget_that_it_has_far_overshot(tmp_path):
    make_run(tmp_path / "a", [1], frames=2000)
    lowered = make_run(tmp_path / "b", [9], frames=2000, played=20_119, seed=2)
    shutil.copytree(STORED / "checkpoints", lowered / "checkpoints")
    with pytest.raises(InputError, match=r"(?s)different budgets.*2k: .*20\.119k: "):
        load(tmp_path)
    files = texts(load(lowered))
    assert "budget 20.119k frames" in files["tables.md"]
    assert column(files["runs.csv"], "budget_frames") == ["20119"]


def test_budgets_compare_at_a_cut_but_are_not_pooled(tmp_path):
    make_run(tmp_path / "a", [1, 1])
    make_run(tmp_path / "b", [2, 100], frames=2_000_000, seed=2)
    table = texts(load(tmp_path, frames=1_000_000))["tables.md"]
    assert "| ppo frames=1M | ppo frames=2M |" in table and "| 1.00 (1) | 2.00 (1) |" in table
    assert "The budgets differ" in table


@pytest.mark.parametrize(
    ("env", "key", "is_refused"),
    [
        ("pong", "agent.epochs", True),
        ("breakout", "agent.epochs", True),
        ("pong", "init_from", True),
        ("breakout", "init_from", False),
        ("CartPole-v1", "agent.epochs", False),
    ],
)
def test_a_sweeps_variant_must_have_one_recipe(tmp_path, env, key, is_refused):
    planned = [sweep_folder.plan("mine", "pong", 1), sweep_folder.plan("mine", env, 2)]
    for each in planned:
        setting = {key.replace(".", "__"): each.seed}
        make_run(tmp_path / each.path, [1], each.env, seed=each.seed, **setting)
    sweep_folder.write(tmp_path, planned)
    if is_refused:
        with pytest.raises(InputError, match=f"differ in {key}"):
            load(tmp_path)
    else:
        assert len(load(tmp_path).scored) == 2


def test_variants_are_named_by_what_tells_them_apart(tmp_path):
    runs = [
        ("ppo fast epochs=3", {"agent__epochs": 3}),
        ("ppo fast epochs=3", {"agent__epochs": 3, "seed": 2, "learner__threads": 7}),
        ("ppo fast epochs=8", {"agent__epochs": 8, "agent__envs": 16}),
        ("ppo published epochs=3", {"agent__epochs": 3, "preset": "published"}),
        ("Mine", {"agent__name": "/somewhere/mine.py:Mine"}),
        ("pqn actors.count=1", {"agent__name": "pqn", "actors__count": 1}),
        ("pqn actors.count=4", {"agent__name": "pqn", "actors__count": 4}),
        ("ppo", {"env": "CartPole-v1", "frames": 5000, "agent__epochs": 10}),
    ]
    for index, (_, settings) in enumerate(runs):
        make_run(tmp_path / str(index), [1], **({"agent__envs": 16} | settings))
    assert [entry.variant for entry in load(tmp_path).entries] == [name for name, _ in runs]


def test_a_setting_that_an_older_run_lacks_counts_as_what_the_run_did(tmp_path):
    make_run(tmp_path / "0", [1], seed=0)
    make_run(tmp_path / "1", [1], seed=1, agent__motion_forecast_weight=0.0)
    make_run(tmp_path / "2", [1], seed=2, agent__motion_forecast_weight=2.0)
    names = [entry.variant for entry in load(tmp_path).entries]
    assert names == [
        "ppo motion_forecast_weight=0",
        "ppo motion_forecast_weight=0",
        "ppo motion_forecast_weight=2",
    ]
    (table,) = tables.settings(load(tmp_path / "0", tmp_path / "2"))
    assert table.rows == [["agent.motion_forecast_weight", "0", "2"]]


def test_published_curves_go_with_their_protocol_and_budget(tmp_path):
    wanted = overlays.published("dqn [legacy; tf], a2c")
    sticky = load(make_run(tmp_path / "a", [1], frames=2_000_000), references=wanted)
    (found,) = sticky.references_for("pong")
    assert found.points == [(1e6, -20.35), (2e6, -19.13)]
    classic = load(make_run(tmp_path / "b", [1], "breakout", "classic"), references=wanted)
    assert [each.name for each in classic.references_for("breakout")] == ["A2C [5 workers]"]
    with pytest.raises(InputError, match="Did you mean 'Rainbow'"):
        overlays.published("rainbo w")


def test_a_users_curves_are_read_as_typed(tmp_path):
    path = tmp_path / "mine.csv"
    path.write_bytes(
        b"\xef\xbb\xbfAgent, Game, frames, score\r\nx,Pong,1M,3\r\nx,pong,5e5,-1.5\r\n"
    )
    assert overlays.read(path) == [("x", "pong", None, "mine.csv", [(5e5, -1.5), (1e6, 3)])]
    for text, message in [
        ("variant,env,score\nx,pong,1", "lacks 'frames'"),
        ("variant,env,frames,score\nx,pong,1", "line 2: score must be a number"),
        ("", "no rows"),
    ]:
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            overlays.read(path)


def test_names_stay_text_in_every_format(tmp_path):
    name = "=[x]_1|50% <b>\\input\n{{ y }}"
    unstarted = "<i>\n\\never"  # which the caveats name
    planned = [sweep_folder.plan(name, "pong", 1), sweep_folder.plan(unstarted, "pong", 1)]
    make_run(tmp_path / planned[0].path, [-1.5])
    sweep_folder.write(tmp_path, planned)
    files = texts(load(tmp_path))

    assert "<b>" not in files["report.html"] and "<i>\n" not in files["report.html"]
    assert f">{html.escape(name)}</td>" in files["report.html"]
    # As a heading and as a cell.
    assert files["tables.md"].count(r"| =\[x\]\_1\|50% \<b\>\\input {{ y }} |") == 2
    assert r"left out: \<i\> \\never." in files["tables.md"]
    latex = r" ={[}x{]}\_1\textbar{}50\% \textless{}b\textgreater{}\textbackslash{}input \{\{ y"
    assert files["tables.tex"].count(latex) == 2
    assert all(line[0] == "%" for line in files["tables.tex"].splitlines() if r"\never" in line)
    assert f""""'{name}",pong,final training score,-1.5,,""" in files["scores.csv"]


def test_files_that_are_no_reports_are_left_alone(tmp_path):
    (tmp_path / "scores.csv").write_text("mine")
    with pytest.raises(InputError, match="would be lost"):
        writing.write(load(STORED), tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("has_checksums", [True, False], ids=["today", "0.2.0"])
def test_a_second_report_touches_only_the_files_of_the_first(tmp_path, has_checksums):
    run, out = make_run(tmp_path / "run", [1], "CartPole-v1"), tmp_path / "report"
    writing.write(load(run), out)
    if not has_checksums:
        (out / ".report.json").unlink()
    mine = [out / name for name in ("aggregates.csv", "profiles.png")]
    for path in mine:
        path.write_text("variant,statistic,value,low,high\n")
    writing.write(load(run, pools=False), out)
    assert not (out / "scores.csv").exists()
    assert [path.read_text() for path in mine] == ["variant,statistic,value,low,high\n"] * 2

    edited = (out / "tables.tex").read_text() + "% mine"
    (out / "tables.tex").write_text(edited)
    with pytest.raises(InputError, match=r"holds tables\.tex"):
        writing.write(load(run), out)
    assert (out / "tables.tex").read_text() == edited


def test_scores_of_a_millionth_keep_their_digits(tmp_path):
    for seed, score in enumerate([-1e-6, -3e-6]):
        make_run(tmp_path / str(seed), [score], "CartPole-v1", seed=seed)
    files = texts(load(tmp_path, goal=1))
    minus = "\N{MINUS SIGN}"
    assert f"| {minus}2e{minus}06 ± 1.41e{minus}06 (2) |" in files["tables.md"]
    assert f"| {minus}3e{minus}06 |" in files["tables.md"]
    assert r"& $-$2$\times 10^{-6}$ $\pm$ 1.41$\times 10^{-6}$ (2)" in files["tables.tex"]


def test_the_command_writes_a_page_that_stands_alone(volley):
    name = r"_<script>$\nothing$"
    sweep, out = make_sweep(volley.folder / "study é", name), volley.folder / "report"
    result = volley("report", sweep, "--published=c51", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "tensorflow" not in result.stderr and "UserWarning" not in result.stderr
    assert "final training score" in result.stdout and "No score for 2 of 12" in result.stdout

    tags, words = [], []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = words.append
    parser.feed((out / "report.html").read_text())
    assert not {"script", "link", "a"} & {tag for tag, _ in tags}
    assert [each["src"][:14] for _, each in tags if "src" in each] == ["data:image/svg"] * 5
    assert name in words and "missing (0 of 2)" in words
    assert (out / "aggregates.pdf").read_bytes().startswith(b"%PDF")

    # A later report takes away what it does not make again, even when nothing has run yet.
    (out / "notes.txt").touch()
    (out / ".report.json").unlink()  # which 0.2.0 did not write
    writing.write(load(STORED.with_name("sweep-format-1")), out)
    stems = {path.stem for path in out.iterdir()}
    assert "notes" in stems and not stems & {"aggregates", "profiles", "improvement"}
    assert column((out / "runs.csv").read_text(), "state") == ["missing"] * 2
