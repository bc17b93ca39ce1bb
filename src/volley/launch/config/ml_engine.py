"""Reads the `trainingInput` of a Cloud ML Engine job as a cluster file's keys."""

from collections.abc import Mapping
from typing import Any

from volley.common.errors import InputError, unknown
from volley.common.settings import parse_number

_PREFIX = "trainingInput."
_KINDS = {"master": "learner", "worker": "actor", "evaluator": "evaluator"}
_RENAMED = {
    "region": "vertex.region",
    "jobDir": "vertex.job_dir",
    "masterConfig.imageUri": "vertex.image",
    "masterConfig.diskConfig.bootDiskSizeGb": "vertex.boot_disk_gb",
    "serviceAccount": "vertex.service_account",
    "network": "vertex.network",
}
_NO_SERVERS = "the learner holds the weights, so no such machine is started"
_NO_CODE = "the image holds the code, and the command line the settings"
_NO_COUNTERPART = {
    **{f"parameterServer{part}": _NO_SERVERS for part in ("Type", "Count", "Config")},
    **dict.fromkeys(("packageUris", "pythonModule", "args"), _NO_CODE),
    **dict.fromkeys(("runtimeVersion", "pythonVersion"), "the image decides that"),
    **{f"{name}Config": "all roles share one image, command and disk size" for name in _KINDS},
    "hyperparameters": "a job is one run",
    "useChiefInTfConfig": "the learners do not read TF_CONFIG",
    "scheduling": "only maxRunningTime is passed on",
    "enableWebAccess": "Volley does not pass it on",
}
_TIERS = {"BASIC": "standard", "BASIC_GPU": "standard_gpu", "CUSTOM": None}
_T4, _V100 = "NVIDIA_TESLA_T4", "NVIDIA_TESLA_V100"
_RETIRED_GPUS = ("NVIDIA_TESLA_K80", "NVIDIA_TESLA_P100")
# The nearest that Vertex AI has: a machine, its GPUs' type and their count.
_LEGACY_MACHINES: dict[str, tuple[str, str | None, int]] = {
    "standard": ("n1-standard-4", None, 1),
    "large_model": ("n1-highmem-8", None, 1),
    "complex_model_s": ("n1-standard-8", None, 1),
    "complex_model_m": ("n1-highcpu-16", None, 1),
    "complex_model_l": ("n1-highcpu-32", None, 1),
    "standard_gpu": ("n1-standard-8", _T4, 1),
    "complex_model_m_gpu": ("n1-standard-16", _T4, 4),
    "complex_model_l_gpu": ("n1-standard-32", _T4, 4),
    "standard_p100": ("n1-standard-8", _T4, 1),
    "complex_model_m_p100": ("n1-standard-16", _T4, 4),
    "standard_v100": ("n1-standard-8", _V100, 1),
    "large_model_v100": ("n1-highmem-8", _V100, 1),
    "complex_model_m_v100": ("n1-standard-16", _V100, 4),
    "complex_model_l_v100": ("n1-standard-32", _V100, 8),
}


def translate(values: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Gives the keys, and notices of what has changed. Volley's own keys beside it override it."""
    old = {k.removeprefix(_PREFIX): v for k, v in values.items() if k.startswith(_PREFIX)}
    if not old:
        return dict(values), []
    own = {
        f"vertex.{key}" if key.startswith("labels.") else key: value
        for key, value in values.items()
        if not key.startswith(_PREFIX) and key != "jobId"
    }
    notices = ["jobId is left out: a job is named after its run."] if "jobId" in values else []
    new = {name: old.pop(key) for key, name in _RENAMED.items() if key in old}
    if limit := old.pop("scheduling.maxRunningTime", None):
        seconds = parse_number("maxRunningTime", str(limit).removesuffix("s"), float, 0)
        new["vertex.timeout_hours"] = seconds / 3600
    tier = str(old.pop("scaleTier", "CUSTOM" if "masterType" in old else "BASIC")).upper()
    if tier not in _TIERS:
        raise InputError(f"scaleTier {tier} has no counterpart. Use CUSTOM, and name the machines")
    if _TIERS[tier]:
        old.setdefault("masterType", _TIERS[tier])
    for name, kind in _KINDS.items():
        group = _group(name, old, notices)
        new |= {f"{kind}.{key}": value for key, value in group.items()}
    for key in old:
        section = key.partition(".")[0]
        if section == "encryptionConfig":
            raise InputError("encryptionConfig has no counterpart, and is not safe to leave out")
        if section not in _NO_COUNTERPART:
            used = [f"{name}{part}" for name in _KINDS for part in ("Type", "Count")]
            raise unknown("key of trainingInput", key, [*_RENAMED, *used, *_NO_COUNTERPART])
        shown = key if section.endswith("Config") else section
        notices.append(f"{shown} has no counterpart: {_NO_COUNTERPART[section]}.")
    return new | own, list(dict.fromkeys(notices))


def _group(name: str, old: dict[str, Any], notices: list[str]) -> dict[str, Any]:
    """Takes the keys of the master, the workers or the evaluator out of `old`."""
    typed = str(old.pop(f"{name}Type", ""))
    count = 1 if name == "master" else _count(old, f"{name}Count", 0)
    machine, gpu, gpus = _LEGACY_MACHINES.get(typed, (typed, None, 1))
    gpu = old.pop(f"{name}Config.acceleratorConfig.type", gpu)
    gpus = _count(old, f"{name}Config.acceleratorConfig.count", gpus)
    if not count:
        notices += [f"{name}Type is left out, since {name}Count is 0."] if typed else []
        return {}
    if not typed:
        raise InputError(f"trainingInput needs {name}Type")
    if typed == "cloud_tpu":
        raise InputError(
            f"{name}Type cloud_tpu has no counterpart. Give learner.machine_type and "
            "learner.accelerator a TPU, and leave the workers out"
        )
    requested = typed, gpu, gpus
    if gpu in _RETIRED_GPUS:
        gpu, gpus = _T4, min(gpus, 4)
    if name != "master" and gpus > 1:  # such a role can use one
        machine, gpus = "n1-standard-8" if machine.startswith("n1-") else machine, 1
    if (machine, gpu, gpus) != requested:
        notices.append(f"{name}Type {typed} becomes {machine}{f' with {gpus} {gpu}' * bool(gpu)}.")
    if name == "evaluator" and count > 1:
        notices.append(f"evaluatorCount {count} becomes 1: a run has one evaluator.")
        count = 1
    accelerator = {"accelerator": gpu, "accelerator_count": gpus} if gpu and gpus else {}
    return {"machine_type": machine, "count": count, **accelerator}


def _count(old: dict[str, Any], key: str, default: int) -> int:
    return parse_number(key, str(old.pop(key, default)), int, 0)
