"""What a launcher makes of its commands' exits. Shell scripts stand in for most of them."""

import json
import shlex

import pytest

from tests.support.runs import EXECUTABLE
from volley.common.errors import InputError, RunError
from volley.launch.config.cluster import Cluster
from volley.launch.config.resolve import resolve
from volley.launch.launchers.command import PipedCommand
from volley.launch.launchers.plan import Plan
from volley.launch.launchers.role_manager import RoleManager
from volley.launch.supervisor.launch_spec import LaunchSpec

UNTIL_STOPPED = "cat >/dev/null"
REPORT = json.dumps({"format": 1, "status": 1, "error": "the loss\nis not finite", "cause": None})
PRINT_REPORT = shlex.join(["printf", r"%s\n", REPORT])


@pytest.fixture
def launch(tmp_path):
    def launch(learner, actor):
        plan = Plan(resolve(), LaunchSpec(Cluster(wait_seconds=1), run_dir=str(tmp_path)), False)

        def start(role):
            script = f"cd {tmp_path}; {learner if role.is_learner else actor}"
            return PipedCommand(["sh", "-c", script], plan.launch_spec_text(role))

        RoleManager(plan, start).run()

    return launch


def test_a_chief_that_only_prints_an_error_is_restarted_and_the_others_with_it(launch, capsys):
    # Each start of the chief waits for the actor's.
    chief = f"""
        until rm joined 2>/dev/null; do sleep 0.05; done
        [ -e crashed ] && exit 0
        touch crashed
        echo volley: x; echo volley: x >&2; {PRINT_REPORT} >&2; echo more >&2; exit 1
    """
    launch(chief, f"touch joined; {UNTIL_STOPPED}")
    output = capsys.readouterr().out
    assert output.count("volley: x\n") == 2 and output.count("Restarting") == 1
    assert "Restarting the command of learner, which ended with status 1: more" in output


def test_a_chiefs_reported_error_ends_the_launch_and_is_logged(launch, tmp_path, capsys):
    with pytest.raises(RunError, match=r"^the loss\nis not finite$"):
        launch(f"echo volley: x >&2; {PRINT_REPORT}; exit 1", UNTIL_STOPPED)
    assert capsys.readouterr().out == "volley: x\n"
    assert "is not finite" in (tmp_path / "logs/local-learner.log").read_text()


def test_a_real_commands_refusal_arrives_whatever_the_login_has_printed(launch, tmp_path):
    actor = f"printf 'volley: x'; exec {EXECUTABLE} role evaluator --launch_spec=-"
    with pytest.raises(InputError, match=r"^actor 0: the cluster file has no evaluator$"):
        launch(UNTIL_STOPPED, actor)
    assert (tmp_path / "logs/local-actor-0.log").read_text().count("has no evaluator") == 1


def test_a_chief_that_keeps_dying_is_given_up(launch):
    with pytest.raises(RunError, match=r"giving up on the chief .* status 255: no route"):
        launch("echo no route >&2; exit 255", UNTIL_STOPPED)
