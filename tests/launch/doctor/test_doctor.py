"""`volley doctor`, on this installation and on ones that are made to fail."""

import json
import os

from volley.launch.doctor import checks, machine, probes, shadows


def on_path(folder):
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_this_installation_is_sound(volley):
    answer = json.loads(volley("doctor", "--json").stdout)
    results = {each["check"]: each["result"] for each in answer["checks"]}
    assert answer["ok"] and list(volley.folder.iterdir()) == []
    assert {results[name] for name in ("packages", "roms", "tensorflow", "tables", "reverb")} == {
        "ok"
    }


def test_a_crash_of_tensorflow_is_explained_and_the_rest_still_checked(volley):
    crash = "import resource as r, signal as s; r.setrlimit(r.RLIMIT_CORE, (0, 0)); "
    crash += "s.raise_signal(s.SIGILL)"
    write(volley.folder / "lib/tensorflow/__init__.py", crash)
    write(
        volley.folder / "lib/gymnasium-0.29.1.dist-info/METADATA",
        "Name: gymnasium\nVersion: 0.29.1",
    )
    write(volley.folder / "numpy.py", "raise SystemExit('the doctor must not import this')")
    env = {"PYTHONPATH": on_path(volley.folder / "lib"), "ALE_ROMS_DIR": str(volley.folder)}
    result = volley("doctor", status=1, env=env)
    shown = " ".join(result.stdout.split())
    assert "failure tensorflow crashed (Illegal instruction)" in shown and "AVX" in shown
    assert "gymnasium is 0.29.1, and volley-rl needs" in shown
    assert "failure roms FileNotFoundError" in shown and "Fix: unset ALE_ROMS_DIR" in shown
    assert "skipped reverb" in shown and "ok memory" in shown
    assert "tensorflow hides tensorflow on PYTHONPATH" in shown and "numpy.py hides numpy" in shown
    assert result.stderr == "volley: these checks failed: shadowing, packages, roms, tensorflow\n"


def test_an_import_that_hangs_is_given_up(tmp_path, monkeypatch):
    write(tmp_path / "tensorflow.py", "import time; time.sleep(500)")
    monkeypatch.setenv("PYTHONPATH", on_path(tmp_path))
    (found,) = checks.probe(["tensorflow"], seconds=0.5)
    assert found.result == "failure" and "no answer" in found.detail


def test_only_what_python_would_import_counts_as_a_shadow(tmp_path, monkeypatch):
    for name in ("reverb/notes.txt", "envs/__init__.py", "rl.py", "time.py"):
        write(tmp_path / name)
    write(tmp_path / "site/numpy/__init__.py")
    write(tmp_path / "site/numpy-1.26.4.dist-info/RECORD")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", on_path(tmp_path / "site"))
    assert [each.result for each in shadows.findings()] == ["ok"]
    write(tmp_path / "work/random.py")
    write(tmp_path / "work/volley/__init__.py")
    monkeypatch.chdir(tmp_path / "work")
    assert [each.detail.split(" hides ")[1].split()[0] for each in shadows.findings()] == [
        "random",
        "volley",
    ]


def test_a_containers_limits_are_shown(tmp_path):
    write(tmp_path / "proc/self/cgroup", "0::/job\n")
    write(tmp_path / "sys/fs/cgroup/job/memory.max", "1000000000\n")
    write(tmp_path / "sys/fs/cgroup/job/cpu.max", "100000 100000\n")
    found = {each.check: each for each in machine.findings(tmp_path)}
    assert found["cores"].detail.startswith("1 allowed")
    assert found["memory"].detail.startswith("1.0 GB allowed") and "--mem" in found["memory"].fix


def test_why_a_card_is_unused(tmp_path, monkeypatch):
    card = tmp_path / "sys/bus/pci/devices/0000:01:00.0"
    write(card / "class", "0x030200\n")
    write(card / "vendor", "0x8086\n")
    assert probes.gpu_fix(False, tmp_path) is None
    write(card / "vendor", "0x10de\n")
    assert "install its driver" in probes.gpu_fix(False, tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "unset CUDA_VISIBLE_DEVICES" in probes.gpu_fix(True, tmp_path)
