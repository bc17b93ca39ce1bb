"""Devices, and training on several of them with `tf.distribute`."""
