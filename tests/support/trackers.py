"""Runs the tracker's process on a stored run, and reads what the trackers have stored."""

import json
import os
import shutil
import struct
import subprocess
import sys

import yaml

from tests.support.isolation import isolated
from tests.support.made_up_runs import STORED
from volley.launch.rundir.run_directory import RunDirectory
from volley.launch.trackers import process

# A developer's own settings would send a test's run elsewhere.
LOCAL = {"WANDB_MODE": "offline", "WANDB_DIR": "", "WANDB_PROJECT": "", "MLFLOW_TRACKING_URI": ""}
LOCAL |= {"MLFLOW_EXPERIMENT_NAME": ""}
MLFLOW_FINISHED, MLFLOW_FAILED = 3, 4
_BLOCK_BYTES, _HEADER_BYTES = 32_768, 7


def tracked_copy(path, name):
    shutil.copytree(STORED, path)
    (path / "logs").mkdir(exist_ok=True)
    config = json.loads((path / "config.json").read_text())
    own = dict.fromkeys(("project", "group", "video_every_frames")) | {"wait_seconds": 300}
    (path / "config.json").write_text(json.dumps(config | {"tracker": own | {"name": name}}))
    return RunDirectory(path)


def send(directory, folder, env=None):
    return subprocess.run(
        [*isolated(), *process.command(directory)],
        input="finished\n",
        capture_output=True,
        text=True,
        cwd=folder,
        env=os.environ | LOCAL | {"HOME": str(folder)} | (env or {}),
    )


class MlflowRun:
    """The one run in a local store."""

    def __init__(self, store):
        (self.path,) = (path.parent for path in store.glob("*/*/params"))
        self.status = yaml.safe_load((self.path / "meta.yaml").read_text())["status"]

    def text(self, name):
        return (self.path / name).read_text()

    def metric(self, name):
        rows = map(str.split, self.text(f"metrics/{name}").splitlines())
        return [(int(row[2]), float(row[1])) for row in rows]

    def assert_follows(self, run):
        """Holds for a run that has finished, and has never gone back to a checkpoint."""
        assert self.status == MLFLOW_FINISHED
        assert self.metric("episodes") == [(m["frames"], m["episodes"]) for m in run.metrics]
        assert self.text("tags/summary/weights_sha256") == run.summary["weights_sha256"]


def wandb_records(path):
    """Gives each record of an offline run as a dict. W&B is imported only where it is cut off."""
    command = [*isolated(), sys.executable, "-m", __name__, path]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def assert_wandb_follows(run):
    """Every start has the run's id, and the newest has all of its metrics."""
    folders = sorted(run.path.glob("wandb/offline-*"))
    assert {each.name.split("-", 3)[-1] for each in folders} == {RunDirectory(run.path).run_id}
    records = wandb_records(*folders[-1].glob("*.wandb"))
    steps = [int(each["history"]["step"]["num"]) for each in records if "history" in each]
    assert steps == [line["frames"] for line in run.metrics]


def _payloads(data):
    """The file is a LevelDB log, in which a record may span blocks."""
    at, payload = _HEADER_BYTES, b""
    while at < len(data):
        if (left := -at % _BLOCK_BYTES) < _HEADER_BYTES:
            at += left
        _, length, kind = struct.unpack_from("<IHB", data, at)
        at += _HEADER_BYTES + length
        payload += data[at - length : at]
        if kind in (1, 4):  # a whole record, or its last part
            yield payload
            payload = b""


if __name__ == "__main__":
    from pathlib import Path

    from google.protobuf.json_format import MessageToDict
    from wandb.proto.wandb_internal_pb2 import Record

    records = map(Record.FromString, _payloads(Path(sys.argv[1]).read_bytes()))
    json.dump([*map(MessageToDict, records)], sys.stdout)
