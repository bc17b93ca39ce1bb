import json

import pytest

from tests.support.runs import sets
from volley.rl.tables import engines


@pytest.mark.slow
def test_the_limit_follows_from_the_stages(volley):
    result = json.loads(volley("bench", "--json", "--seconds=3", *sets(agent__epochs=2)).stdout)
    rates = result["stage_steps_per_second"]
    limit = result["cores"] * 4 / (1 / rates["emulate"] + 1 / rates["infer"] + 2 / rates["train"])
    assert result["limit_frames_per_second"] == pytest.approx(limit)
    assert result["share_of_limit"] == pytest.approx(result["frames_per_second"] / limit)
    assert result["bottleneck"] in rates and "learner/training" in result["time_shares"]
    busy_cores = result["core_seconds_per_frame"] * result["frames_per_second"]
    assert result["busy_cores"] == pytest.approx(busy_cores) and busy_cores > 0
    assert list(volley.folder.iterdir()) == []


def test_work_with_no_known_limit_is_refused(volley):
    assert "only for env.grey=True" in volley("bench", *sets(env__grey=False), status=2).stderr
    assert "read a dataset" in volley("bench", "--agent=bc", status=2).stderr
    assert "only an Atari game" in volley("bench", "--overhead", "--agent=dqn", status=2).stderr


@pytest.mark.slow
def test_the_table_engines_are_measured_side_by_side(volley):
    run = volley("bench", "--tables", "--steps=5k", "--env=CartPole-v1", "--json")
    result = json.loads(run.stdout)
    assert list(result) == engines.installed() and run.stderr == ""
    for figures in result.values():
        assert [size["steps"] for size in figures["sizes"]] == [500, 5000]
        assert 0 < figures["longest_pause_seconds"] <= figures["save_seconds"]
        assert list(figures["transport_core_seconds_per_frame"]) == ["ppo", "apex"]
    assert "only env.*" in volley("bench", "--tables", "--agent=dqn", status=2).stderr
