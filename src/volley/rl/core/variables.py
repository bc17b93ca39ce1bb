"""Variables by name: finding, reading, writing and hashing them."""

import hashlib
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeGuard

import numpy as np
import tensorflow as tf
import tree

from volley.envs import specs
from volley.rl.core.agent import Variables
from volley.rl.core.graphs import Traced
from volley.rl.core.monitor import Monitor

Arrays = dict[str, np.ndarray]
Tensors = dict[str, tf.Tensor]

_UNNAMED = re.compile(r"variable(_\d+)?")
_KERAS_OWN_LISTS = ("_layers", "_operations", "_self_")  # how its own attributes' names start


def named_variables(owner: object, path: str = "", only_trainable: bool = False) -> Variables:
    """Names every variable by the public attributes that lead to it.

    Checkpoints store these names, so renaming such an attribute needs a migration. Keras's own
    names would not do: they depend on its version and on what the process built before.
    """
    children: Mapping[object, object]
    if isinstance(variable := unwrap(owner), tf.Variable):
        return {path: variable} if variable.trainable or not only_trainable else {}
    if is_keras_layer(owner):
        weights = _keras_weights(owner)
        children = {_keras_name(weight): weight for weight in weights}
        if len(children) < len(weights):  # it holds further layers
            children = dict(enumerate(weights))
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


def distinct(variables: Variables) -> Variables:
    """Keeps one name of each variable. A layer that two attributes share has two."""
    names = {variable.ref(): name for name, variable in variables.items()}
    return {name: variables[name] for name in names.values()}


def unwrap(weight: Any) -> Any:
    """Gives the `tf.Variable` inside a weight of Keras 3, and anything else as it is."""
    is_wrapped = _is_keras_imported() and isinstance(weight, getattr(tf.keras, "Variable", ()))
    return weight.value if is_wrapped else weight


def is_keras_layer(owner: object) -> TypeGuard["tf.keras.layers.Layer"]:
    return _is_keras_imported() and isinstance(owner, tf.keras.layers.Layer)


def _is_keras_imported() -> bool:
    """Any use of `tf.keras` would import it, which takes over a second."""
    return "keras" in sys.modules or "tf_keras" in sys.modules


def _keras_name(weight: Any) -> str:
    name = weight.name.split("/")[-1].removesuffix(":0")
    # Keras 3 numbers the weights that have no name, across the whole process.
    return "Variable" if weight is not unwrap(weight) and _UNNAMED.fullmatch(name) else name


def _keras_weights(layer: "tf.keras.layers.Layer") -> list[Any]:
    """Gives a layer's weights in the order of Keras 2, by which checkpoints number them.

    There a model lists its parts in turn and then its own weights. Any other layer lists the
    trainable weights first, and so does a list or dict of layers that is part of a model.
    """
    if isinstance(layer, tf.Module):  # which it is only in Keras 2
        return layer.weights
    if not isinstance(layer, tf.keras.Model):
        return _trainable_first([layer])
    groups = [
        {id(leaf) for leaf in tree.flatten(value)}
        for key, value in vars(layer).items()
        if isinstance(value, list | tuple | dict) and not key.startswith(_KERAS_OWN_LISTS)
    ]
    weights = []
    for part in layer.layers:
        group = next((ids for ids in groups if id(part) in ids), ())
        members = [each for each in layer.layers if id(each) in group]
        weights += _trainable_first(members) if members else _keras_weights(part)
    return list({id(weight): weight for weight in weights + layer.weights}.values())


def _trainable_first(layers: Iterable["tf.keras.layers.Layer"]) -> list[Any]:
    weights = [weight for layer in layers for weight in layer.weights]
    return sorted(weights, key=lambda weight: not weight.trainable)


def specs_of(variables: Variables) -> dict[str, specs.ArraySpec]:
    return {
        name: specs.ArraySpec(variable.shape, unwrap(variable).dtype.as_numpy_dtype)
        for name, variable in variables.items()
    }


def read(variables: Variables) -> Arrays:
    return {name: np.asarray(variable.numpy()) for name, variable in variables.items()}


def write(variables: Variables, arrays: Arrays) -> None:
    specs.check_paths(specs_of(variables), arrays, "the weights do not fit the network")
    for name, variable in variables.items():
        unwrap(variable).assign(arrays[name], read_value=False)


def traced_read(variables: Variables, monitor: Monitor) -> Callable[[], Tensors]:
    """Reads with one graph, since each eager operation costs as much as copying a layer."""
    sources = [unwrap(variable) for variable in variables.values()]
    graph = Traced(lambda: list(map(tf.convert_to_tensor, sources)), monitor)
    return lambda: dict(zip(variables, graph(), strict=True))


def traced_write(variables: Variables, monitor: Monitor) -> Callable[[Arrays | Tensors], None]:
    """Gives `write` as one graph, for values that are known to fit."""

    def assign(*values: tf.Tensor) -> tf.Tensor:
        for variable, value in zip(variables.values(), values, strict=True):
            unwrap(variable).assign(value, read_value=False)
        return tf.constant(0)  # a graph must give something

    graph = Traced(assign, monitor)
    return lambda arrays: graph(*(arrays[name] for name in variables))


def sha256(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()
