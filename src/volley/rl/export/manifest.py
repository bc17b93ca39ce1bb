"""`policy.json`: everything about an exported policy except its graph."""

import dataclasses
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tree

from volley.common import files
from volley.common.errors import InputError, check_format, parsing
from volley.envs import specs
from volley.envs.base import EnvSpec
from volley.envs.specs import ArraySpec, Nest
from volley.rl.networks.distributions import (
    Categorical,
    EpsilonGreedy,
    Factored,
    Gaussian,
    SquashedGaussian,
)

FORMAT = 1
FILE = "policy.json"

# Each one's tensors are outputs of the graph, so renaming one needs a migration.
DISTRIBUTIONS: dict[str, Any] = {
    "categorical": Categorical,
    "epsilon_greedy": EpsilonGreedy,
    "factored": Factored,
    "gaussian": Gaussian,
    "squashed_gaussian": SquashedGaussian,
}
SEED = "seed"  # the one input with no batch axis


class TensorInfo(NamedTuple):
    """An input or an output of the graph."""

    path: tuple[str | int, ...]  # such as ("observation", "position")
    spec: ArraySpec  # of one row


Signature = dict[str, TensorInfo]  # all inputs or all outputs, by tensor name


@dataclasses.dataclass(frozen=True)
class Manifest:
    name: str  # the agent's
    frames: int
    env: dict[str, Any]  # the `env.*` settings, which include the preprocessing
    spec: EnvSpec
    initial_state: Nest  # of one row
    inputs: Signature
    outputs: Signature
    distribution: str | None
    plays_samples: bool  # whether evaluation samples the distribution, or plays `action`


def signature_of(nest_specs: dict[str, Nest]) -> Signature:
    """Names each leaf with an identifier, as a SavedModel requires."""
    signature: Signature = {}
    for path, spec in tree.flatten_with_path(nest_specs):
        name = re.sub("[^a-z0-9]", "_", "_".join(map(str, path)).lower())
        while name in signature:
            name += "_"
        signature[name] = TensorInfo(path, spec)
    return signature


def by_name(signature: Signature, nests: dict[str, Nest]) -> dict[str, Any]:
    """Gives, by tensor name, those leaves that the signature lists."""
    leaves = dict(tree.flatten_with_path(nests))
    return {name: leaves[info.path] for name, info in signature.items() if info.path in leaves}


def as_nests(
    signature: Signature, leaves: dict[str, Any], structure: dict[str, Nest]
) -> dict[str, Nest]:
    """Undoes `by_name`."""
    names = {info.path: name for name, info in signature.items()}
    return tree.map_structure_with_path(lambda path, _: leaves[names[path]], structure)


def is_export(folder: Path) -> bool:
    return (folder / FILE).is_file()


def write(folder: Path, manifest: Manifest) -> None:
    def listed(signature: Signature) -> dict[str, Any]:
        return {
            name: {"path": path, **specs.to_json(spec)} for name, (path, spec) in signature.items()
        }

    initial = by_name(manifest.inputs, {"state": manifest.initial_state})
    document = {
        "format": FORMAT,
        "agent": manifest.name,
        "frames": manifest.frames,
        "env": manifest.env,
        **manifest.spec.to_json(),
        "state": specs.to_json(specs.spec_of(manifest.initial_state)),
        "distribution": manifest.distribution,
        "plays_samples": manifest.plays_samples,
        "inputs": listed(manifest.inputs),
        "outputs": listed(manifest.outputs),
        "initial_state": {name: array.tolist() for name, array in initial.items()},
    }
    files.write_json(folder / FILE, document)


def read(folder: Path) -> Manifest:
    path = folder / FILE
    if not is_export(folder):
        raise InputError(f"{folder} is not an exported policy: it has no {FILE}")
    with parsing(path):
        stored = json.loads(path.read_bytes())
        check_format(path, stored["format"], FORMAT)
        return _parse(stored)


def _parse_signature(listed: dict[str, Any]) -> Signature:
    return {n: TensorInfo(tuple(x.pop("path")), specs.from_json(x)) for n, x in listed.items()}


def _parse(stored: dict[str, Any]) -> Manifest:
    inputs = _parse_signature(stored["inputs"])
    initial = {
        name: np.array(values, inputs[name].spec.dtype).reshape(inputs[name].spec.shape)
        for name, values in stored["initial_state"].items()
    }
    if stored["distribution"] not in (None, *DISTRIBUTIONS):
        raise ValueError(f"no distribution is called {stored['distribution']!r}")
    state = specs.from_json(stored["state"])
    return Manifest(
        name=stored["agent"],
        frames=int(stored["frames"]),
        env=dict(stored["env"]),
        spec=EnvSpec.from_json(stored),
        initial_state=as_nests(inputs, initial, {"state": state})["state"],
        inputs=inputs,
        outputs=_parse_signature(stored["outputs"]),
        distribution=stored["distribution"],
        plays_samples=stored["plays_samples"],
    )
