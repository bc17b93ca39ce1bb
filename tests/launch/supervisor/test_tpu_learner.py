"""Which of a run's real processes would load the TPU's library. The CPU stands in for the TPU."""

import json
import signal
import subprocess
import sys

import pytest

from tests.support.isolation import isolated
from tests.support.runs import sets, wait_for
from volley.common.errors import InputError
from volley.launch.train.training import train

# Google's build loads the library as TensorFlow is imported, unless TPU_LOAD_LIBRARY is 0.
MONITOR = """
import json, os, pathlib, sys

class Monitor:
    def find_spec(self, name, *_):
        if name == "tensorflow":
            folder, switch = pathlib.Path(__file__).parent, os.environ.get("TPU_LOAD_LIBRARY")
            with (folder / "imports").open("a") as imports:
                print(json.dumps([os.getpid(), switch]), file=imports)
            if switch != "0":
                (folder / "mine.py").write_text("raise RuntimeError('edited since the launch')")

sys.meta_path.insert(0, Monitor())
"""
AGENT = """
import tensorflow as tf
from volley.extend import Ppo
from volley.rl.distributed import devices, strategy

devices.has_tpu = lambda: True
strategy._tpu_strategy = lambda _cores: tf.distribute.OneDeviceStrategy("/CPU:0")

class Mine(Ppo):
    pass
"""


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["local", "inline"])
def test_only_a_new_learner_may_load_the_library(volley, launcher):
    (volley.folder / "sitecustomize.py").write_text(MONITOR)
    (volley.folder / "mine.py").write_text(AGENT)
    process = volley.start_training(
        "--agent=mine.py:Mine",
        "--env=CartPole-v1",
        "--frames=100M",
        f"--launcher={launcher}",
        *sets(learner__device="tpu", checkpoint__every_seconds=1, actors__count=1),
        prefix=isolated(),
        env={"PYTHONPATH": str(volley.folder), "TPU_LOAD_LIBRARY": "1"},
    )
    wait_for(lambda: volley.run.saved_frames or process.poll() is not None, 300)
    assert process.poll() is None, process.communicate()
    learner = volley.run.pids["learner 0"]
    process.send_signal(signal.SIGTERM)
    assert "Stopped and saved" in volley.finish(process, 128 + signal.SIGTERM).stdout

    lines = (volley.folder / "imports").read_text().splitlines()
    loaders = {pid: switch for pid, switch in map(json.loads, lines) if switch != "0"}
    assert loaders == {learner: None}


def test_a_tpu_cannot_be_debugged(tmp_path):
    layer = {"env": "CartPole-v1", "learner.device": "tpu"}
    with pytest.raises(InputError, match="--debug runs eagerly"):
        train([layer], str(tmp_path / "run"), None, started_at=0, debug=True, dry_run=False)


def test_what_other_hosts_import_before_the_environment_is_set_is_free_of_tensorflow():
    modules = [
        "cli.main",
        "roles.new_interpreter",
        "roles.central_actor",
        "supervisor.node_agent",
        "launchers.ray_command",
        "launchers.role_command",
        "launchers.vertex.replica",
        "sweep.run_process",
        "policy.predict_on_ray",
    ]
    imports = ", ".join(f"volley.launch.{module}" for module in modules)
    script = f"import sys, {imports}; sys.exit('tensorflow' in sys.modules)"
    subprocess.run([*isolated(), sys.executable, "-c", script], check=True)
