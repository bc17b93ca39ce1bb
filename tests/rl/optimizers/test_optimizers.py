import numpy as np
import tensorflow as tf

from volley.rl.core.monitor import Monitor
from volley.rl.distributed.strategy import Strategy
from volley.rl.optimizers.optimizer import Optimizer
from volley.rl.optimizers.soap_refresher import SoapRefresher
from volley.rl.optimizers.update_rule import Coefficients


def descend(variable, loss, step, count, after_step=lambda: None):
    @tf.function(autograph=False)
    def once():
        with tf.GradientTape() as tape:
            value = loss(variable)
        step(value, tape)

    for _ in range(count):
        once()
        after_step()
    return loss(variable).numpy()


def our_step(variable, rate, name, **options):
    optimizer = Optimizer(
        {"kernel": variable}, name, Coefficients(0.9, 0.99, 1e-12), 0.5, **options
    )

    def step(loss, tape):
        optimizer.minimize(loss, tape, tf.constant(rate))

    strategy = Strategy(tf.distribute.OneDeviceStrategy("/CPU:0"))
    step.refresher = SoapRefresher([optimizer], strategy, Monitor())
    return step


def test_adam_matches_keras():
    ours, theirs = (tf.Variable(tf.random.stateless_normal([5, 20], [1, 2])) for _ in range(2))
    keras = tf.keras.optimizers.Adam(0.01, 0.9, 0.99, 1e-12, global_clipnorm=0.5)

    def loss(w):
        return tf.reduce_sum(tf.sin(3 * w))

    descend(ours, loss, our_step(ours, 0.01, "adam"), 30)
    descend(theirs, loss, lambda v, t: keras.apply_gradients([(t.gradient(v, theirs), theirs)]), 30)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_rotation_beats_adam_on_correlated_inputs():
    generator = np.random.default_rng(0)
    mixing = np.linalg.qr(generator.normal(size=(24, 24)))[0] * np.logspace(0, -2.5, 24)
    inputs = np.float32(generator.normal(size=(200, 24)) @ mixing.T)
    targets = inputs @ np.float32(generator.normal(size=(24, 16)))

    def final_loss(name):
        w = tf.Variable(tf.zeros([24, 16]))
        step = our_step(w, 0.05, name)

        def loss(w):
            return tf.reduce_mean((inputs @ w - targets) ** 2)

        return descend(w, loss, step, 250, lambda: step.refresher.count(1))

    assert final_loss("soap") < final_loss("adam") / 2


def test_centred_rmsprop_matches_keras_and_takes_a_rate_factor():
    ours, theirs = (tf.Variable(tf.random.stateless_normal([5, 20], [1, 2])) for _ in range(2))
    keras = tf.keras.optimizers.RMSprop(2e-3, 0.99, 0, 1e-12, centered=True, global_clipnorm=0.5)

    def loss(w):
        return tf.reduce_sum(tf.sin(3 * w))

    step = our_step(ours, 1e-3, "rmsprop", rate_factors={"kernel": 2})
    descend(ours, loss, step, 10)
    descend(theirs, loss, lambda v, t: keras.apply_gradients([(t.gradient(v, theirs), theirs)]), 10)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
