"""Settings that follow schedules, as variables that an agent finds in its config.

The learner sets them between batches, and they go with the weights. So actors, checkpoints and
exports have the values that belong to their weights, and never run a schedule themselves.
"""

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import tensorflow as tf
import tree

from volley.common.errors import InputError

Config = TypeVar("Config")

PREFIX = "schedules/"  # of the variables' names, and of the metrics
# The parts of an experience that the learner reads anew for each batch. The others shape tables.
_FREE_TO_MOVE = ("samples_per_insert", "importance_exponents")


class ScheduledValue:
    """Stands in for a float. In arithmetic and TensorFlow's functions, it is a scalar tensor."""

    __array_ufunc__ = None  # NumPy then leaves its operators to this class

    def __init__(self, name: str, value: float) -> None:
        self.name, self.first = name, value
        self.variable = tf.Variable(value, trainable=False, dtype=tf.float32)
        self.is_readable = False
        self._assigned: float | None = None

    def assign(self, value: float) -> None:
        self.variable.assign(value)
        self._assigned = value

    def __tf_tensor__(self, dtype: tf.DType | None = None, name: str | None = None) -> tf.Tensor:
        if not self.is_readable:
            raise _fixed_at_start(self.name)
        value = tf.convert_to_tensor(self.variable)
        return tf.cast(value, dtype) if dtype and dtype.is_floating else value

    def __float__(self) -> float:
        """The learner does not wait for its device. In a graph, this fails as a tensor does."""
        if self._assigned is not None and tf.executing_eagerly():
            return self._assigned
        return float(self.__tf_tensor__())

    def __bool__(self) -> bool:
        """A term that an agent leaves out at a weight of 0 must be there when the weight rises."""
        return True


def first_value(setting: float | ScheduledValue) -> float:
    """Gives a setting's value at the start of the run, also while the agent is being built."""
    return setting.first if isinstance(setting, ScheduledValue) else setting


def _as_tensor_does(method: str) -> Callable[..., tf.Tensor]:
    return lambda self, *others: getattr(self.__tf_tensor__(), method)(*others)


_BINARY = ("add", "sub", "mul", "truediv", "pow")
for _name in ("neg", "abs", "lt", "le", "gt", "ge", *_BINARY, *(f"r{name}" for name in _BINARY)):
    setattr(ScheduledValue, f"__{_name}__", _as_tensor_does(f"__{_name}__"))


class ScheduledSettings:
    def __init__(self, schedules: Mapping[str, Callable[[float], float]]) -> None:
        """Each schedule takes the share of the budget that is used."""
        self._schedules = schedules
        self._values = {name: ScheduledValue(name, at(0.0)) for name, at in schedules.items()}
        self.variables = {PREFIX + name: each.variable for name, each in self._values.items()}

    @contextlib.contextmanager
    def building(self, config: Config) -> Iterator[Config]:
        """Gives the config to build an agent from. A value that is read inside would never move."""
        bound: Any = copy.copy(config) if self._values else config
        for name, value in self._values.items():
            object.__setattr__(bound, name, value)
        parts = vars(bound.experience) if self._values else {}
        for value in tree.flatten([part for k, part in parts.items() if k not in _FREE_TO_MOVE]):
            if isinstance(value, ScheduledValue):
                raise _fixed_at_start(value.name)
        yield bound
        for value in self._values.values():
            value.is_readable = True

    def advance(self, progress: float) -> dict[str, float]:
        """Sets the values for this share of the budget, and gives them as metrics."""
        values = {name: at(progress) for name, at in self._schedules.items()}
        for name, value in values.items():
            self._values[name].assign(value)
        return {PREFIX + name: value for name, value in values.items()}


def _fixed_at_start(name: str) -> InputError:
    return InputError(
        f"agent.{name} cannot follow a schedule. It is read once, when the agent or its tables "
        "are built"
    )
