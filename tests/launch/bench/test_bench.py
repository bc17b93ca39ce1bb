import json

import pytest

from tests.support.runs import sets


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
