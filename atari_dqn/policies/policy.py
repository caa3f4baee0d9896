"""A loaded policy."""

from __future__ import annotations  # Or inspect.signature fails on the types imported late.

import functools
import shutil
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from atari_dqn.policies.metadata import KERAS_MODEL_FILE, copy_policy
from atari_dqn.policies.stored_task import load_task
from atari_dqn.runtime import graphs, imports
from atari_dqn.runtime.errors import UserError

if TYPE_CHECKING:
    import keras
    from tf_agents.policies.py_policy import PyPolicy

Arrays = dict[str, np.ndarray]


class Policy:
    """The greedy policy in `directory`, with its `task` and its metadata, `card`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        # A live run replaces `directory`, and TensorFlow would read a path with [ or * as a glob.
        self.snapshot_directory = Path(tempfile.mkdtemp(prefix="atari_dqn_policy_"))
        weakref.finalize(self, shutil.rmtree, self.snapshot_directory, ignore_errors=True)
        self.card = copy_policy(directory, self.snapshot_directory)
        self.task = load_task(self.card)
        self._saved_model = tf.saved_model.load(str(self.snapshot_directory))
        signature = self._saved_model.signatures["serving_default"]
        self._input_specs = specs = signature.structured_input_signature[1]
        self._call_signature = lambda inputs: signature(**inputs)
        self._batch_graph = graphs.trace_numpy_function(
            graphs.pad_single_example_batch(self._call_signature), specs, single_threaded=True
        )

    def initial_state(self) -> Arrays:
        """Returns the policy state at an episode's start. It is empty unless recurrent."""
        return {
            name: np.zeros(spec.shape[1:], np.float32)
            for name, spec in self._input_specs.items()
            if name != "frames"
        }

    def run(self, frames: np.ndarray, state: Arrays | None = None) -> Arrays:
        """Returns all outputs, which are the next `state`, for one observation or a batch."""
        frames, spec = np.asarray(frames), self._input_specs["frames"]
        shape = tuple(spec.shape[1:])
        if not np.can_cast(frames.dtype, spec.dtype.name, "same_kind") or (
            frames.shape[-len(shape) :] != shape
        ):
            raise ValueError(
                f"This policy takes {spec.dtype.name} frames of shape {shape}, "
                f"but got {frames.dtype} of shape {frames.shape}."
            )
        given = {**(state or {}), "frames": frames}
        if not given.keys() >= self._input_specs.keys():
            raise ValueError("This policy is recurrent. Call run(frames, state).")
        inputs = {
            name: np.asarray(given[name], spec.dtype.as_numpy_dtype).reshape(-1, *spec.shape[1:])
            for name, spec in self._input_specs.items()
        }
        outer_shape = frames.shape[: -len(shape)]
        outputs = (self._batch_graph if outer_shape else self._single_graph)(inputs)
        return {name: x.reshape((*outer_shape, *x.shape[1:])) for name, x in outputs.items()}

    @functools.cached_property
    def _single_graph(self) -> Callable[[Arrays], Arrays]:
        """XLA takes a second to compile, and then a third of oneDNN's time for one observation."""
        zeros = {
            name: np.zeros((1, *spec.shape[1:]), spec.dtype.as_numpy_dtype)
            for name, spec in self._input_specs.items()
        }
        specs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), zeros)
        serve = graphs.trace_numpy_function(
            self._call_signature, specs, single_threaded=True, jit_compile=True
        )
        try:
            with imports.suppress_stderr():
                serve(zeros)
        except tf.errors.OpError:  # The user's model has an op that XLA lacks.
            return self._batch_graph
        return serve

    def q_values(self, frames: np.ndarray) -> np.ndarray:
        """Returns [..., actions] for `frames`, one observation or a batch."""
        return self.run(frames)["q_values"]

    def act(self, frames: np.ndarray) -> np.ndarray:
        """Returns the greedy action for `frames`, as an index into `card.actions`."""
        return self.run(frames)["action"][()]

    def get_differentiable_model(self) -> Callable[[tf.Tensor, dict[str, Any]], dict[str, Any]]:
        """Returns a function from a float32 batch and its state to the model's outputs."""
        if self.card.format_version == 1:  # Its SavedModel takes only uint8.
            return functools.partial(call_model, self.keras_model)
        return self._saved_model.forward

    @functools.cached_property
    def keras_model(self) -> keras.Model:
        import keras  # Slow, and most commands do without it.

        try:
            path = self.snapshot_directory / KERAS_MODEL_FILE
            return keras.saving.load_model(path, compile=False, safe_mode=True)
        except (TypeError, ValueError) as error:
            raise UserError(
                f"Keras cannot rebuild the model in {self.directory}. Your own layers must be "
                "registered with keras.saving.register_keras_serializable, and their module named "
                "with --import."
            ) from error

    def as_tf_agents(self) -> PyPolicy:
        """Returns the policy for TF-Agents' drivers, with a batched environment."""
        imports.import_quietly("tf_agents")
        from tf_agents.policies.py_tf_eager_policy import SavedModelPyTFEagerPolicy

        return SavedModelPyTFEagerPolicy(
            str(self.snapshot_directory), load_specs_from_pbtxt=True, batch_time_steps=False
        )


def call_model(model: keras.Model, frames: tf.Tensor, state: dict[str, Any]) -> dict[str, Any]:
    """Returns the outputs of an exported `model` by name. An unnamed output is the Q-values."""
    if isinstance(model.output, dict):
        return model({"frames": frames, **state})
    return {"q_values": model(frames)}


def get_action_scores(outputs: dict[str, Any]) -> Any:
    """Returns the output that ranks the actions."""
    return outputs["q_values" if "q_values" in outputs else "probabilities"]
