"""Finds NaN and infinity in an update's metrics, and in the batch that caused them."""

import numpy as np

from volley.envs.specs import Nest, by_path


class NotFiniteError(ArithmeticError):
    """An update gave NaN or infinity, so the agent's weights are no longer to be trusted."""

    def __init__(self, message: str, batch: Nest) -> None:
        super().__init__(message)
        self.batch = batch


def fields_not_finite(batch: Nest) -> str:
    leaves = ((path, np.asarray(leaf)) for path, leaf in by_path(batch).items())
    return ", ".join(
        path
        for path, leaf in leaves
        if leaf.dtype.kind not in "biu" and not np.isfinite(leaf).all()
    )


def check_finite(metrics: dict[str, float], batch: Nest) -> None:
    faults = [f"{name} is {value}" for name, value in metrics.items() if not np.isfinite(value)]
    if faults:
        fields = fields_not_finite(batch)
        source = f" (the batch came with such values in {fields})" if fields else ""
        raise NotFiniteError(", ".join(faults) + source, batch)
