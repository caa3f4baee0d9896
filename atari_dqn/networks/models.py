"""The papers' Q-networks, as one family of Keras models."""

import dataclasses
import functools
import itertools
import math
from typing import Annotated, Any, Literal

import gin
import keras
import numpy as np
import tensorflow as tf
from msgspec import Meta

from atari_dqn.config.ranges import Positive, Size
from atari_dqn.networks.architecture import Architecture
from atari_dqn.networks.layers import Convolution, NoisyDense, RowMajorDense, SubtractBackground
from atari_dqn.runtime.errors import SettingError

RowCount = Annotated[int, Meta(ge=0, le=1000)]


@gin.configurable
@dataclasses.dataclass(frozen=True)
class QModel(Architecture):
    """Builds models that read pixels in 0..255, or vectors. The defaults are Mnih et al. 2015's."""

    crop_rows: tuple[RowCount, RowCount] = (0, 0)  # From the top and from the bottom.
    subtract_background: bool = False
    frame_differences: bool = False
    input_gain: Positive = 1.0
    convolutions: tuple[tuple[Size, Size, Size], ...] = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
    convolution_biases: bool = True  # Without them, a blank spot gives no response.
    padding: Literal["valid", "same"] = "valid"
    dense_units: tuple[Size, ...] = (512,)
    layer_norm: bool = False
    dueling: bool = False
    separate_streams: bool = False  # Value and advantage each have their own dense layers.
    noise: Annotated[float, Meta(ge=0, le=10)] = 0.0  # Above 0, noisy dense layers' sigma_0.
    # Biases and the last layer. Random initial Q-values would bias the max in the targets.
    start_at_zero: bool = False
    initializer: Literal["fan_in_uniform", "glorot_uniform", "he_normal"] = "fan_in_uniform"
    dense_initializer: Literal["fan_in_uniform", "glorot_uniform", "he_normal", None] = None
    pool_sizes: tuple[Size, ...] = ()  # Of max-pooling after the first convolutions. 1 is none.

    def __call__(
        self,
        observation_shape: tuple[int, ...],
        num_outputs: int,
        dtype: str = "float32",
        atoms: int = 1,
    ) -> keras.Model:
        """Returns a model from [batch, *observation_shape] to [batch, atoms * num_outputs].

        `dtype` is that of the convolutions and hidden matrices. The rest is float32.
        """
        self._get_input_shape(observation_shape)
        frames = keras.Input(observation_shape, dtype=dtype, name="frames")
        features = self._build_encoder(frames, dtype)
        if not self.dueling:
            outputs = self._build_stream(features, atoms * num_outputs, dtype)
            return keras.Model(frames, outputs, name="q_model")
        if self.separate_streams:
            value = self._build_stream(features, atoms, dtype, "value_")
            advantages = self._build_stream(features, atoms * num_outputs, dtype, "advantage_")
            parts = [keras.layers.Reshape((atoms, -1))(part) for part in (value, advantages)]
            streams = keras.layers.Concatenate()(parts)
        else:
            streams = self._build_stream(features, atoms * (1 + num_outputs), dtype)
        return keras.Model(
            frames, _combine_dueling_streams(streams, num_outputs, atoms), name="q_model"
        )

    def supports_bfloat16(self, observation_spec: tf.TensorSpec) -> bool:
        return observation_spec.dtype == tf.uint8  # bfloat16 holds pixels exactly, but not floats.

    def build_model(
        self, observation_spec: Any, num_actions: int, atoms: int = 1, dtype: str = "float32"
    ) -> keras.Model:
        return self(tuple(observation_spec.shape), num_actions, dtype, atoms)

    def _build_encoder(self, x: Any, dtype: str) -> Any:
        if x.ndim == 4 or self._needs_images:
            x = self.convert_to_image(x, dtype)
        if any(self.crop_rows):
            x = keras.layers.Cropping2D((self.crop_rows, (0, 0)), dtype=dtype, name="crop")(x)
        if self.subtract_background:
            x = SubtractBackground(dtype=dtype, name="foreground")(x)
        if not self.convolutions:
            scale = self.input_gain / (255 if x.ndim == 4 else 1)
            x = keras.layers.Rescaling(scale, dtype=dtype, name="scale")(x)
        for number, ((filters, size, stride), pool_size) in enumerate(self._stages, start=1):
            x = Convolution(
                filters,
                size,
                stride,
                input_mix=self._compute_input_mix(x.shape[-1]) if number == 1 else None,
                padding=self.padding,
                use_bias=self.convolution_biases,
                dtype=dtype,
                name=f"convolution_{number}",
                **self._get_initializers(size * size * x.shape[-1], self.initializer),
            )(x)
            if pool_size > 1:
                x = keras.layers.MaxPooling2D(pool_size, dtype=dtype, name=f"pool_{number}")(x)
        return keras.layers.Reshape((math.prod(x.shape[1:]),), dtype=dtype, name="flatten")(x)

    def _build_stream(self, x: Any, outputs: int, dtype: str, prefix: str = "") -> Any:
        """Adds the hidden dense layers and a linear one."""
        initializer = self.dense_initializer or self.initializer
        noisy = functools.partial(NoisyDense, initial_noise=self.noise)
        for number, units in enumerate(self.dense_units, start=1):
            x = (noisy if self.noise else RowMajorDense)(
                units,
                activation=None if self.layer_norm else "relu",
                dtype=dtype,
                name=f"{prefix}dense_{number}",
                **self._get_initializers(x.shape[-1], initializer),
            )(x)
            if self.layer_norm:
                x = keras.layers.LayerNormalization(epsilon=1e-5, name=f"{prefix}norm_{number}")(x)
                x = keras.layers.ReLU(name=f"{prefix}relu_{number}")(x)
        zeros = {"kernel_initializer": "zeros"}
        initializers = (
            zeros if self.start_at_zero else self._get_initializers(x.shape[-1], initializer)
        )
        head = noisy if self.noise else keras.layers.Dense
        return head(outputs, name=f"{prefix}head", **initializers)(x)

    def _compute_input_mix(self, frames: int) -> np.ndarray:
        """Scales pixels and, if asked, makes each older frame the change that followed it."""
        mix = np.eye(frames)
        if self.frame_differences:
            mix[:, :-1] = np.diff(mix, axis=1)
        return mix * self.input_gain / 255

    def _get_initializers(self, fan_in: int, initializer: str) -> dict[str, Any]:
        if initializer == "glorot_uniform":
            return {}  # Keras' default, with zero biases.
        if initializer == "he_normal":
            # Keras' own would take a row-major kernel's fan-out for its fan-in.
            return {"kernel_initializer": keras.initializers.RandomNormal(0, (2 / fan_in) ** 0.5)}
        limit = fan_in**-0.5
        random_weights = ["kernel"] if self.start_at_zero else ["kernel", "bias"]
        return {
            f"{name}_initializer": keras.initializers.RandomUniform(-limit, limit)
            for name in random_weights
        }

    @property
    def _stages(self) -> list[tuple[tuple[int, int, int], int]]:
        """Each convolution with its pool size."""
        pool_sizes = itertools.chain(self.pool_sizes, itertools.repeat(1))
        return list(zip(self.convolutions, pool_sizes, strict=False))

    @property
    def _needs_images(self) -> bool:
        return bool(any(self.crop_rows) or self.subtract_background or self.convolutions)

    def _get_input_shape(self, observation_shape: tuple[int, ...]) -> tuple[int, ...]:
        """Validates the settings, and returns the shape that the encoder reads."""
        shape = self.get_image_shape(observation_shape) if self._needs_images else observation_shape
        if len(shape) != 3 and self._needs_images:
            raise SettingError(
                f"The observations are vectors of shape {observation_shape}, which can have no "
                "crop, background or convolutions. Bind QModel.convolutions = [].",
                *(
                    f"QModel.{name}"
                    for name in ("crop_rows", "subtract_background", "convolutions")
                ),
            )
        if self.frame_differences and not self.convolutions:
            raise SettingError(
                "frame_differences needs at least one convolution.",
                "QModel.frame_differences",
                "QModel.convolutions",
            )
        if len(self.pool_sizes) > len(self.convolutions):
            raise SettingError(
                f"pool_sizes has {len(self.pool_sizes)} entries, but convolutions has only "
                f"{len(self.convolutions)}.",
                "QModel.pool_sizes",
                "QModel.convolutions",
            )
        if self.separate_streams and not self.dueling:
            raise SettingError(
                "separate_streams needs dueling = True.",
                "QModel.separate_streams",
                "QModel.dueling",
            )
        return shape

    def estimate_size(self, observation_shape: tuple[int, ...]) -> tuple[int, int]:
        """Leaves out the last layer."""
        input_shape = self._get_input_shape(observation_shape)
        *sides, channels = input_shape
        if any(self.crop_rows):
            sides[0] -= sum(self.crop_rows)
        weights, outputs = 0, [math.prod(observation_shape)]
        for (filters, size, stride), pool_size in self._stages:
            extent = size if self.padding == "valid" else 1
            sides = [(side - extent) // stride + 1 for side in sides]
            weights += (size * size * channels + self.convolution_biases) * filters
            outputs.append(math.prod(sides) * filters)
            if pool_size > 1:
                sides = [side // pool_size for side in sides]
                outputs.append(math.prod(sides) * filters)
            channels = filters
        if min(sides, default=1) < 1:
            height, width, _ = input_shape
            raise SettingError(
                f"crop_rows, convolutions and pool_sizes reduce a {height}x{width} image to an "
                "empty output.",
                "QModel.convolutions",
                "QModel.pool_sizes",
                "QModel.crop_rows",
                "Atari.screen_height",
                "Atari.screen_width",
            )
        copies = (1 + self.separate_streams) * (2 if self.noise else 1)
        for units in self.dense_units:
            weights += copies * (outputs[-1] + 1) * units
            outputs.append(units)
        return weights, sum(outputs)


def _combine_dueling_streams(streams: Any, actions: int, atoms: int) -> Any:
    """Q = value + advantage - mean advantage (Wang et al. 2016), as one fixed product."""
    combine = keras.layers.Dense(actions, use_bias=False, trainable=False, name="dueling")
    rows = keras.ops.reshape(streams, (-1, 1 + actions))
    outputs = keras.ops.reshape(combine(rows), (-1, atoms * actions))
    combine.set_weights([np.vstack([np.ones(actions), np.eye(actions) - 1 / actions])])
    return outputs
