"""Runs a function as one TensorFlow graph, with as little Python around it as can be."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tree

from volley.common import nests
from volley.common.private_apis import call_on_copies, direct_call
from volley.envs.specs import Nest
from volley.rl.core.monitor import Monitor


class Traced:
    """A function that is traced once. All calls must have the same shapes and dtypes.

    `tf.function` inspects its nested arguments on every call, which costs as much as a small
    network. When functions run eagerly, as under `--debug`, nothing is traced.
    """

    def __init__(self, function: Callable[..., Nest], monitor: Monitor, xla: bool = False) -> None:
        self._function = function
        self._monitor = monitor
        self._xla = xla
        self._graph: Any = None
        self._has_run = False

    def trace(self, *args: Nest) -> Nest:
        """Builds the graph for such arguments, runs nothing, and gives zeros for its result."""

        def flat(*leaves: tf.Tensor) -> list[tf.Tensor]:
            result = self._function(*tree.unflatten_as(args, leaves))
            self._result = tree.map_structure(tf.convert_to_tensor, result)
            return tree.flatten(self._result)

        # AutoGraph is slow to start, and reads source files that may have changed since import.
        function = tf.function(flat, autograph=False, jit_compile=self._xla)
        with self._monitor.grace_period():
            self._graph = function.get_concrete_function(*_tensors(args))
        self._call = direct_call(self._graph)
        return tree.map_structure(lambda x: tf.zeros(x.shape, x.dtype), self._result)

    def warm_up(self, *args: Nest) -> None:
        """Traces and compiles, by one call that changes no variable."""
        self.trace(*args)
        call_on_copies(self._graph, _tensors(args))

    def __call__(self, *args: Nest) -> Nest:
        if tf.config.functions_run_eagerly():
            return self._function(*tree.unflatten_as(args, _tensors(args)))
        if self._graph is None:
            self.trace(*args)
        if self._has_run:
            results = self._call(tree.flatten(args))
        else:
            with self._monitor.grace_period():  # the first run compiles
                results = self._call(tree.flatten(args))
            self._has_run = True
        return nests.unflatten_as(self._result, results)


def compiled(function: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    """Has XLA compile a function inside graphs. A lone eager call would not repay that."""
    fused = tf.function(function, autograph=False, jit_compile=True)

    @functools.wraps(function)
    def call(*args: Any) -> tf.Tensor:
        return (function if tf.executing_eagerly() else fused)(*args)

    return call


def _tensors(nest: Nest) -> list[tf.Tensor]:
    return [x if isinstance(x, tf.Tensor) else tf.constant(x) for x in tree.flatten(nest)]
