"""What each launcher would run, and that a shell reads it as it was meant."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support.runs import EXECUTABLE
from volley.common import extras
from volley.common.errors import InputError
from volley.launch.config import cluster_file
from volley.launch.config.cluster import Cluster, Group, RaySettings
from volley.launch.config.configure import configure
from volley.launch.config.resolve import resolve
from volley.launch.launchers import dispatch, ray, sbatch, slurm, ssh, tracker_checks
from volley.launch.launchers.plan import Plan
from volley.launch.rundir import plugin_copies
from volley.launch.supervisor.launch_spec import LaunchSpec

EXAMPLES = Path(__file__).parents[3] / "examples/clusters"
ODD = 'it\'s $HOME; `id` "é"'


def shown(launcher, text, folder, capsys, settings=None):
    (folder / "c.yaml").write_text(text)
    launch_spec = LaunchSpec(cluster_file.read(folder / "c.yaml"), run_dir=str(folder / ODD))
    launcher.launch(Plan(resolve(settings or {}), launch_spec, is_dry_run=True))
    return capsys.readouterr().out


def bash(script):
    return subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True).stdout


def test_ssh_passes_text_through_two_shells(tmp_path, capsys):
    text = f"""
        command: sh -c 'echo "$FIRST $ODD $2"' -
        ssh: {{user: me, port: 2222, setup: ["export FIRST=1 # a comment"]}}
        actor:
          hosts: [a, you@b]
          env:
            ODD: {ODD}
    """
    words = shlex.split(shown(ssh, text, tmp_path, capsys))
    starts = [index for index, word in enumerate(words) if word == "ssh"]
    first, second = words[starts[0] : starts[1]], words[starts[1] :]
    assert first[-7:-1] == ["-l", "me", "-p", "2222", "--", "a"]
    assert second[-2] == "you@b" and "-l" not in second
    assert bash(first[-1]) == f"1 {ODD} actor\n"


def test_slurm_asks_for_what_the_roles_need(tmp_path, capsys):
    script = shown(slurm, (EXAMPLES / "slurm.yaml").read_text(), tmp_path, capsys)
    learners, actors = script.split("#SBATCH hetjob")
    for flag in ("nodes=1", "cpus-per-task=4", "mem=16384M", "gres=gpu:1", "partition=gpu"):
        assert f"#SBATCH --{flag}\n" in learners
    for flag in ("nodes=2", "cpus-per-task=8", "mem=4096M", "partition=cpu", "account=my-lab"):
        assert f"#SBATCH --{flag}\n" in actors
    assert "gres" not in actors and script.count("respawn step") == 4


@pytest.mark.parametrize(
    ("text", "settings", "cpus"),
    [
        ("actor: {count: 2}", {"actors.inference": "central"}, [7]),
        ("learner: {accelerator: gpu}", {"actors.inference": "central"}, [4]),
        ("slurm: {nodes: 2}", {"actors.inference_workers": 3}, [5, 2]),
    ],
)
def test_slurm_adds_a_cpu_for_each_inference_worker(tmp_path, capsys, text, settings, cpus):
    script = shown(slurm, text, tmp_path, capsys, settings)
    assert re.findall(r"--cpus-per-task=(\d+)", script) == list(map(str, cpus))


def test_actors_get_no_gpus_that_central_inference_would_leave_idle(tmp_path):
    flags = {"launcher": "slurm", "actors.inference": "central"}
    setup = configure([{}, flags], str(tmp_path), Cluster(actor=Group(accelerator="gpu")))
    with pytest.raises(InputError, match="actors' GPUs would stand idle"):
        dispatch.launch(setup, is_dry_run=True)


def test_a_tracker_that_would_lack_its_extra_or_its_variables_is_noticed(monkeypatch, capsys):
    monkeypatch.setattr(extras, "is_installed", lambda _: False)
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_API_KEY", "made-up")
    with pytest.raises(InputError, match="needs the extra 'wandb'"):
        tracker_checks.check("wandb", "slurm", Cluster())
    tracker_checks.check("wandb", "slurm", Cluster(command="/elsewhere/volley"))
    assert not capsys.readouterr().err
    tracker_checks.check("wandb", "ray", Cluster(ray=RaySettings("auto"), env={"WANDB_MODE": "a"}))
    warning = capsys.readouterr().err
    assert "WANDB_API_KEY" in warning and not re.search("WANDB_MODE|made-up", warning)


def test_slurm_copies_a_hook_that_a_resume_adds(tmp_path, monkeypatch):
    for name in ("check", "submit"):
        monkeypatch.setattr(sbatch, name, lambda *_: None)
    monkeypatch.setattr(plugin_copies, "use", lambda _: None)  # in this process
    files = {name: tmp_path / f"{name}.py" for name in ("first_hook", "later_hook")}
    for code, count in (("old", 1), ("new", 2)):
        for path in files.values():
            path.write_text(code)
        sources = plugin_copies.read({name: str(files[name]) for name in list(files)[:count]})
        launch_spec = LaunchSpec(Cluster(), run_dir=str(tmp_path / "run"), plugins=sources)
        slurm.launch(Plan(resolve(), launch_spec, is_dry_run=False))
    copies = sorted(tmp_path.glob("run/plugins/*/*.py"))
    assert [path.read_text() for path in copies] == ["old", "new"]


@pytest.mark.parametrize(
    ("tpu", "devices", "chips"),
    [("TPU-V3", 8, 4), ("TPU-V2", 1, 1), ("TPU-V4", 3, 4), ("TPU-V5LITEPOD", 8, 8), ("tpu", 8, 4)],
)
def test_ray_is_asked_for_a_tpus_chips(tmp_path, capsys, tpu, devices, chips):
    text = f"learner: {{accelerator: {tpu}, accelerator_count: {devices}}}"
    assert f"{{'TPU': {chips}" in shown(ray, text, tmp_path, capsys)


@pytest.mark.parametrize(("offered", "chips"), [("TPU-V3", 2), ("TPU-V5LITEPOD", 4)])
def test_a_tpu_of_no_named_type_is_the_one_that_ray_offers(offered, chips):
    group = Group(accelerator="tpu", accelerator_count=4)
    assert ray._tpu_chips(group, ["CPU", "TPU", f"accelerator_type:{offered}"]) == chips


def test_slurms_script_ends_as_its_chief_does_and_leaves_no_role(tmp_path, capsys):
    actor = f"touch {tmp_path}/up; exec sleep 9999"
    chief = f'until [ -e {tmp_path}/up ]; do sleep 0.1; done; echo "$ODD"; exit 3'
    text = f"""
        command: sh -c 'if [ $2 = actor ]; then {actor}; else {chief}; fi' -
        env:
          ODD: {ODD}
    """
    script = shown(slurm, text, tmp_path, capsys)
    # A role that stayed would hold the output open.
    assert bash(f"({script}); echo $?") == f"{ODD}\n3\n"


def test_slurms_script_gives_its_roles_a_new_key_on_standard_input_alone(tmp_path, capsys):
    role = f"cd {tmp_path}; echo $@ $(env); cat > $2.part; mv $2.part $2"
    text = f"""
        command: sh -c '{role}; until [ -e actor ]; do sleep 0.1; done' -
        slurm: {{setup: [set -ax]}}
    """
    script, seen = shown(slurm, text, tmp_path, capsys), set()
    for _ in range(2):
        output = bash(f"exec 2>&1\n{script}")
        key = (tmp_path / "learner").read_text()
        assert re.fullmatch(r"[0-9a-f]{64}\n", key) and (tmp_path / "actor").read_text() == key
        assert key.strip() not in output and key not in seen
        seen.add(key)
        (tmp_path / "actor").unlink()
    specs = map(LaunchSpec.from_text, re.findall("^(?:cluster|settings)=(.+)", script, re.M))
    assert [(spec.key, spec.key_file) for spec in specs] == [(None, "-")] * 2


def test_each_launch_has_its_own_key_for_all_roles():
    first, second = (Plan(resolve(), LaunchSpec(Cluster()), False) for _ in range(2))
    moved = first.on(Cluster(address="elsewhere"))
    specs = [LaunchSpec.from_text(moved.launch_spec_text(role)) for role in moved.roles]
    assert [spec.key for spec in specs] == [first.key] * 2 and first.key != second.key
    assert first.key not in repr([first, specs])


def test_slurm_keeps_a_users_own_batch_script(tmp_path):
    (tmp_path / "job.sbatch").write_text("mine")
    with pytest.raises(InputError, match=r"holds job\.sbatch but no run"):
        slurm.launch(
            Plan(resolve(), LaunchSpec(Cluster(), run_dir=str(tmp_path)), is_dry_run=False)
        )
    assert (tmp_path / "job.sbatch").read_text() == "mine"


@pytest.mark.parametrize(
    ("launcher", "text", "message"),
    [
        (ssh, "actor: {count: 2}", "needs actor.hosts"),
        (ray, "learner: {accelerator: tpu, accelerator_count: 16}", "8 devices at most"),
        (slurm, "actor: {hosts: a}", "Slurm chooses the nodes"),
        (slurm, "slurm: {nodes: 3}", "must be 1, or from 2 to 2, not 3"),
    ],
)
def test_a_file_that_does_not_suit_the_launcher_is_refused(
    tmp_path, capsys, launcher, text, message
):
    with pytest.raises(InputError, match=message):
        shown(launcher, text, tmp_path, capsys)


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["ray", "slurm", "ssh"])
def test_the_examples_are_whole(site, launcher):
    line = f"PATH={Path(EXECUTABLE).parent}:$PATH {EXAMPLES / launcher}.sh --dry_run"
    output = site.head.shell(line)
    assert "role learner --index=0" in output and "role actor --index=3" in output
    assert not (site.folder / "runs").exists()
