"""Draws indices in proportion to their weights."""

import numpy as np

# A wide tree needs few NumPy calls: four levels hold 16 million weights.
_FAN_OUT = 64


class SumTree:
    """Sums are always computed anew from their children, so rounding errors never build up."""

    def __init__(self, weights: np.ndarray) -> None:
        self._levels: list[np.ndarray] = []  # each is [nodes, children], from the leaves up
        while not self._levels or len(weights) > 1:
            level = np.pad(weights.astype(np.float64), (0, -len(weights) % _FAN_OUT))
            self._levels.append(level.reshape(-1, _FAN_OUT))
            weights = self._levels[-1].sum(axis=1)

    def set(self, indices: np.ndarray, weights: np.ndarray) -> None:
        """Takes distinct indices."""
        for level in self._levels:
            level.reshape(-1)[indices] = weights
            indices = np.unique(indices // _FAN_OUT)
            weights = level[indices].sum(axis=1)

    def sample(self, count: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Gives indices and their probabilities. An index of weight 0 is never drawn."""
        indices = np.zeros(count, np.int64)
        for level in reversed(self._levels):
            sums = level[indices].cumsum(axis=1)
            drawn = generator.random((count, 1)) * sums[:, -1:]
            indices = indices * _FAN_OUT + (sums > drawn).argmax(axis=1)
        return indices, self._levels[0].reshape(-1)[indices] / self._levels[-1].sum()
