import csv

import pytest

from tests.support.searches import TEXT, create, drive, peak
from volley.common.errors import InputError
from volley.launch.report import results, study, writing
from volley.launch.rundir import search_folder
from volley.launch.rundir.scoring import Rule


def load(folder, pools=True):
    return study.load([str(folder)], Rule(), [], pools, follows_search=True)


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_the_best_settings_their_importance_and_the_confirmation(tmp_path):
    create(tmp_path, TEXT + "  window_frames: 500\n")
    drive(tmp_path, lambda config: None if config.agent.learning_rate > 0.02 else peak(config))
    best, out = search_folder.read(tmp_path).best, tmp_path / "report"
    writing.write(load(tmp_path), out)

    settings = {row["setting"]: row for row in rows(out / "best_settings.csv")}
    rate = settings["agent.learning_rate"]
    assert (float(rate["baseline"]), float(rate["best"])) == (1e-6, best.values[rate["setting"]])
    assert float(rate["importance"]) > 0.5
    assert settings["agent.optimizer"]["baseline"] == "soap"
    baseline, tuned = rows(out / "confirmation.csv")
    assert (baseline["variant"], baseline["mean"], baseline["runs"]) == ("baseline", "14", "3")
    assert (tuned["variant"], tuned["probability"]) == (best.name, "1")
    # The trials' own seeds would flatter the best one.
    assert {row["seed"] for row in rows(out / "runs.csv")} == {"3", "4", "5"}
    assert {row["state"] for row in rows(out / "trials.csv")} == {"complete", "pruned", "failed"}
    page = (out / "report.html").read_text()
    for words in ("Best settings", "Confirmation on fresh", "it diverged", "last 500 frames"):
        assert words in page
    assert (out / "trials.png").exists()
    assert len(load(tmp_path, pools=False).entries) > 20


@pytest.mark.parametrize(
    ("runs", "caveat"), [(0, "no best settings yet"), (5, "The search has not ended")]
)
def test_a_search_that_goes_on_is_reported_as_such(tmp_path, runs, caveat):
    drive(create(tmp_path), most_runs=runs)
    page = writing.text_files(results.compute(load(tmp_path)), svgs={})["report.html"]
    assert caveat in page and "Confirmation" not in page


def test_two_searches_are_not_pooled_and_a_damaged_trial_is_named(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        drive(create(tmp_path / name), most_runs=2)
    with pytest.raises(InputError, match="are both searches"):
        load(tmp_path)
    (tmp_path / "a/trial-001/trial.json").write_text("{")
    with pytest.raises(InputError, match=r"trial-001/trial\.json is damaged"):
        load(tmp_path / "a")
