import dataclasses
import json
import os
import re
import shlex
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import slurm
from tests.support.made_up_runs import write_games
from tests.support.runs import TASKS, Run, is_gone, wait_for
from tests.support.searches import TEXT, create, drive, peak, play, read, schedule_of
from tests.support.strategies import respellings
from tests.support.trackers import LOCAL
from volley.common.errors import InputError
from volley.launch.cli.commands import sweep
from volley.launch.config.cluster import Cluster
from volley.launch.launchers.command import Command
from volley.launch.rundir import run_state, search_folder, stored_runs, sweep_folder
from volley.launch.rundir.run_directory import RunDirectory
from volley.launch.rundir.search_folder import Progress, Trial
from volley.launch.sweep import on_slurm, pool, search_checks
from volley.launch.sweep.search_schedule import SearchSchedule
from volley.launch.sweep.sweep_file import Options

TINY = TEXT.replace("trials: 16", "trials: 2\n  startup_trials: 1").replace("seeds: 3", "seeds: 1")


def test_a_range_has_its_settings_type_however_it_is_spelled(tmp_path):
    search = read(tmp_path)
    assert search.ranges == {
        "agent.learning_rate": (1e-6, 0.1, True),
        "agent.epochs": (1, 8, False),
    }
    for content in respellings(TEXT):
        assert read(tmp_path, content).ranges == search.ranges
    ranges = "{agent.clip: {low: 1, high: 2}, agent.epochs: {low: 1.0, high: 1e1}}"
    search = read(tmp_path, f"envs: pong\nsearch: {{ranges: {ranges}}}")
    assert [type(each.high) for each in search.ranges.values()] == [float, int]
    assert read(tmp_path, (Path(__file__).parents[3] / "examples/search.yaml").read_text()).keys


def test_keywords_wrappers_and_schedules_reach_a_trial_with_their_types(tmp_path):
    text = """\
envs: Pendulum-v1
settings: {env.kwargs: {name: "007"}, agent.clip: {0: 0.3, 50%: 0.1}}
search:
  ranges:
    env.kwargs: {g: {low: 5.0, high: 9}, n: {low: 1, high: 3}, id: ["01"]}
    env.wrappers: [[gymnasium.wrappers:ClipAction]]
    agent.clip: {low: 0.5, high: 0.6}
    agent.entropy_weight: [{0: 0.1, 50%: 0}]
"""
    config = schedule_of(create(tmp_path, text)).next_run().setup.config
    kwargs = config.env.kwargs
    assert (kwargs["name"], kwargs["id"], type(kwargs["n"])) == ("007", "01", int)
    assert 5 < kwargs["g"] < 9 and kwargs["g"] % 1 and 0.5 <= config.agent.clip <= 0.6
    assert config.env.wrappers == ("gymnasium.wrappers:ClipAction",)
    assert list(config.schedules) == ["entropy_weight"]


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("{}", "search.ranges must give"),
        ("{trails: 3, ranges: {agent.clip: [1]}}", "Did you mean 'trials'"),
        ("{range: {agent.clip: [1]}}", "Did you mean 'ranges'"),
        ("{trials: 0, ranges: {agent.clip: [1]}}", "search.trials must be from 1"),
        ("{ranges: {agent.clip: 1}}", "agent.clip needs a range such as"),
        ("{ranges: {agent.clip: {min: 1, max: 2}}}", "needs a range such as {low"),
        ("{ranges: {agent.clip: {low: 1}}}", "needs both low and high"),
        ("{ranges: {agent.clip: {low: 1, hihg: 2}}}", "Did you mean 'high'"),
        ("{ranges: {agent.clip: {low: 2, high: 1}}}", "low below high"),
        ("{ranges: {agent.clip: {low: 0, high: 1, log: true}}}", "low must be above 0"),
        ("{ranges: {agent.clp: {low: 0.1, high: 1}}}", "Did you mean 'agent.clip'"),
        ("{ranges: {agent.discount: {low: 0.9, high: 2}}}", "discount=2: .*must be from"),
        ("{ranges: {agent.epochs: {low: 1.5, high: 2}}}", "whole number"),
        ("{ranges: {agent.layer_norm: {low: 0, high: 1}}}", "no number"),
        ("{ranges: {agent.optimizer: [adam, sgd]}}", "optimizer=sgd: unknown"),
        ("{ranges: {frames: [1M, 2M]}}", "frames cannot be searched"),
        ("{ranges: {agent.clip: [1], agent: [{clip: 2}]}}", "gives agent.clip twice"),
        ("{scores: evaluation, ranges: {agent.clip: [1]}}", "needs evaluator.every_frames"),
        ("{ranges: {agent.clip: [1]}}\nvariants: {a: {}}", "a search has no variants"),
        ("{ranges: {agent.clip: [1]}}\nsettings: {agent.epochs: [1, 2]}", "takes no grid"),
    ],
)
def test_a_slip_is_named(tmp_path, section, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, f"envs: CartPole-v1\nsearch: {section}")


@pytest.mark.parametrize(
    ("envs", "ranges", "term"),
    [
        ("CartPole-v1", "env.max_episode_frames: [100, 200]", "max_episode_frames"),
        ("pong", "env.protocol: [classic]", "protocol"),
        ("[CartPole-v1, pong]", "env.kwargs.mode: [0, 1]", "mode"),
    ],
)
def test_a_search_cannot_vary_what_a_score_means(tmp_path, envs, ranges, term):
    with pytest.raises(InputError, match=f"changes {term}, so its scores"):
        read(tmp_path, f"envs: {envs}\nsearch: {{ranges: {{{ranges}}}}}")


def test_a_trial_is_not_judged_while_its_evaluation_is_being_played(tmp_path, monkeypatch):
    monkeypatch.setattr("volley.launch.sweep.search_schedule._WATCH_SECONDS", 0)
    text = TINY.replace("1000", "1000, evaluator.every_frames: 250").replace("seeds: 2", "seeds: 1")
    schedule = schedule_of(create(tmp_path, text + "  scores: evaluation\n"))

    def evaluate(run, share, scores):
        play(run, 0, share)
        write_games(run.path / "evaluations.csv", [(250 * n, x) for n, x in enumerate(scores, 1)])

    evaluate(first := schedule.next_run(), 1, [10, 20, 30, 40])
    schedule.record(first, None)
    second, wanted = schedule.next_run(), []
    for share, scores in [(0.5, [11]), (0.5, [11, 21]), (0.8, [11, 21]), (0.8, [11, 21, 22])]:
        evaluate(second, share, scores)
        wanted.append(schedule.is_wanted(second))
    assert wanted == [True, True, True, False]


def test_a_resume_may_add_trials_but_not_change_what_they_mean(tmp_path):
    stored = Progress(search_folder.read(create(tmp_path)).search, {9: Trial(9, {})})
    for edit in [("16", "40"), ("1e-6", "0.000001"), ("frames: 1000", "frames: 1k, actors: 1")]:
        search_checks.check_resume(stored, read(tmp_path, TEXT.replace(*edit)))
    for *edit, message in [
        ("16", "8", "has begun trial 9"),
        ("1000", "2000", "frames: the search has 1000, you gave 2000"),
        ("1000", "1000, agent.clip: 1", "agent.clip: "),
        ("high: 8", "high: 9", "the range of agent.epochs"),
        ("seeds: 2", "seeds: 3", r"seeds: the search has \[1, 2\]"),
    ]:
        with pytest.raises(InputError, match=message):
            search_checks.check_resume(stored, read(tmp_path, TEXT.replace(*edit)))


def test_a_search_finds_the_peak_prunes_and_confirms_and_a_kill_changes_nothing(tmp_path):
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    for folder in (whole, killed):
        folder.mkdir()
        create(folder)
    shares, progress = drive(whole), search_folder.read(whole)
    assert 3e-4 < progress.best.values["agent.learning_rate"] < 3e-3
    pruned = progress.numbers_in("pruned")
    assert pruned and min(pruned) > 5 and progress.best.number > 5
    median = statistics.median(map(progress.score, progress.complete))
    for number in pruned:
        assert progress.score(progress.trials[number]) < median
        own = {path: share for path, share in shares.items() if f"-{number:03d}/" in path}
        assert own == {f"trial-{number:03d}/CartPole-v1/seed-1": 0.5}
    variants = "baseline", progress.best.name
    assert list(shares)[-6:] == [f"{v}/CartPole-v1/seed-{n}" for n in (3, 4, 5) for v in variants]
    states = [run_state.state_of(run).name for run in stored_runs.find([str(whole)])]
    assert states == ["finished" if share == 1 else "pruned" for share in shares.values()]
    assert drive(whole) == {}

    before = drive(killed, most_runs=13)
    play(schedule_of(killed).next_run(), 0, 0.3)
    assert [*before, *drive(killed)] == list(shares)
    assert search_folder.read(killed) == progress


def test_a_failed_trial_stops_no_other_and_is_tried_again(tmp_path):
    text = TEXT.replace("16", "6").replace("[adam, soap]", "[adam]\n    actors: [1, 900]")
    with pytest.raises(InputError, match="900 actors cannot share"):
        read(tmp_path, text)
    create(tmp_path, text + "    agent.envs: [16, 1024]\n")
    drive(tmp_path, lambda config: None)
    trials = search_folder.read(tmp_path).trials.values()
    assert {trial.state for trial in trials} == {"failed"} and len(trials) == 6
    unfit = [t.number for t in trials if "900 actors cannot share 16" in t.cause]
    assert unfit and any("it diverged" in trial.cause for trial in trials)
    drive(tmp_path)
    progress = search_folder.read(tmp_path)
    assert progress.numbers_in("failed") == unfit and progress.confirmation


def test_an_environment_with_larger_scores_weighs_no_more(tmp_path):
    search = read(tmp_path, TINY.replace("CartPole-v1", "CartPole-v1, Acrobot-v1"))
    finals = {1: (1000, 0), 2: (900, 1), 3: (0, 0)}
    trials = {
        n: Trial(n, {}, "complete", None, {"CartPole-v1": {"1": [a]}, "Acrobot-v1": {"1": [b]}})
        for n, (a, b) in finals.items()
    }
    progress = Progress(search, trials)
    assert (progress.best.number, progress.score(progress.best)) == (2, pytest.approx(0.95))


def test_the_pool_stops_a_pruned_trials_runs_and_confirms_only_after_the_last(tmp_path, capsys):
    drive(create(tmp_path, TINY), most_runs=2)

    def start(run, _slot):
        is_hopeless = run.planned.variant == "trial-002"
        if not is_hopeless or run.planned.seed == 1:
            play(run, -1000, 0.5 if is_hopeless else 1)
        return Command(["sleep", "600" if is_hopeless else "0"])

    pool.train(schedule_of(tmp_path), 3, start, drops_replay=False)
    events = re.findall(r"^(Started|Stopped|Trial 2 is) +([\w-]+)", capsys.readouterr().out, re.M)
    assert events[:3] == [*[("Started", "trial-002")] * 2, ("Trial 2 is", "pruned")]
    assert sorted(events[3:]) == [
        *[("Started", "baseline"), ("Started", "trial-001")],
        *[("Stopped", "trial-002")] * 2,
    ]


def test_slurms_elements_share_the_trials_and_then_the_confirmation(tmp_path):
    folder = tmp_path / "it's $HOME"
    folder.mkdir()
    search = search_folder.read(create(folder, TINY)).search
    run = type("Run", (), {"memory_bytes": 2**30})
    cluster = Cluster(command="printf '%s\\n'")
    tasks = []
    for script in on_slurm.search_scripts(search, [1, 2], [run], Options(), cluster, folder):
        assert "--array=0-1%" in script
        for index in "01":
            env = os.environ | {"SLURM_ARRAY_TASK_ID": index}
            printed = subprocess.check_output(["bash", "-c", script], env=env, text=True)
            parsed = sweep.COMMAND.parse(printed.splitlines()[1:])
            assert parsed["operand"] == str(folder)
            tasks.append(parsed["task"])
    schedules = [SearchSchedule.of_task(folder, task) for task in tasks]
    trained = []
    for pair in (schedules[:2], schedules[2:]):
        while runs := [(each, run) for each in pair if (run := each.next_run())]:
            for schedule, run in runs:
                play(run, peak(run.setup.config))
                schedule.record(run, None)
                trained.append(run.planned)
    progress = search_folder.read(folder)
    assert trained == [*search.runs(["trial-001", "trial-002"], [1, 2]), *progress.confirmation]


def test_an_element_of_the_confirmation_never_reads_the_folder_that_another_is_writing(tmp_path):
    drive(create(tmp_path, TINY), most_runs=4)
    own, other = search_folder.read(tmp_path).confirmation
    (tmp_path / other.path / "plugins").mkdir(parents=True)
    assert SearchSchedule.of_task(tmp_path, 3).next_run().planned == own


def test_a_run_that_was_killed_while_its_folder_was_written_starts_again(tmp_path, monkeypatch):
    (tmp_path / "rate.py").write_text("def falling(progress): return 0.3 - progress / 10")
    search = read(tmp_path, TINY + f"    agent.clip: ['{tmp_path}/rate.py:falling']")
    modules = {"rate": str(tmp_path / "rate.py")}
    search_folder.write(tmp_path, dataclasses.replace(search, user_modules=modules))
    sweep_folder.write(tmp_path, [])
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(RunDirectory, "write_config", lambda *_: sys.exit())
        schedule_of(tmp_path).next_run()
    run = schedule_of(tmp_path).next_run()
    assert run.planned.variant == "trial-001" and (run.path / "plugins/rate/rate.py").exists()


@pytest.mark.slow
def test_the_command_resumes_after_a_kill(volley):
    out = volley.folder / "out é"
    (volley.folder / "s.yaml").write_text(
        f"envs: ['{TASKS}:Recall']\nparallel: 1\nsettings: {{frames: 2k}}\nsearch:\n  trials: 1\n"
        "  confirmation_seeds: 1\n  ranges: {agent.clip: [0.4]}"
    )
    command = "sweep", "s.yaml", f"--out={out}"
    search, run = volley.start(*command), Run(out / "trial-001/Recall/seed-1")
    wait_for((run.path / "roles.json").exists)
    pids = run.pids.values()
    search.kill()
    wait_for(lambda: all(map(is_gone, pids)) and not (run.path / "roles.json").exists())
    printed = volley(*command).stdout
    assert "The best is trial 1: agent.clip=0.4" in printed
    run.assert_whole_records()
    config = Path(shlex.split(printed.splitlines()[-1])[-1].removeprefix("--config="))
    assert config == out / "trial-001/Recall/seed-2/config.json"
    assert json.loads(config.read_text())["agent"]["clip"] == 0.4
    assert json.loads(volley("status", out, "--json").stdout)["counts"] == {"finished": 3}


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("launcher", ["ray", "slurm"])
def test_a_cluster_tracks_the_trials_and_confirms_the_best(site, launcher):
    out, schedule = site.home / "out é", site.home / "schedule.py"
    schedule.write_text("def falling(progress): return 0.3 - progress / 10")
    (site.home / "s.yaml").write_text(
        f"envs: ['{TASKS}:Recall']\nsettings: {{frames: 2k, tracker: mlflow}}\nsearch:\n"
        f"  trials: 1\n  confirmation_seeds: 1\n  ranges: {{agent.clip: ['{schedule}:falling']}}"
    )
    if launcher == "slurm":
        slurm.start(site)
    command = "sweep", site.home / "s.yaml", f"--out={out}", f"--launcher={launcher}"
    search = site.start(site.head, *command, env=LOCAL)
    wait_for(lambda: (out / "plugins/index.json").exists() or search.poll() is not None, 300)
    schedule.write_text("broken")
    site.volley.finish(search)
    if launcher == "slurm":
        wait_for(lambda: slurm.is_queue_empty(site), seconds=400)
    assert search_folder.read(out).best.number == 1
    runs = stored_runs.find([str(out)])
    assert [run_state.state_of(run).name for run in runs] == ["finished"] * 3
    assert 0.2 < Run(out / "trial-001/Recall/seed-2").metrics[-1]["schedules/clip"] < 0.3
    variants = [path.read_text() for path in site.folder.glob("mlruns/*/*/tags/variant")]
    assert sorted(variants) == ["baseline", "trial-001", "trial-001"]
    site.await_no_process()
