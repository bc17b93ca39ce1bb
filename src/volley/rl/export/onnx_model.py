"""A policy as an ONNX model, with the same inputs and outputs as its SavedModel."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
import tf2onnx

from volley.common.errors import InputError, trying
from volley.rl.export.manifest import SEED
from volley.rl.export.policy import Policy
from volley.rl.export.tracing import tensor_specs

FILE = "policy.onnx"

_OPSET = 17


def save(policy: Policy, folder: Path) -> None:
    manifest = policy.manifest
    if SEED in manifest.inputs:
        raise InputError(
            f"{manifest.name} draws random numbers of its own, and ONNX has no seeded operations. "
            "Play a sample of a Categorical or a Gaussian, or leave out --onnx"
        )
    inputs = tensor_specs(manifest.inputs)

    def predict(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        return policy.function(**dict(zip(inputs, tensors, strict=True)))

    # It logs each operation that it does not know, and goes on. The checker names what is left.
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    with trying(f"converting {manifest.name} to ONNX"):
        model, _ = tf2onnx.convert.from_function(
            tf.function(predict, autograph=False),
            list(inputs.values()),
            opset=_OPSET,
            custom_rewriter=[_transpose_bytes],
        )
    try:
        onnx.checker.check_model(model)
    except onnx.checker.ValidationError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"ONNX cannot express {manifest.name} ({cause})") from error
    _declare_shapes(model, policy)
    (folder / FILE).write_bytes(model.SerializeToString())


def _transpose_bytes(graph: Any, nodes: list[Any]) -> list[Any]:
    """The image encoder moves four pixels as one word, and ONNX has no Bitcast."""
    for node in list(nodes):
        if node.type == "Bitcast" and (moving := node.inputs[0]).type == "Transpose":
            packing, order = moving.inputs
            if packing.type == "Bitcast":
                axes = np.append(order.get_tensor_value(), len(order.get_tensor_value()))
                longer = graph.make_const(f"{moving.name}/axes", axes)
                moved = graph.make_node(
                    "Transpose", [packing.input[0], longer.output[0]], skip_conversion=False
                )
                graph.replace_all_inputs(node.output[0], moved.output[0])
    return graph.get_nodes()


def _declare_shapes(model: onnx.ModelProto, policy: Policy) -> None:
    """Says that all share one batch axis, which the converter names anew for each."""
    signature = policy.manifest.inputs | policy.manifest.outputs
    for value in [*model.graph.input, *model.graph.output]:
        shape = ["batch", *signature[value.name].spec.shape]
        kind = value.type.tensor_type.elem_type
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(kind, shape))
