"""Models for policy gradients. They map named inputs to named outputs.

    in     frames, and any state: vectors that are zero at an episode's start
    out    logits, baseline, and each state's next value under its own name

A state with an output `NAME_std` is an action too: its next value is sampled from a Gaussian.
"""

from typing import Any

import keras
import tensorflow as tf
import tensorflow_probability as tfp

from atari_dqn.networks.architecture import Architecture
from atari_dqn.networks.bridge import KerasNetwork
from atari_dqn.runtime.errors import SettingError


def build_policy_model(
    architecture: Architecture, observation_spec: tf.TensorSpec, num_actions: int
) -> keras.Model:
    """A model with one output gives the logits, and a second one like it the baseline."""
    model = architecture.build_model(observation_spec, num_actions)
    if isinstance(model.output, dict):
        _check_names(model)
        return model
    frames = keras.Input(observation_spec.shape, name="frames")
    critic = architecture.build_model(observation_spec, 1)
    model.name, critic.name = "policy", "value"
    return keras.Model({"frames": frames}, {"logits": model(frames), "baseline": critic(frames)})


def add_probabilities(model: keras.Model) -> keras.Model:
    """Returns `model` as it is exported, with probabilities in place of logits."""
    outputs = {name: x for name, x in model.output.items() if not name.endswith("_std")}
    outputs["probabilities"] = keras.ops.softmax(outputs.pop("logits"))
    return keras.Model(model.input, outputs, name=model.name)


class PolicyNetwork(KerasNetwork):
    """To TF-Agents, a sampled state is an action that returns as part of the next observation."""

    def __init__(
        self, model: keras.Model, observation_spec: tf.TensorSpec, action_spec: Any
    ) -> None:
        states = {
            name: tf.TensorSpec(x.shape[1:]) for name, x in model.input.items() if name != "frames"
        }
        sampled = {name: spec for name, spec in states.items() if f"{name}_std" in model.output}
        super().__init__(lambda: model, {"frames": observation_spec, **states})
        self._input_tensor_spec = {"frames": observation_spec, **sampled}
        self._state_spec = {name: spec for name, spec in states.items() if name not in sampled}
        self._output_spec = {"action": action_spec, **sampled}
        self.sampled_state_names = tuple(sampled)

    def call(
        self, inputs: Any, step_type: Any = None, network_state: Any = (), training: bool = False
    ) -> tuple[Any, Any]:
        outputs = self.model({**inputs, **dict(network_state)}, training=training)
        return self.create_distributions(outputs), {name: outputs[name] for name in self.state_spec}

    def create_distributions(self, outputs: dict[str, tf.Tensor]) -> dict[str, Any]:
        normal = tfp.distributions.Normal
        return {
            "action": tfp.distributions.Categorical(outputs["logits"], dtype=tf.int64),
            **{
                name: normal(outputs[name], outputs[f"{name}_std"])
                for name in self.sampled_state_names
            },
        }

    def unroll(self, episodes: dict[str, tf.Tensor], training: bool) -> dict[str, tf.Tensor]:
        """Returns the outputs over whole `episodes`. Both are [episodes, steps, ...]."""
        episode_count, step_count = tf.unstack(tf.shape(episodes["frames"])[:2])
        names = ["logits", "baseline", *self.state_spec]
        names += [name + suffix for name in self.sampled_state_names for suffix in ("", "_std")]
        if not self.state_spec:
            flat = {name: tf.reshape(x, (-1, *x.shape[2:])) for name, x in episodes.items()}
            outputs = self.model(flat, training=training)
            return {
                name: tf.reshape(
                    outputs[name], (episode_count, step_count, *outputs[name].shape[1:])
                )
                for name in names
            }

        def run_step(previous: dict[str, Any], inputs: dict[str, Any]) -> dict[str, tf.Tensor]:
            state = {name: previous[name] for name in self.state_spec}
            outputs = self.model({**inputs, **state}, training=training)
            return {name: outputs[name] for name in names}

        zeros = {
            name: tf.zeros((episode_count, *self.model.output[name].shape[1:])) for name in names
        }
        time_major = tf.scan(run_step, tf.nest.map_structure(_swap_first_axes, episodes), zeros)
        return tf.nest.map_structure(_swap_first_axes, time_major)


def _swap_first_axes(x: tf.Tensor) -> tf.Tensor:
    return tf.transpose(x, (1, 0, *range(2, x.shape.rank)))


def _check_names(model: keras.Model) -> None:
    if not isinstance(model.input, dict) or "frames" not in model.input:
        raise SettingError(
            "A model with named outputs needs named inputs, 'frames' among them.", "Reinforce.model"
        )
    expected = {name: x.shape for name, x in model.input.items() if name != "frames"}
    for name, shape in {**expected, "baseline": (None, 1)}.items():
        if name not in model.output or model.output[name].shape != shape:
            raise SettingError(
                f"The model needs an output {name!r} of shape {shape}.", "Reinforce.model"
            )
