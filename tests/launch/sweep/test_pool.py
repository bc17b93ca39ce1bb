"""Shell scripts stand in for the runs."""

import json
import shlex
import sys
import types

import pytest

from volley.common.errors import RunError
from volley.launch.launchers.command import Command
from volley.launch.sweep import pool

CRASH = """
from volley.launch.cli import main
main._dispatch = lambda _: {}[7]
main.main()
"""
SCRIPTS = {
    "killed": "kill -KILL $$",
    "crashed": shlex.join([sys.executable, "-c", CRASH, "--exit_file=exit.json"]),
    "silent": "mkdir logs; echo volley: x > logs/train.log; exit 1",
    "finished": "true",
}


def test_only_a_killed_run_is_resumed_and_twice_at_most(tmp_path, capsys):
    runs = [
        types.SimpleNamespace(path=tmp_path / name, planned=types.SimpleNamespace(path=name))
        for name in SCRIPTS
    ]

    for run in runs:
        run.path.mkdir()
        earlier = {"format": 1, "status": 2, "error": "an earlier error", "cause": "an earlier one"}
        (run.path / "exit.json").write_text(json.dumps(earlier))

    def start(run, _slot):
        return Command(["sh", "-c", SCRIPTS[run.planned.path]], cwd=run.path)

    schedule = pool.InOrder(runs)
    pool.train(schedule, 2, start, drops_replay=False)
    with pytest.raises(RunError, match="3 of 4 runs failed"):
        schedule.check_none_failed()
    output = capsys.readouterr().out
    assert [output.count(f"Started  {name}") for name in SCRIPTS] == [3, 1, 1, 1]
    for line in ("killed: status -9", "crashed: KeyError: 7", "silent: status 1"):
        assert f"Failed   {line} (see" in output
    assert "Finished finished" in output
