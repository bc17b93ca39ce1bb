"""Checkpoints number a Keras model's weights as Keras 2 lists them, on both stacks."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.agents import configure, make_agent
from volley import extend as vx
from volley.common.errors import InputError
from volley.rl.core import variables
from volley.rl.learning.dry_run import trace_agent
from volley.rl.networks import layers

keras = tf.keras.layers


class Block(keras.Layer):
    def __init__(self):
        super().__init__()
        self.norm, self.dense = keras.BatchNormalization(), keras.Dense(2)

    def call(self, x):
        return self.dense(self.norm(x))


class Model(tf.keras.Model):
    def __init__(self):
        super().__init__()
        self.scale = self.add_weight(name="scale", shape=[])
        self._first = keras.BatchNormalization()
        self.listed = [keras.BatchNormalization(), keras.Dense(2)]
        self.frozen = keras.Dense(2, trainable=False)
        self.inner = tf.keras.Sequential([keras.BatchNormalization(), Block(), keras.Dropout(0.5)])

    def call(self, x):
        for layer in (self._first, *self.listed, self.frozen, self.inner):
            x = layer(x)
        return x * self.scale


def trainable_first(norm, dense):
    return [norm.gamma, norm.beta, *dense.weights, norm.moving_mean, norm.moving_variance]


def test_the_weights_of_a_nested_model_keep_their_numbers():
    (model := Model())(tf.ones([1, 2]))
    norm, block, _ = model.inner.layers
    expected = [*model._first.weights, *trainable_first(*model.listed), *model.frozen.weights]
    expected += [*norm.weights, *trainable_first(block.norm, block.dense), model.scale]
    for number, weight in enumerate(expected):
        weight.assign(np.full(weight.shape, number, np.float32))
    stored = variables.read(variables.named_variables(model))
    assert {name: array.max() for name, array in stored.items()} == {str(n): n for n in range(23)}
    trained = variables.named_variables(model, only_trainable=True)
    assert list(map(int, trained)) == [0, 1, 4, 5, 6, 7, 12, 13, 16, 17, 18, 19, 22]


@pytest.mark.parametrize(("count", "names"), [(1, ["Variable"]), (2, ["0", "1"])])
def test_a_weight_with_no_name_has_one_path_however_many_came_before(count, names):
    for _ in range(2):
        layer = keras.Layer()
        for _ in range(count):
            layer.add_weight(shape=[1])
        assert list(variables.named_variables(layer)) == names


def test_an_agent_may_give_the_weights_of_keras_as_they_are():
    (layer := keras.Dense(1))(tf.ones([1, 2]))
    variables.write({"bias": layer.bias}, {"bias": np.float32([3])})
    assert variables.read({"bias": layer.bias})["bias"] == [3]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_public_dense_layer_is_volleys_own_and_fits_into_a_keras_model(precision):
    made = []
    for kind in (layers.Dense, vx.Dense):
        with layers.seeded(1):
            made.append(kind(3, noise_scale=0.5, precision=precision))
    (own, public), x, seed = made, tf.ones([4, 2]), tf.constant([1, 2])
    np.testing.assert_array_equal(public(x, seed), own(x, seed), strict=True)

    model = tf.keras.Sequential([public])
    with tf.GradientTape() as tape:
        y = model(x)
    found = variables.named_variables(model)
    assert list(found) == ["kernel", "bias", "kernel_noise", "bias_noise"]
    np.testing.assert_array_equal(tape.gradient(y, found["bias"]), [4, 4, 4])


class Plain(keras.Layer):
    def __init__(self, _observation):
        super().__init__()
        self.gain = tf.Variable(1.0, name="gain")

    def call(self, x):
        return tf.cast(x, tf.float32) * self.gain


def test_a_plain_variable_in_a_keras_layer_is_saved_or_else_refused():
    agent = make_agent(configure("CartPole-v1", agent__network=f"{__file__}:Plain"))
    if issubclass(keras.Layer, tf.Module):  # Keras 2 finds it
        trace_agent(agent)
        assert "encoder/custom/gain" in agent.policy
    else:
        with pytest.raises(InputError, match=r"gain:0 would be neither.* add_weight"):
            trace_agent(agent)
