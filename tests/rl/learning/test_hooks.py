from pathlib import Path

import pytest

from tests.support import hooks as test_hooks
from tests.support.agents import configure, make_agent
from volley import api
from volley.common import plugins
from volley.common.errors import InputError
from volley.launch.config import config_files
from volley.launch.config.configure import configure as configure_run
from volley.launch.config.resolve import resolve
from volley.launch.launchers import dispatch
from volley.launch.rundir import sweep_folder
from volley.launch.sweep import checks
from volley.rl.core.monitor import Monitor
from volley.rl.learning.hooks import EvaluationResult, Hooks, hook_class
from volley.rl.storage import checkpoints
from volley.rl.storage.checkpoints import CheckpointConfig
from volley.rl.storage.run_storage import RunStorage

FILE = test_hooks.__file__
EARLY_STOPPING = f"{Path(__file__).parents[3]}/examples/early_stopping.py:EarlyStopping"


@pytest.fixture(scope="module")
def agent():
    return make_agent(configure("CartPole-v1", agent__optimizer="adam"))


def start(folder, agent, *references):
    storage = RunStorage(folder, agent, CheckpointConfig(), 0, 0.0, Monitor())
    return storage, Hooks(references, storage, agent)


def test_a_list_may_be_typed_in_any_way(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("run.yaml").write_bytes(b"hooks:\r\n  - a.py:A  # first\r\n  - b:B\r\n")
    typed = ["a.py:A,b:B", "[a.py:A, b:B]", api._text(["a.py:A", "b:B"])]
    for layer in [config_files.read(Path("run.yaml")), *({"hooks": text} for text in typed)]:
        assert resolve(layer).hooks == (f"{tmp_path}/a.py:A", "b:B")
    assert resolve({"hooks": "b:B"}, {"hooks": "none"}).hooks == ()
    with pytest.raises(InputError, match="b:B twice"):
        resolve({"hooks": "b:B,b:B"})


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (FILE, "file.py:Class"),
        (f"{FILE}:function", "not a subclass of volley.extend.Hook"),
        (f"{FILE}:Misspelt", "Did you mean 'on_episode_end'"),
        (f"{FILE}:WithoutRun", r"on_update must take \(self, run, metrics\)"),
        (f"{FILE}:WithArgument", r"__init__ must take \(self\)"),
    ],
)
def test_a_hook_that_could_not_work_is_refused(reference, message):
    with pytest.raises(InputError, match=message):
        hook_class(reference)


@pytest.mark.parametrize(
    ("name", "message"),
    [("Exiting", "SystemExit: 3"), ("Hoarding", "it holds a Run"), ("LoggingText", "'fine'")],
)
def test_a_failure_harms_neither_the_save_nor_another_hook(tmp_path, agent, name, message):
    storage, hooks = start(tmp_path, agent, f"{FILE}:{name}", f"{FILE}:Counting")
    hooks.call("on_update", {"loss": 1.0})
    summary = storage.close()
    assert name in hooks.failure and message in hooks.failure
    assert summary["hooks/twice_the_loss"] == 2 and "hooks/nothing" not in summary
    states = checkpoints.read_newest(tmp_path, pytest.fail).hook_states
    assert states[f"{FILE}:Counting"] == {"updates": 1}


def test_a_cluster_and_a_sweep_get_the_hooks_file(tmp_path):
    def setup(name):
        (tmp_path / name).write_text("from volley.extend import Hook")
        layer = {
            "env": "CartPole-v1",
            "agent.optimizer": "adam",
            "hooks": f"{tmp_path / name}:Hook",
        }
        return configure_run([layer], str(tmp_path / "run"), None)

    assert str(tmp_path / "a.py") in dispatch._check(setup("a.py")).values()
    checks._try({sweep_folder.plan("b", "CartPole-v1", 1): setup("b.py")}, runs_here=False)
    assert str(tmp_path / "b.py") in plugins.user_modules().values()


def test_the_example_keeps_its_patience_over_a_resume(tmp_path, agent):
    for scores, reason in [([1, 5, 4], None), ([5], None), ([2], "no evaluation has beaten 5")]:
        storage, hooks = start(tmp_path, agent, EARLY_STOPPING)
        for score in scores:
            hooks.call("on_evaluation", EvaluationResult(0, score, []))
        storage.save()
        assert hooks.stop_reason == (reason and f"EarlyStopping: {reason}")
