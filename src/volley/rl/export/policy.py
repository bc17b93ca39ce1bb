"""An exported policy in memory: `Policy` for users to call, and `ExportedAgent` for evaluation."""

import contextlib
import secrets
import warnings
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import tensorflow as tf
import tree

from volley.common.errors import InputError
from volley.envs import masks, specs
from volley.envs.specs import ArraySpec, Nest
from volley.envs.statistics import NormalizingWrappers, check_alike
from volley.envs.step import Step
from volley.rl.core import actions
from volley.rl.core.agent import ActContext, Agent, Metrics, UpdateContext, Variables
from volley.rl.core.batch import Batch
from volley.rl.export.distribution import ActionDistribution
from volley.rl.export.manifest import DISTRIBUTIONS, SEED, Manifest, as_nests, by_name
from volley.rl.networks.distributions import MASKED, Distribution, EpsilonGreedy, Factored
from volley.rl.networks.last_action import with_last_action

_OPTIONAL = ("state", "is_first", masks.KEY)
_ALIGNMENT_BYTES = 64  # TensorFlow's kernels demand it


class Decision(NamedTuple):
    """What a `Policy` gives, as NumPy arrays. What the agent lacks is None."""

    action: Nest  # the distribution's mode, where there is one
    distribution: ActionDistribution | None
    value: np.ndarray | None
    state: Nest  # for the next call
    outputs: dict[str, np.ndarray]  # all that the graph gives, by name


class Policy:
    """An exported policy, as `load` gives it. Call it with one observation or a batch."""

    def __init__(self, manifest: Manifest, function: Any, owner: object) -> None:
        self.manifest = manifest
        self.function = function  # concrete, from the manifest's inputs to its outputs
        self._owner = owner  # of the variables, which a concrete function does not keep alive
        self.observation_spec, self.action_spec = manifest.spec.observation, manifest.spec.action

    def initial_state(self, batch_size: int) -> Nest:
        return tree.map_structure(
            lambda row: np.repeat(row[None], batch_size, 0), self.manifest.initial_state
        )

    def load_statistics(self, env: gymnasium.Env) -> None:
        """Freezes an environment's normalising wrappers at the statistics of training."""
        wrappers, statistics = NormalizingWrappers(env), self.manifest.spec.statistics
        check_alike(statistics, wrappers.take(), "this policy cannot play that environment")
        wrappers.load(statistics, freezes=True)

    def __call__(self, observation: Nest = None, state: Nest = None, **fields: Any) -> Decision:
        """Chooses actions for one observation, or a batch. With no state, an episode begins."""
        seed = fields.pop(SEED, None)
        given = {"observation": observation, "state": state, **fields}
        takes_mask = masks.KEY in self.manifest.inputs
        if takes_mask and given.get(masks.KEY) is not None:
            given[masks.KEY] = self._as_flags(given[masks.KEY])
        inputs, is_batch = self._to_inputs({key: x for key, x in given.items() if x is not None})
        rows = len(next(iter(inputs.values())))
        defaults = {
            "state": self.initial_state(rows),
            "is_first": np.full(rows, state is None),
            SEED: np.array([secrets.randbits(62) if seed is None else seed, 0], np.int64),
        }
        if masks.KEY in inputs:
            masks.checked(self.action_spec, inputs[masks.KEY], False, masks.KEY)
        elif takes_mask:
            defaults[masks.KEY] = all_legal(self.manifest, rows)
        outputs = self.run(by_name(self.manifest.inputs, defaults) | inputs)
        choices = _distribution(self.manifest, tree.map_structure(tf.constant, outputs))
        distribution = choices and ActionDistribution(choices, self.action_spec, is_batch)
        if not is_batch:
            outputs = {name: array[0] for name, array in outputs.items()}
        action, state = _action_and_state(self.manifest, outputs)
        return Decision(action, distribution or None, outputs.get("value"), state, outputs)

    def run(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Takes exactly the manifest's inputs."""
        tensors = {name: _as_tensor(array) for name, array in inputs.items()}
        return {name: tensor.numpy() for name, tensor in self.function(**tensors).items()}

    def _as_flags(self, given: Any) -> Any:
        """One mask may come in any of the forms that an environment gives."""
        with contextlib.suppress(InputError):
            return masks.read(self.action_spec, given, masks.KEY)
        return given

    def _to_inputs(self, given: dict[str, Nest]) -> tuple[dict[str, np.ndarray], bool]:
        """Gives a batch of the graph's inputs, and whether they came as a batch."""
        names = {info.path: name for name, info in self.manifest.inputs.items() if name != SEED}
        needs = {path[0] for path in names}
        # The rest of a step is ignored, so that one loop can play any policy.
        given = {k: x for k, x in given.items() if k in needs or k not in Step._fields}
        wanted = {
            path: self.manifest.inputs[name].spec
            for path, name in names.items()
            if path[0] in given or path[0] not in _OPTIONAL
        }
        passed = dict(_leaves(given, (), wanted))
        if passed.keys() == wanted.keys():
            first = next(iter(wanted))
            leading = passed[first].shape[: max(passed[first].ndim - len(wanted[first].shape), 0)]
            cast = {names[path]: _cast(passed[path], s, leading) for path, s in wanted.items()}
            if len(leading) < 2 and all(leading) and all(x is not None for x in cast.values()):
                for path, spec in wanted.items():
                    specs.check_categories(spec, passed[path], "/".join(map(str, path)))
                return cast, bool(leading)  # type: ignore[return-value]
        raise InputError(self._describe_mismatch(passed))

    def _describe_mismatch(self, passed: dict[tuple, np.ndarray]) -> str:
        def line(path: tuple, dtype: np.dtype, shape: tuple) -> str:
            return f"  {'/'.join(map(str, path))}: {dtype}[{', '.join(map(str, shape))}]"

        lines = ["this call fits no signature. Passed:"]
        lines += [line(path, x.dtype, x.shape) for path, x in passed.items()] or ["  nothing"]
        for title, leading in (("one observation", ()), ("a batch of N > 0", ("N",))):
            lines.append(f"Accepted, for {title}:")
            lines += [
                line(path, spec.dtype, (*leading, *spec.shape))
                + (" (optional)" if path[0] in _OPTIONAL else "")
                for name, (path, spec) in self.manifest.inputs.items()
                if name != SEED
            ]
        return "\n".join(lines)


class ExportedAgent(Agent):
    """With the same seeds, it plays the games that the exported agent plays in evaluation."""

    def __init__(self, exported: Policy) -> None:
        super().__init__(exported.manifest, exported.manifest.spec)
        self.exported = exported

    @property
    def policy(self) -> Variables:
        return {}

    @property
    def state(self) -> Variables:
        return {}

    def initial_state(self, batch_size: int) -> Nest:
        return tree.map_structure(tf.constant, self.exported.initial_state(batch_size))

    def act(self, step: Step, state: Nest, context: ActContext) -> tuple[Nest, Nest, Nest]:
        manifest, rows = self.exported.manifest, step.reward.shape[0]
        inputs = by_name(manifest.inputs, {**step._asdict(), "state": state, SEED: context.seed})
        if masks.KEY in manifest.inputs and masks.KEY not in inputs:
            inputs[masks.KEY] = tf.constant(all_legal(manifest, rows))
        outputs = {
            name: tf.ensure_shape(x, [rows, *manifest.outputs[name].spec.shape])
            for name, x in self.exported.function(**inputs).items()
        }
        action, state = _action_and_state(manifest, outputs)
        if manifest.plays_samples and (choices := _distribution(manifest, outputs)):
            sample = choices.sample_discrete if isinstance(choices, Factored) else choices.sample
            action = actions.from_choice(self.spec.action, sample(context.seed))
        return action, (), with_last_action(state, action)

    def update(self, minibatch: Batch, context: UpdateContext) -> Metrics:
        raise InputError("an exported policy cannot be trained")


def all_legal(manifest: Manifest, rows: int) -> np.ndarray:
    """Gives the mask for a caller that has none."""
    warnings.warn(
        f"this policy was trained with an {masks.KEY}. Without one, it may play illegally",
        stacklevel=3,
    )
    return np.ones((rows, *manifest.inputs[masks.KEY].spec.shape), bool)


def _as_tensor(array: np.ndarray) -> tf.Tensor:
    """Shares the memory of screens where it can: a copy would add a tenth to their inference."""
    is_shareable = array.dtype == np.uint8 and array.flags.c_contiguous and array.flags.writeable
    if is_shareable and array.ctypes.data % _ALIGNMENT_BYTES == 0:
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    return tf.constant(array)


def _distribution(manifest: Manifest, outputs: dict[str, tf.Tensor]) -> Distribution | None:
    kind = DISTRIBUTIONS.get(manifest.distribution or "")
    if kind is None:
        return None
    fields = {"counts": tuple(masks.choice_counts(manifest.spec.action)), **outputs}
    if kind is EpsilonGreedy and masks.KEY in manifest.inputs:
        fields["mask"] = ~(outputs["q_values"] <= MASKED)
    return kind(**{name: fields[name] for name in kind._fields if name in fields})


def _action_and_state(manifest: Manifest, outputs: dict[str, Any]) -> tuple[Nest, Nest]:
    structure = {"action": manifest.spec.action, "next_state": manifest.initial_state}
    nests = as_nests(manifest.outputs, outputs, structure)
    return nests["action"], nests["next_state"]


def _leaves(nest: Nest, path: tuple, known: dict[tuple, ArraySpec]) -> list[tuple[tuple, Any]]:
    """Flattens a nest in which an array may be a list of numbers."""
    has_parts = any(each[: len(path)] == path != each for each in known)
    if isinstance(nest, dict):
        children = list(nest.items())
    elif isinstance(nest, tuple | list) and (has_parts or not nest):
        children = list(zip(getattr(nest, "_fields", range(len(nest))), nest, strict=True))
    else:
        try:
            return [(path, np.asarray(nest))]
        except ValueError:  # its rows differ in length
            return [(path, np.empty(len(nest), object))]
    return [leaf for key, child in children for leaf in _leaves(child, (*path, key), known)]


def _cast(array: np.ndarray, spec: ArraySpec, leading: tuple[int, ...]) -> np.ndarray | None:
    """Gives a batch of the spec's dtype, or None if the shape differs or a value would change."""
    kinds = "biuf" if spec.dtype.kind == "f" else "biu"  # floats for pixels are scaled by mistake
    if array.shape != specs.with_leading(spec, *leading).shape or array.dtype.kind not in kinds:
        return None
    cast = array.astype(spec.dtype, copy=False)
    is_lossless = cast is array or spec.dtype.kind == "f" or np.array_equal(cast, array)
    return cast.reshape(*(leading or [1]), *spec.shape) if is_lossless else None
