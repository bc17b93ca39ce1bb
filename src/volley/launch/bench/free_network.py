"""A network that costs next to nothing, as a real one would on a large enough accelerator."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from volley.envs.specs import ArraySpec

# The last layer and the optimiser cost in proportion to a network, so they shrink with it.
SETTINGS: Mapping[str, Any] = {
    "agent.network": f"{__name__}:FewPixels",
    "agent.hidden_units": 8,
    "agent.optimizer": "adam",
}


class FewPixels(tf.Module):
    def __init__(self, _observation: ArraySpec) -> None:
        super().__init__()

    def __call__(self, stacks: tf.Tensor) -> tf.Tensor:
        return tf.cast(stacks[:, :, 40, 40:44], tf.float32) / 255
