"""A plug-in's own child processes, and what messages say about a frozen plug-in."""

import json

import pytest

from tests.support.runs import Run

GAME = """
import concurrent.futures, functools, multiprocessing, gymnasium
import rules

class Payment:
    def __init__(self):
        self.amount = 1 + rules.BONUS

class Worker(multiprocessing.get_context("spawn").Process):
    def run(self):
        assert in_grandchild().amount == Payment().amount

def in_grandchild():
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        return pool.submit(Payment).result()

@functools.cache
def pay():
    (worker := Worker()).start()
    worker.join()
    assert worker.exitcode == 0
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        payment = pool.apply(Payment)
    assert isinstance(payment, Payment)
    return payment.amount

class Game(gymnasium.Env):
    action_space = observation_space = gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.reward = pay()

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.reward, True, False, {}
"""


@pytest.mark.slow
def test_spawned_children_import_the_runs_copies(volley):
    game, rules = volley.folder / "game.py", volley.folder / "rules.py"
    game.write_text(GAME)
    rules.write_text("BONUS = 2")
    output = volley.train("--env=game.py:Game", "--frames=1", "--actors=1").stdout
    assert output.count("Starting a new run") == 1
    game.write_text("half written")
    rules.write_text("BONUS = -1")
    volley.train("--frames=1500", "--launcher=inline")
    assert {row["score"] for row in volley.run.rows()} == {3}
    assert volley.evaluate("--episodes=1")["scores"] == [3]
    recorded = volley("record", volley.run.path, "--episodes=1", "--out=a.parquet")
    assert "mean score 3.00" in recorded.stdout


@pytest.mark.slow
def test_an_error_says_that_a_sweep_read_its_copy(volley):
    mine, out = volley.folder / "mine.py", volley.folder / "out"
    mine.write_text("from volley.extend import Ppo as Old")

    def sweep(variants, status):
        document = {"envs": ["CartPole-v1"], "settings": {"frames": 1}, "variants": variants}
        (volley.folder / "sweep.json").write_text(json.dumps(document))
        return volley("sweep", "sweep.json", f"--out={out}", status=status).stderr

    sweep({"a": {"agent": "mine.py:Old"}}, status=0)
    assert Run(out / "a/CartPole-v1/seed-1").summary["frames"]
    mine.write_text("from volley.extend import Ppo as Old, Impala as New")
    (copy,) = out.glob("plugins/*/mine.py")
    message = sweep({"b": {"agent": "mine.py:New"}}, status=2)
    assert f"unknown callable in {copy}: 'New'" in message
    assert f"{mine} has changed since the launch, so its copy is read: {copy}" in message
