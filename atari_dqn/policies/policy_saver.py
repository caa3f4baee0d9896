"""Writes a policy directory: a SavedModel that needs TensorFlow and nothing else."""

import contextlib
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import msgspec
import tensorflow as tf
from tf_agents.policies.policy_saver import POLICY_SPECS_PBTXT
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import PolicyStep, StepType, TimeStep, Trajectory

from atari_dqn.networks.export import convert_to_builtin_layers, sync_builtin_layers
from atari_dqn.policies.metadata import KERAS_MODEL_FILE, PolicyMetadata, write_metadata
from atari_dqn.policies.policy import call_model, get_action_scores
from atari_dqn.runtime import files, graphs


class PolicySaver:
    """Saves `model`'s weights as they are at each `save`, with `metadata`. It traces only once.

    `step_spec` is the collect policy's trajectory spec. TF-Agents' own PolicySaver would also store
    distributions, which load only where TensorFlow Probability has been imported.
    """

    def __init__(self, model: keras.Model, step_spec: Trajectory, metadata: PolicyMetadata) -> None:
        self._model, self._metadata = model, metadata
        self._builtin_model = convert_to_builtin_layers(model)
        step_spec = tensor_spec.from_spec(step_spec)
        inputs = model.input if isinstance(model.input, dict) else {}
        states = {
            name: tf.TensorSpec(x.shape[1:], name=name)
            for name, x in inputs.items()
            if name != "frames"
        }
        self._specs = {"collect_data_spec": step_spec, "policy_state_spec": states or ()}
        self._module = _create_serving_module(self._builtin_model, step_spec, states)

    def save(self, directory: Path, steps: int, updates: int) -> None:
        sync_builtin_layers(self._model, self._builtin_model)
        self._module.train_step.assign(updates)
        with files.replace_directory(directory) as staging:
            with convert_op_errors():
                tf.saved_model.save(self._module, str(staging), signatures=self._module.serve)
                tensor_spec.to_pbtxt_file(str(staging / POLICY_SPECS_PBTXT), self._specs)
            self._builtin_model.save(staging / KERAS_MODEL_FILE)
            _compress_archive(staging / KERAS_MODEL_FILE)
            metadata = msgspec.structs.replace(self._metadata, steps=steps, updates=updates)
            write_metadata(staging, metadata)


@contextlib.contextmanager
def convert_op_errors() -> Iterator[None]:
    """TensorFlow reports a failed write, as to a full disk, with an error of its own."""
    try:
        yield
    except tf.errors.OpError as error:
        raise OSError(error.message) from error


def _compress_archive(path: Path) -> None:
    """A .keras file is a zip, which Keras reads compressed but does not write so."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def _create_serving_module(
    model: keras.Model, step_spec: Trajectory, states: dict[str, tf.TensorSpec]
) -> tf.Module:
    def add_batch_dim(spec: tf.TensorSpec, name: str) -> tf.TensorSpec:
        return tf.TensorSpec((None, *spec.shape), spec.dtype, name)

    def to_tf_function(function: Any, *signature: Any) -> Any:
        return tf.function(function, input_signature=signature, autograph=False)

    def serve(frames: tf.Tensor, state: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        outputs = module.forward(tf.cast(frames, tf.float32), state)
        return {"action": tf.argmax(get_action_scores(outputs), axis=-1), **outputs}

    def select_action(time_step: TimeStep, policy_state: Any = ()) -> PolicyStep:
        keep_mask = tf.cast(time_step.step_type != StepType.FIRST, tf.float32)
        state = {name: tf.einsum("b,b...->b...", keep_mask, policy_state[name]) for name in states}
        outputs = graphs.pad_single_example_batch(module.serve)(time_step.observation, state)
        return PolicyStep(outputs["action"], {name: outputs[name] for name in states} or (), ())

    def get_initial_state(batch_size: tf.Tensor) -> Any:
        return {name: tf.zeros((batch_size, *spec.shape)) for name, spec in states.items()} or ()

    state_specs = {name: add_batch_dim(spec, name) for name, spec in states.items()}
    time_step = TimeStep(
        *(add_batch_dim(getattr(step_spec, name), name) for name in TimeStep._fields)
    )
    module = tf.Module()
    float_spec = tf.TensorSpec((None, *step_spec.observation.shape), tf.float32)
    module.forward = to_tf_function(
        lambda *inputs: call_model(model, *inputs), float_spec, state_specs
    )
    module.serve = to_tf_function(
        serve, add_batch_dim(step_spec.observation, "frames"), state_specs
    )
    # The rest is what TF-Agents' SavedModelPyTFEagerPolicy expects.
    module.action = to_tf_function(select_action, time_step, state_specs or ())
    module.get_initial_state = to_tf_function(get_initial_state, tf.TensorSpec((), tf.int32))
    module.model_variables = [variable.value for variable in model.variables]
    module.train_step = tf.Variable(0, dtype=tf.int64, trainable=False)
    module.get_train_step = to_tf_function(lambda: module.train_step.read_value())
    module.get_metadata = to_tf_function(lambda: {})
    return module
