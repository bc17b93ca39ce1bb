from pathlib import Path

import av
import numpy as np
import pytest

from tests.support import unruly
from tests.support.runs import task
from volley.launch.policy import video


@pytest.mark.parametrize(("name", "size"), [("a game.mp4", (320, 420)), ("é.GIF", (160, 210))])
def test_random_play_with_a_video(volley, name, size):
    arguments = ["--env=Breakout", "--episodes=3", "--set=env.max_episode_frames=200"]
    (volley.folder / name).write_text("old")
    result = volley.evaluate(*arguments, f"--video={name}", "--overwrite", source="random")
    assert (result["env"], result["protocol"], len(result["scores"])) == ("breakout", "sticky", 3)
    assert result["ci95"][0] <= result["mean"] == np.mean(result["scores"]) <= result["ci95"][1]
    assert result["human_normalized"] == pytest.approx((result["mean"] - 1.7) / (30.5 - 1.7))
    with av.open(str(volley.folder / name)) as container:
        frames = list(container.decode(video=0))
    assert len(frames) == 51 and (frames[0].width, frames[0].height) == size
    assert frames[-1].time == pytest.approx(200 / 60, abs=0.05)


def test_a_gif_keeps_exact_colours(tmp_path):
    screens = np.random.default_rng(0).integers(256, size=(2, 9, 11, 3), dtype=np.uint8)
    with video.recording(tmp_path / "a.gif", 15) as add:
        for screen in screens:
            add(screen)
    with av.open(str(tmp_path / "a.gif")) as container:
        back = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    np.testing.assert_array_equal(back, screens)


def test_a_video_replaces_no_file_unasked(volley):
    (volley.folder / "a.gif").write_text("mine")
    assert "--overwrite" in volley("eval", "random", "--video=a.gif", status=2).stderr
    assert (volley.folder / "a.gif").read_text() == "mine"


def test_a_report_for_people(volley):
    result = volley("eval", "random", f"--env={unruly.__file__}:Unruly", "--episodes=5")
    assert "mean score        1e-05" in result.stdout
    assert result.stderr == "" and "95% interval" in result.stdout and "human" not in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "not a run directory"),
        (["random", "--video=a.avi"], ".mp4 or .gif"),
        (["random", task("broken")], "no licence"),
    ],
)
def test_refusals(volley, arguments, message):
    assert message in volley("eval", *arguments, status=2).stderr


@pytest.mark.slow
def test_a_result_that_cannot_be_written_is_a_failure(volley):
    with Path("/dev/full").open("w") as full:
        volley("eval", "random", "--env=CartPole-v1", "--json", stdout=full, status=1)
