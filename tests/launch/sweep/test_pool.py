"""Shell scripts stand in for the runs."""

import json
import types

import pytest

from volley.common.errors import RunError
from volley.launch.launchers.command import Command
from volley.launch.sweep import pool

REPORT = json.dumps({"format": 1, "status": 2, "error": "it failed:\n  a stack\nKeyError: 7"})
SCRIPTS = {
    "killed": "kill -KILL $$",
    "refused": f"printf %s '{REPORT}' > exit.json; exit 2",
    "crashed": "mkdir logs; echo volley: x > logs/train.log; exit 1",
    "finished": "true",
}


def test_only_a_killed_run_is_resumed_and_twice_at_most(tmp_path, capsys):
    runs = [
        types.SimpleNamespace(path=tmp_path / name, planned=types.SimpleNamespace(path=name))
        for name in SCRIPTS
    ]

    def start(run, _slot):
        run.path.mkdir(exist_ok=True)
        return Command(["sh", "-c", SCRIPTS[run.planned.path]], cwd=run.path)

    with pytest.raises(RunError, match="3 of 4 runs failed"):
        pool.train_all(runs, 2, start, drops_replay=False)
    output = capsys.readouterr().out
    assert [output.count(f"Started  {name}") for name in SCRIPTS] == [3, 1, 1, 1]
    for line in ("killed: status -9", "refused: KeyError: 7", "crashed: status 1"):
        assert f"Failed   {line} (see" in output
    assert "Finished finished" in output
