"""The checks that load libraries. They run in a child process, and each imports what it tries."""

import contextlib
import ctypes
import importlib.metadata
import importlib.util
import json
import os
import signal
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from volley.common import linux
from volley.launch.doctor import Finding
from volley.launch.system import runtime
from volley.rl.distributed.endpoint import Engine

_REINSTALL = "in Volley's folder, in a new virtual environment: pip install -c constraints.txt ."
_DISTRIBUTION = "volley-rl"
_SHOWN = (_DISTRIBUTION, "tensorflow", "keras", "numpy", "ale-py", "gymnasium")
_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"
_HOPPER = 9  # its major compute capability


class Probe(NamedTuple):
    run: Callable[[], Finding]
    fix: str  # for when it raises, crashes or hangs
    needs: str | None = None


def main(descriptor: int, names: Sequence[str]) -> None:
    """Stops at the first failure, which may have left a module half imported."""
    linux.signal_at_parents_death(signal.SIGKILL)
    runtime.set_environment()
    for name in names:
        try:
            finding = PROBES[name].run()
        except BaseException as error:
            cause = " ".join("".join(traceback.format_exception_only(error)).split())[:500]
            where = traceback.extract_tb(error.__traceback__)[-1].filename
            finding = Finding(name, "failure", f"{cause} (in {where})", PROBES[name].fix)
        os.write(descriptor, json.dumps(finding).encode() + b"\n")
        if finding.result == "failure":
            break
    os._exit(0)


def _packages() -> Finding:
    if unmet := list(_unmet_requirements(_DISTRIBUTION)):
        return Finding("packages", "failure", "; ".join(unmet), _REINSTALL)
    for module in ("numpy", "tree", "av", "psutil", "rich.progress", "yaml", "absl.flags"):
        importlib.import_module(module)
    if unmet := list(_unmet_requirements("tensorflow")):
        return Finding("packages", "warning", "; ".join(unmet), _REINSTALL)
    versions = [f"{name} {importlib.metadata.version(name)}" for name in _SHOWN]
    return Finding("packages", "ok", ", ".join(versions))


def _extras() -> Finding:
    offered = importlib.metadata.metadata(_DISTRIBUTION).get_all("Provides-Extra") or []
    unmet = {extra: list(_unmet_requirements(_DISTRIBUTION, extra)) for extra in offered}
    # These ask for extras of other packages, which no version shows.
    for extra, module in (("gpu", "nvidia"), ("mujoco", "mujoco")):
        unmet[extra] = [] if importlib.util.find_spec(module) else [f"{module} is not installed"]
    unmet.pop("dev", None)
    for extra, problems in unmet.items():
        if problems and not any(problem.endswith("not installed") for problem in problems):
            fix = f"in Volley's folder: pip install -c constraints.txt '.[{extra}]'"
            return Finding("extras", "warning", "; ".join(problems), fix)
    present = ", ".join(extra for extra in unmet if not unmet[extra]) or "none"
    absent = ", ".join(extra for extra in unmet if unmet[extra]) or "none"
    return Finding("extras", "ok", f"installed: {present}; not installed: {absent}")


def _unmet_requirements(distribution: str, extra: str = "") -> Iterator[str]:
    from packaging.requirements import Requirement

    for wanted in map(Requirement, importlib.metadata.requires(distribution) or []):
        if wanted.marker.evaluate({"extra": extra}) if wanted.marker else not extra:
            try:
                version = importlib.metadata.version(wanted.name)
            except importlib.metadata.PackageNotFoundError:
                yield f"{wanted.name} is not installed"
                continue
            if not wanted.specifier.contains(version, prereleases=True):
                yield f"{wanted.name} is {version}, and {distribution} needs {wanted.specifier}"


def _roms() -> Finding:
    from ale_py import roms

    from volley.envs.config import GAMES, AtariConfig
    from volley.envs.factory import make_envs
    from volley.envs.games import random_play

    if lacking := [game for game in GAMES if roms.get_rom_path(game) is None]:
        raise FileNotFoundError(f"no ROM for {', '.join(lacking)}")
    with contextlib.closing(make_envs(AtariConfig("pong"), [0])) as envs:
        play = random_play(envs, seed=0)
        for _ in range(10):
            next(play)
    return Finding("roms", "ok", f"{len(GAMES)} games with the right checksums, and Pong plays")


def _tensorflow() -> Finding:
    import tensorflow as tf

    tf.config.set_visible_devices([], "GPU")  # a new card would first compile for half an hour
    if float(tf.reduce_sum(tf.matmul(tf.ones((2, 2)), tf.ones((2, 2))))) != 8:
        raise ArithmeticError("a product of matrices came out wrong")
    return Finding("tensorflow", "ok", f"{tf.__version__} imports and computes")


def _tables(name: str, engine: Engine) -> Finding:
    import numpy as np

    from volley.envs.specs import ArraySpec
    from volley.rl.core.monitor import Monitor
    from volley.rl.tables import engines
    from volley.rl.tables.table_spec import TableSpec

    if engine not in engines.installed():
        return Finding(name, "ok", "not installed, and only tables.engine=reverb needs it")
    sent = np.arange(1024).astype(np.uint8)
    table = TableSpec("probe", {"bytes": ArraySpec(sent.shape, np.uint8)}, 1, "newest")
    with engines.local_endpoint("doctor", engine) as endpoint:
        server = engines.serve(endpoint, [table])
        with contextlib.closing(engines.connect(endpoint, [table], Monitor())) as client:
            client.write(table, {"bytes": sent})
            client.flush()
            item = client.newest(table)
        server.stop()
    if not np.array_equal(item["bytes"], sent):
        raise ValueError("an item came back changed")
    return Finding(name, "ok", "an item went into a table and came back")


def _devices() -> Finding:
    import tensorflow as tf

    from volley.rl.distributed import devices

    detail = f"the learner would run on {devices.choose_device('auto', 'auto').description}"
    gpus = tf.config.list_physical_devices("GPU")
    usable = [gpu for gpu in gpus if not devices.is_too_new(gpu)]
    fix = None
    if not gpus:
        fix = gpu_fix(linux.has_nvidia_driver())
    elif not usable:
        fix = "train on the CPU, or use a build of TensorFlow for CUDA 12.8 or later"
    elif devices.compute_capability(usable[0])[0] == _HOPPER and tf.__version__.startswith("2.15."):
        detail += "; TensorFlow 2.15 has no kernels built for Hopper, unlike that of Python 3.12"
        fix = "allow half an hour for the first start; if that fails, set learner.device=cpu"
    return Finding("devices", "warning" if fix else "ok", detail, fix)


def gpu_fix(has_driver: bool, root: Path = Path("/")) -> str | None:
    """Says how to put an unused NVIDIA card to work, or gives None if there is none."""
    if not has_driver:
        for device in root.glob("sys/bus/pci/devices/*"):
            vendor, kind = ((device / name).read_text().strip() for name in ("vendor", "class"))
            if vendor == _NVIDIA_VENDOR and kind.startswith(_DISPLAY_CLASS):
                return (
                    "this machine has an NVIDIA card; install its driver, or ask for the card "
                    "(docker run --gpus=all, or Slurm's --gpus=1)"
                )
        return None
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "unset CUDA_VISIBLE_DEVICES, or under Slurm ask for --gpus=1"
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "the driver's libcuda.so.1 does not load; put its folder on LD_LIBRARY_PATH"
    return (
        "in Volley's folder: pip install '.[gpu]'. If it is installed, see that nvidia-smi shows "
        "CUDA 12 or later and that LD_LIBRARY_PATH holds no other CUDA"
    )


PROBES = {
    "packages": Probe(_packages, _REINSTALL),
    "extras": Probe(_extras, _REINSTALL),
    "roms": Probe(_roms, f"unset ALE_ROMS_DIR if it is set; otherwise, {_REINSTALL}"),
    "tensorflow": Probe(
        _tensorflow,
        f"after an illegal instruction, use a processor with AVX; otherwise, {_REINSTALL}",
    ),
    "tables": Probe(
        lambda: _tables("tables", "native"),
        f"point TMPDIR at a folder that can hold Unix sockets; otherwise, {_REINSTALL}",
    ),
    "reverb": Probe(
        lambda: _tables("reverb", "reverb"),
        "if libpython is not found, install it or put its folder on LD_LIBRARY_PATH; if nothing "
        f"answers, bring the loopback up; otherwise, {_REINSTALL}",
        needs="tensorflow",
    ),
    "devices": Probe(_devices, "check nvidia-smi, or set learner.device=cpu", needs="tensorflow"),
}
