"""What one core can emulate, infer and train, with bare ale-py and plain Keras.

None of Volley's own environments, networks or optimisers are used here, so that the limit which
follows from these rates does not move when Volley does.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from ale_py.vector_env import AtariVectorEnv

from volley.launch.system import cores, runtime
from volley.rl.distributed.devices import PrecisionChoice, acting_precision, choose_device

_EMULATORS = 16
_INFERENCE_BATCH = 32
_TURNS = 4
_CONVOLUTIONS = {
    "axial": [(16, 8, 4), (48, 4, 2)],
    "small": [(16, 8, 4), (32, 4, 2)],
    "nature": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
}


class Work(NamedTuple):
    network: str
    minibatch_size: int
    passes: float  # how often each step is trained on
    target_passes: int = 0  # forward passes with no gradient that an update needs besides


def measure(game: str, work: Work, precision: PrecisionChoice, seconds: float) -> dict[str, float]:
    """Gives each stage's steps per second. Takes over this process: call it in a child."""
    cores.keep_to_one()
    runtime.start_tensorflow(threads=1, uses_gpu=False)
    generator = np.random.default_rng(0)
    emulate, actions = _emulators(game)
    infer = tf.function(_model(work.network, actions, acting_precision(precision)), autograph=False)
    model, optimizer = _model(work.network, actions, precision), tf.keras.optimizers.Adam(1e-4)

    @tf.function(autograph=False)
    def train(pixels: tf.Tensor, *later_pixels: tf.Tensor) -> None:
        target = 1 + sum(tf.cast(model(later), tf.float32) / 100 for later in later_pixels)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(tf.cast(model(pixels), tf.float32) - target))
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))

    few, *many = (
        tf.constant(generator.integers(256, size=(size, 84, 84, 4), dtype=np.uint8))
        for size in (_INFERENCE_BATCH, *[work.minibatch_size] * (1 + work.target_passes))
    )
    stages: dict[str, tuple[int, Callable[[], object]]] = {
        "emulate": (_EMULATORS, emulate),
        "infer": (_INFERENCE_BATCH, lambda: infer(few)),
        "train": (work.minibatch_size, lambda: train(*many)),
    }
    # In turns, so that a passing disturbance falls on all stages alike.
    rates: dict[str, list[float]] = {name: [] for name in stages}
    for _ in range(_TURNS):
        for name, (steps, call) in stages.items():
            rates[name].append(steps * _calls_per_second(call, seconds / _TURNS / len(stages)))
    return {name: float(np.median(each)) for name, each in rates.items()}


def emulate_alone(game: str, seconds: float) -> float:
    """Gives the steps per second of one thread."""
    return _EMULATORS * _calls_per_second(_emulators(game)[0], seconds)


def _emulators(game: str) -> tuple[Callable[[], object], int]:
    """Gives a function that steps them all at random, and the number of actions."""
    generator, envs = np.random.default_rng(0), AtariVectorEnv(game, _EMULATORS, num_threads=1)
    envs.reset()
    actions = len(envs.ale.get_action_set())
    return lambda: envs.step(generator.integers(actions, size=_EMULATORS)), actions


def _calls_per_second(call: Callable[[], object], seconds: float) -> float:
    call()
    calls, start = 0, time.perf_counter()
    while not calls or time.perf_counter() - start < seconds:
        call()
        calls += 1
    return calls / (time.perf_counter() - start)


def _model(network: str, actions: int, precision: PrecisionChoice) -> "tf.keras.Model":
    is_mixed = choose_device("cpu", precision).precision == "bfloat16"
    tf.keras.mixed_precision.set_global_policy("mixed_bfloat16" if is_mixed else "float32")
    layers = tf.keras.layers
    pixels = tf.keras.Input((84, 84, 4), dtype="uint8")
    x = layers.Rescaling(1 / 255)(pixels)
    if network == "resnet":
        for filters in (16, 32, 32):
            x = layers.MaxPool2D(3, 2, "same")(layers.Conv2D(filters, 3, padding="same")(x))
            for _ in range(2):
                y = layers.Conv2D(filters, 3, padding="same", activation="relu")(layers.ReLU()(x))
                x += layers.Conv2D(filters, 3, padding="same")(y)
        x = layers.ReLU()(x)
    else:
        for filters, size, stride in _CONVOLUTIONS[network]:
            x = layers.Conv2D(filters, size, stride, activation="relu")(x)
    if network == "axial":
        x = layers.Lambda(lambda x: tf.concat([tf.reduce_sum(x, 1), tf.reduce_sum(x, 2)], 1))(x)
    x = layers.Dense(512 if network == "nature" else 256, activation="relu")(layers.Flatten()(x))
    return tf.keras.Model(pixels, layers.Dense(actions + 1)(x))
