import itertools

import numpy as np
import pytest
import tree

from tests.support.agents import configure, make_agent
from tests.support.recordings import record_random
from volley.rl.core.monitor import Monitor
from volley.rl.data.playback import Playback, PlaybackWorker, share_of
from volley.rl.data.recording import Recording


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return Recording(record_random(tmp_path_factory.mktemp("games") / "a.parquet", episodes=7))


def numbers(episodes):
    return [episode.number for episode in episodes]


@pytest.mark.parametrize("readers", [1, 3, 9])
def test_readers_together_show_each_episode_once_an_epoch(recording, readers):
    shares = [numbers(share_of(recording, 2, 0, i, readers)) for i in range(readers)]
    assert sorted(itertools.chain(*shares)) == sorted([*range(7)] * 2)
    assert all(shares)


def test_reading_resumes_in_the_episode_that_the_steps_point_to(recording):
    lengths = [len(episode.steps.reward) - 1 for episode in recording.episodes()]
    done = sum(lengths) + sum(lengths[:4])
    assert numbers(share_of(recording, 2, done, 0, 1)) == [4, 5, 6]
    assert numbers(share_of(recording, 2, done - 1, 0, 1)) == [3, 4, 5, 6]
    assert numbers(itertools.islice(share_of(recording, None, done, 0, 1), 5)) == [4, 5, 6, 0, 1]


@pytest.mark.parametrize(("name", "slots"), [("bc", 3), ("r2d2", 9)])
def test_the_decisions_are_the_recorded_rows_and_then_filler(recording, name, slots):
    agent = make_agent(configure("Nested", agent=name))
    playback = Playback(recording.episodes(), recording.spec, slots, Monitor())
    follower = PlaybackWorker(agent, playback, range(slots), 1, Monitor())
    decisions = [follower.step() for _ in range(recording.count().rows)]
    assert decisions[-1].step.is_filler.all()
    assert bool(tree.flatten(decisions[0].step.extras)) == (name == "r2d2")

    def key(step, row):
        leaves = tree.flatten(step._replace(extras=()))
        return [(leaf.dtype.str, leaf[row].tobytes()) for leaf in map(np.asarray, leaves)]

    shown = []
    for slot, decision in itertools.product(range(slots), decisions):
        if not decision.step.is_filler[slot]:
            shown += [[]] if decision.step.is_first[slot] else []
            shown[-1].append(key(decision.step, slot))
    recorded = [
        [key(steps, row) for row in range(len(steps.reward))]
        for _, steps, _ in recording.episodes()
    ]
    assert sorted(shown) == sorted(recorded)
