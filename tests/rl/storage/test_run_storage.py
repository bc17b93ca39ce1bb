import json

import numpy as np

from tests.support.agents import configure, make_agent, play_unrolls
from volley.envs.episode_info import MAX_NAMES
from volley.envs.games import Game
from volley.rl.core import variables
from volley.rl.core.monitor import Monitor
from volley.rl.storage import checkpoints
from volley.rl.storage.checkpoints import CheckpointConfig
from volley.rl.storage.counters import Counters, Ending
from volley.rl.storage.run_storage import RunStorage
from volley.rl.tables.control import Evaluation, WeightsVersion


def test_closing_saves_only_what_is_new(tmp_path):
    agent = make_agent(configure("CartPole-v1", agent__optimizer="adam"))
    storage = RunStorage(tmp_path, agent, CheckpointConfig(), 0, 0.0, Monitor())
    storage.save()
    (path,) = tmp_path.glob("checkpoints/frames-*")
    path.unlink()
    storage.close()
    assert not path.exists()
    storage.count_update({})
    storage.close()
    assert path.exists()


def test_a_score_that_rolls_over_shows_in_the_summary_and_a_new_game_does_not(tmp_path):
    config = configure("asterix", agent__envs=4, agent__optimizer="adam")
    agent = make_agent(config)
    batch = play_unrolls(config, agent, length=2)
    batch.episode_return[:] = np.array([[999_500], [0], [50]])
    batch.steps.is_first[1, 1:] = True
    storage = RunStorage(tmp_path, agent, CheckpointConfig(), 0, 0.0, Monitor())
    storage.count_batch(batch)
    assert storage.close()["score_rollovers"] == 1


def test_the_best_goes_by_evaluations_from_the_first_one_on(tmp_path):
    agent = make_agent(configure("CartPole-v1", agent__optimizer="adam"))

    def resume():
        return RunStorage(tmp_path, agent, CheckpointConfig(), 0, 0.0, Monitor())

    def train(storage, frames, score):
        storage.counters.frames, storage.counters.recent_scores = frames, [score] * 20
        storage.save()

    def evaluate(storage, frames, score):
        weights = {name: array + frames for name, array in variables.read(agent.policy).items()}
        storage.record_evaluation(
            Evaluation(WeightsVersion(0, 1, frames), weights, [Game(score, 9, False)])
        )
        return weights

    def saved(name):
        return checkpoints.read(tmp_path / f"checkpoints/{name}.npz")

    train(resume(), 100, 50)
    assert saved("best").counters.frames == 100
    train(storage := resume(), 200, 40)
    evaluate(storage, 150, -3)
    played = evaluate(storage, 160, -2)
    train(storage := resume(), 300, 45)
    assert saved("best-training").counters.frames == 100
    assert (tmp_path / "evaluations.csv").read_text().splitlines()[-1].startswith("160,")
    for score in (-2.5, np.nan):
        evaluate(storage, 250, score)
    train(resume(), 400, 60)
    np.testing.assert_equal(saved("best").policy, played)
    assert (saved("best").counters.frames, saved("best").evaluation_score) == (160, -2)
    assert saved("best-training").counters.frames == 400


def test_metrics_keep_to_the_limit_of_info_names_also_after_a_resume(tmp_path, monkeypatch):
    config = configure("CartPole-v1", agent__optimizer="adam")
    agent = make_agent(config)
    batch = play_unrolls(config, agent, length=1)
    for start in range(2):
        storage = RunStorage(tmp_path, agent, CheckpointConfig(), start, 0.0, Monitor())
        for number in range(3):
            info = {f"{start} {number} {index}": 1.0 for index in range(60)}
            game = Game(1, 9, False)._replace(info=info)
            monkeypatch.setattr(Counters, "count", lambda *_, game=game: [Ending(0, 0, game)])
            storage.count_batch(batch)
            storage.record_evaluation(Evaluation(WeightsVersion(0, 1, 0), {}, [game]))
            storage.log()
        storage.close()
    lines = (tmp_path / "metrics.jsonl").read_text().splitlines()
    names = {name for line in lines for name in json.loads(line)}
    for prefix in ("info/", "evaluation_info/"):
        assert sum(name.startswith(prefix) for name in names) == MAX_NAMES
