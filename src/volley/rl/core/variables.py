"""Variables by name: finding, reading, writing and hashing them."""

import hashlib
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from volley.envs import specs
from volley.rl.core.agent import Variables

Arrays = dict[str, np.ndarray]


def named_variables(owner: object, path: str = "", only_trainable: bool = False) -> Variables:
    """Names every variable by the public attributes that lead to it.

    Checkpoints store these names, so renaming such an attribute needs a migration. Keras's own
    names would not do: they depend on its version and on what the process built before.
    """
    children: Mapping[object, object]
    if isinstance(owner, tf.Variable):
        return {path: owner} if owner.trainable or not only_trainable else {}
    if isinstance(owner, tf.keras.layers.Layer):
        children = {w.name.split("/")[-1].removesuffix(":0"): w for w in owner.weights}
        if len(children) < len(owner.weights):  # it holds further layers
            children = dict(enumerate(owner.weights))
        if only_trainable:  # a frozen layer's variables still say that they are
            trainable = {id(weight) for weight in owner.trainable_weights}
            children = {key: w for key, w in children.items() if id(w) in trainable}
    elif isinstance(owner, tf.Module):
        children = {key: child for key, child in vars(owner).items() if not key.startswith("_")}
    elif isinstance(owner, Mapping):
        children = owner
    elif isinstance(owner, list | tuple):
        children = dict(enumerate(owner))
    else:
        return {}
    return {
        name: variable
        for key, child in children.items()
        for name, variable in named_variables(
            child, f"{path}/{key}".lstrip("/"), only_trainable
        ).items()
    }


def specs_of(variables: Variables) -> dict[str, specs.ArraySpec]:
    return {n: specs.ArraySpec(v.shape, v.dtype.as_numpy_dtype) for n, v in variables.items()}


def read(variables: Variables) -> Arrays:
    return {name: np.asarray(variable.numpy()) for name, variable in variables.items()}


def write(variables: Variables, arrays: Arrays) -> None:
    specs.check_paths(specs_of(variables), arrays, "the weights do not fit the network")
    for name, variable in variables.items():
        variable.assign(arrays[name], read_value=False)


def sha256(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()
