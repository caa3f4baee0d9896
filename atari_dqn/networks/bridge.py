"""Makes a Keras 3 model a TF-Agents Network, which is a Keras 2 layer."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from tf_agents.networks import network


class KerasNetwork(network.Network):
    """Calls the model that `build_model()` returns, on batches of `input_tensor_spec`.

    It takes a factory, so that `copy()` gets weights of its own.
    """

    def __init__(
        self, build_model: Callable[[], keras.Model], input_tensor_spec: Any, name: str = "keras"
    ) -> None:
        super().__init__(input_tensor_spec, state_spec=(), name=name)
        # Keras 2 must not try to track a Keras 3 object.
        object.__setattr__(self, "model", build_model())
        # Some models make their weights only when first called.
        outputs = self.model(tf.nest.map_structure(_create_zero_batch, self.input_tensor_spec))
        self._output_spec = tf.nest.map_structure(_get_unbatched_spec, outputs)
        # Without these the Network has no variables, and target copies silently do nothing.
        self._model_variables = [weight.value for weight in self.model.weights]
        self.built = True

    def create_variables(self, input_tensor_spec: Any = None, **kwargs: Any) -> Any:
        # The base method samples the spec at random, which fails on uint8 under NumPy 2.
        return self._output_spec

    @property
    def trainable_weights(self) -> list[tf.Variable]:
        return [weight.value for weight in self.model.trainable_weights]

    @property
    def non_trainable_weights(self) -> list[tf.Variable]:
        return [weight.value for weight in self.model.non_trainable_weights]

    @property
    def losses(self) -> list[tf.Tensor]:
        return self.model.losses

    def call(
        self, inputs: Any, step_type: Any = None, network_state: Any = (), training: bool = False
    ) -> tuple[Any, Any]:
        return self.model(inputs, training=training), network_state


def _create_zero_batch(spec: tf.TensorSpec) -> tf.Tensor:
    return tf.zeros((1, *spec.shape), spec.dtype)


def _get_unbatched_spec(tensor: tf.Tensor) -> tf.TensorSpec:
    return tf.TensorSpec(tensor.shape[1:], tensor.dtype)
