"""A policy as a folder: a TensorFlow SavedModel, with the manifest beside it."""

from pathlib import Path

import tensorflow as tf

from volley.common import linux
from volley.common.errors import InputError
from volley.rl.export import manifest
from volley.rl.export.policy import Policy
from volley.rl.export.tracing import tensor_specs

_SIGNATURE = "serving_default"


def save(policy: Policy, folder: Path) -> None:
    """Stores only the variables that acting reads."""
    root = tf.Module()
    root.weights = list(policy.function.variables)
    signatures = {_SIGNATURE: policy.function}
    signature = policy.manifest.inputs
    if initial := manifest.by_name(signature, {"state": policy.manifest.initial_state}):

        def initial_state(batch_size: tf.Tensor) -> dict[str, tf.Tensor]:
            return {name: tf.repeat(row[None], batch_size, 0) for name, row in initial.items()}

        size = tf.TensorSpec([], tf.int32, "batch_size")
        function = tf.function(initial_state, autograph=False)
        signatures["initial_state"] = function.get_concrete_function(size)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    try:
        tf.saved_model.save(root, str(folder), signatures, options)
    except tf.errors.OpError as error:  # such as a full disk
        raise OSError(error.message) from error
    manifest.write(folder, policy.manifest)


def load(folder: Path) -> Policy:
    described = manifest.read(folder)
    with linux.plain_path(folder) as plain:  # TensorFlow would glob a name such as run[1]
        try:
            root = tf.saved_model.load(str(plain))
            function = root.signatures[_SIGNATURE]
        except Exception as error:  # a damaged file raises errors of every kind
            cause = str(error).strip().partition("\n")[0].replace(str(plain), str(folder))
            raise InputError(f"the SavedModel in {folder} is damaged ({cause})") from error
    fits = function.structured_input_signature[1] == tensor_specs(described.inputs)
    if not fits or function.structured_outputs.keys() != described.outputs.keys():
        raise InputError(
            f"the SavedModel in {folder} is not the one that {manifest.FILE} describes"
        )
    return Policy(described, function, root)
