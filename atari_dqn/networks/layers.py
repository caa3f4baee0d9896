"""Custom layers. Each converts to a built-in Keras layer for export."""

import abc
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from atari_dqn.networks.onednn_ops import convolve, matmul_transposed


class ExportableLayer(abc.ABC):
    """A layer that has a built-in equivalent, so that exported models need only Keras."""

    name: str

    @abc.abstractmethod
    def create_builtin_layer(self) -> keras.Layer:
        """Returns a built-in layer of the same name."""

    @abc.abstractmethod
    def get_builtin_weights(self) -> list[Any]:
        """Returns the weights with which that layer computes what this one computes now."""

    @abc.abstractmethod
    def load_builtin_layer(self, layer: keras.Layer) -> None:
        """Takes the weights with which this layer computes what the built-in `layer` does."""


class Convolution(keras.layers.Conv2D, ExportableLayer):
    """A convolution with ReLU.

    `input_mix` is a fixed matrix applied to each pixel's channels first. It is multiplied into the
    kernel, which is hundreds of times smaller than a batch of screens.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int,
        stride: int,
        input_mix: np.ndarray | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(filters, kernel_size, stride, activation="relu", **kwargs)
        self._input_mix = input_mix

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        kernel = self._get_mixed_kernel()
        bias = self.bias if self.use_bias else tf.zeros(self.filters, kernel.dtype)
        return convolve(inputs, kernel, bias, self.strides[0], self.padding)

    def create_builtin_layer(self) -> keras.Layer:
        shape = self.filters, self.kernel_size, self.strides, self.padding
        return keras.layers.Conv2D(
            *shape, activation="relu", use_bias=self.use_bias, name=self.name
        )

    def get_builtin_weights(self) -> list[Any]:
        return [self._get_mixed_kernel(), *self.weights[1:]]

    def load_builtin_layer(self, layer: keras.Layer) -> None:
        kernel, *bias = layer.get_weights()
        if self._input_mix is not None:
            kernel = np.linalg.solve(self._input_mix, kernel)
        self.set_weights([kernel, *bias])

    def _get_mixed_kernel(self) -> tf.Tensor:
        kernel = tf.convert_to_tensor(self.kernel)
        if self._input_mix is None:
            return kernel
        if np.array_equal(self._input_mix, self._input_mix[0, 0] * np.eye(kernel.shape[2])):
            return tf.cast(self._input_mix[0, 0] * tf.cast(kernel, tf.float32), kernel.dtype)
        mixed = tf.matmul(self._input_mix.astype(np.float32), tf.cast(kernel, tf.float32))
        return tf.cast(mixed, kernel.dtype)


class RowMajorDense(keras.layers.Layer, ExportableLayer):
    """A dense layer with a row of weights per unit, which nearly halves its forward pass."""

    def __init__(
        self,
        units: int,
        activation: str | None = None,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.activation = keras.activations.get(activation)
        self._initializers = kernel_initializer, bias_initializer

    def build(self, input_shape: tuple[int, ...]) -> None:
        kernel, bias = self._initializers
        self.kernel = self.add_weight((self.units, input_shape[-1]), kernel, name="kernel")
        self.bias = self.add_weight((self.units,), bias, name="bias")

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape[0], self.units

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return self.activation(self._compute_preactivation(inputs))

    def create_builtin_layer(self) -> keras.Layer:
        return keras.layers.Dense(self.units, self.activation, name=self.name)

    def get_builtin_weights(self) -> list[Any]:
        return [self.kernel.numpy().T, self.bias]

    def load_builtin_layer(self, layer: keras.Layer) -> None:
        self.kernel.assign(layer.kernel.numpy().T)
        self.bias.assign(layer.bias)

    def _compute_preactivation(self, inputs: tf.Tensor) -> tf.Tensor:
        # The gradient of tf.nn.bias_add would add up the batch in bfloat16, which stalls at 256.
        return matmul_transposed(inputs, tf.convert_to_tensor(self.kernel)) + self.bias


class NoisyDense(RowMajorDense):
    """Fortunato et al. 2018, with new factorised noise in each pass. It exports its mean."""

    def __init__(self, units: int, initial_noise: float = 0.5, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self._initial_noise = initial_noise
        self.seed_generator = keras.random.SeedGenerator()

    def build(self, input_shape: tuple[int, ...]) -> None:
        super().build(input_shape)
        start = keras.initializers.Constant(self._initial_noise / input_shape[-1] ** 0.5)
        self.kernel_noise = self.add_weight(self.kernel.shape, start, name="kernel_noise")
        self.bias_noise = self.add_weight(self.bias.shape, start, name="bias_noise")

    def _compute_preactivation(self, inputs: tf.Tensor) -> tf.Tensor:
        normal = keras.random.normal(
            (sum(self.kernel.shape),), seed=self.seed_generator, dtype="float32"
        )
        noise = tf.cast(tf.sign(normal) * tf.sqrt(tf.abs(normal)), inputs.dtype)
        out_noise, in_noise = tf.split(noise, self.kernel.shape)
        # The noisy matrix is never formed: its two factors scale the inputs and the outputs.
        scaled = matmul_transposed(inputs * in_noise, tf.convert_to_tensor(self.kernel_noise))
        return super()._compute_preactivation(inputs) + (scaled + self.bias_noise) * out_noise


class SubtractBackground(keras.layers.Layer, ExportableLayer):
    """Subtracts a fixed image from each frame, which leaves what moves."""

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.background = self.add_weight(
            name="background", shape=input_shape[1:], initializer="zeros", trainable=False
        )

    def adapt(self, stacks: np.ndarray) -> None:
        """Takes the mean of the newest frames as the background."""
        mean = stacks[..., -1:].mean(axis=0).round()  # Whole numbers are exact in bfloat16.
        self.background.assign(np.broadcast_to(mean, self.background.shape))

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return inputs - self.background

    def create_builtin_layer(self) -> keras.Layer:
        mean = self.background.numpy()[..., 0]
        return keras.layers.Normalization(
            axis=(1, 2), mean=mean.tolist(), variance=np.ones_like(mean).tolist(), name=self.name
        )

    def get_builtin_weights(self) -> list[Any]:
        return []  # The background never changes once adapted.

    def load_builtin_layer(self, layer: keras.Layer) -> None:
        self.background.assign(np.broadcast_to(layer.mean[0], self.background.shape))


def adapt_backgrounds(model: keras.Model, observations: np.ndarray) -> None:
    for layer in model.layers:
        if isinstance(layer, keras.Function):
            adapt_backgrounds(layer, observations)
        elif isinstance(layer, SubtractBackground):
            layer.adapt(keras.Model(model.input, layer.input)(observations).numpy())
