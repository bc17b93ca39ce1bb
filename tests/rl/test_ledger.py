import numpy as np

from tests.agents_for_tests import configure, make_agent, play_unrolls
from volley.envs.games import Game
from volley.rl import checkpoints, variables
from volley.rl.checkpoints import CheckpointConfig
from volley.rl.ledger import Ledger
from volley.rl.replay.control import Evaluation, Stamp
from volley.rl.watch import Watcher


def test_closing_saves_only_what_is_new(tmp_path):
    agent = make_agent(configure("CartPole-v1", agent__optimizer="adam"))
    ledger = Ledger(tmp_path, agent, CheckpointConfig(), 0, 0.0, Watcher())
    ledger.save()
    (path,) = tmp_path.glob("checkpoints/frames-*")
    path.unlink()
    ledger.close()
    assert not path.exists()
    ledger.count_update({})
    ledger.close()
    assert path.exists()


def test_a_score_that_rolls_over_shows_in_the_summary_and_a_new_game_does_not(tmp_path):
    config = configure("asterix", agent__envs=4, agent__optimizer="adam")
    agent = make_agent(config)
    batch = play_unrolls(config, agent, length=2)
    batch.episode_return[:] = np.array([[999_500], [0], [50]])
    batch.steps.is_first[1, 1:] = True
    ledger = Ledger(tmp_path, agent, CheckpointConfig(), 0, 0.0, Watcher())
    ledger.count_batch(batch)
    assert ledger.close()["score_rollovers"] == 1


def test_the_best_goes_by_evaluations_from_the_first_one_on(tmp_path):
    agent = make_agent(configure("CartPole-v1", agent__optimizer="adam"))

    def resume():
        return Ledger(tmp_path, agent, CheckpointConfig(), 0, 0.0, Watcher())

    def train(ledger, frames, score):
        ledger.tally.frames, ledger.tally.recent_scores = frames, [score] * 20
        ledger.save()

    def evaluate(ledger, frames, score):
        weights = {name: array + frames for name, array in variables.read(agent.policy).items()}
        ledger.enter_evaluation(Evaluation(Stamp(0, 1, frames), weights, [Game(score, 9, False)]))
        return weights

    def saved(name):
        return checkpoints.read(tmp_path / f"checkpoints/{name}.npz")

    train(resume(), 100, 50)
    assert saved("best").tally.frames == 100
    train(ledger := resume(), 200, 40)
    evaluate(ledger, 150, -3)
    played = evaluate(ledger, 160, -2)
    train(ledger := resume(), 300, 45)
    assert saved("best-training").tally.frames == 100
    assert (tmp_path / "evaluations.csv").read_text().splitlines()[-1].startswith("160,")
    for score in (-2.5, np.nan):
        evaluate(ledger, 250, score)
    train(resume(), 400, 60)
    np.testing.assert_equal(saved("best").policy, played)
    assert (saved("best").tally.frames, saved("best").evaluation_score) == (160, -2)
    assert saved("best-training").tally.frames == 400
