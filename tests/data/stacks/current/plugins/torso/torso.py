import tensorflow as tf

from volley import extend as vx


class Block(tf.keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.norm, self.dense = tf.keras.layers.BatchNormalization(), vx.Dense(6)

    def call(self, x):
        return self.dense(self.norm(x))


def torso(observation):
    layers = tf.keras.layers
    return tf.keras.Sequential([layers.Dense(6, "tanh"), layers.Dropout(0.5), Block()])
