"""Model factories: the built-in architectures, and an adapter for the user's function."""

import abc
import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from atari_dqn.environments.task import ImageFormat
from atari_dqn.runtime.errors import SettingError

# (observation shape, number of outputs) -> model
ModelBuilder = Callable[..., keras.Model]

_SETTINGS = ("Dqn.model", "Reinforce.model")


class Architecture(abc.ABC):
    # None: an observation of three axes is [height, width, channels], with values in 0..255.
    image_format: ImageFormat | None = None

    @abc.abstractmethod
    def __call__(self, observation_shape: tuple[int, ...], num_outputs: int) -> keras.Model: ...

    def supports_bfloat16(self, observation_spec: tf.TensorSpec) -> bool:
        return False

    def estimate_size(self, observation_shape: tuple[int, ...]) -> tuple[int, int]:
        """Returns the number of weights, and of activations per example, or 0 where unknown."""
        return 0, 0

    def build_model(
        self, observation_spec: Any, num_actions: int, atoms: int = 1, dtype: str = "float32"
    ) -> keras.Model:
        """Returns a functional model of [batch, atoms * num_actions], actions varying fastest."""
        return self(tuple(observation_spec.shape), atoms * num_actions)

    def get_image_shape(self, observation_shape: tuple[int, ...]) -> tuple[int, ...]:
        """Returns [height, width, channels], or `observation_shape` if it is not an image's."""
        if self.image_format and self.image_format.is_ambiguous:
            raise SettingError(
                f"The channels of observations of shape {self.image_format.shape} could be on the "
                "first or the last axis. Bind Gymnasium.data_format to 'channels_first' or "
                "'channels_last'.",
                "Gymnasium.id",
            )
        return self.image_format.image_shape if self.image_format else observation_shape

    def convert_to_image(self, x: Any, dtype: str = "float32") -> Any:
        """Adds the layers that make observations `x` [batch, height, width, channels] in 0..255."""
        if (image := self.image_format) is None:
            return x
        if x.shape[1:] != image.shape:
            x = keras.layers.Reshape(image.shape, dtype=dtype, name="unflatten")(x)
        if image.axes != tuple(sorted(image.axes)):
            x = keras.layers.Permute([a + 1 for a in image.axes], dtype=dtype, name="transpose")(x)
        if x.shape[1:] != image.image_shape:
            x = keras.layers.Reshape(image.image_shape, dtype=dtype, name="join_channels")(x)
        if (image.low, image.high) != (0, 255):
            scale = 255 / (image.high - image.low)
            x = keras.layers.Rescaling(scale, -image.low * scale, dtype=dtype, name="to_pixels")(x)
        return x


def to_architecture(builder: ModelBuilder, image_format: ImageFormat | None) -> Architecture:
    """Returns `builder` as an `Architecture` that reads observations of `image_format`."""
    architecture = copy.copy(builder) if isinstance(builder, Architecture) else _UserModel(builder)
    object.__setattr__(architecture, "image_format", image_format)
    return architecture


@dataclasses.dataclass(frozen=True)
class _UserModel(Architecture):
    builder: ModelBuilder

    def __call__(self, observation_shape: tuple[int, ...], num_outputs: int) -> keras.Model:
        model = self.builder(observation_shape, num_outputs)
        if not isinstance(model, keras.Model):
            type_name = f"{type(model).__module__}.{type(model).__name__}"
            raise SettingError(
                f"The function must return a Keras 3 model (`import keras`), not a {type_name}.",
                *_SETTINGS,
            )
        if isinstance(model, keras.Function) and isinstance(model.output, dict):
            outputs = model.output.get("logits")
        else:
            # Sequential and subclassed models become functional ones.
            frames = keras.Input(observation_shape, name="frames")
            try:
                outputs = model(frames)
            except ValueError as error:
                raise SettingError(
                    f"The model cannot take observations of shape {observation_shape}: {error}",
                    *_SETTINGS,
                ) from error
            model = keras.Model(frames, outputs)
        if (shape := getattr(outputs, "shape", None)) != (None, num_outputs):
            raise SettingError(
                f"The model's output must have shape (None, {num_outputs}), but has {shape}. Size "
                "the last layer by the function's second argument.",
                *_SETTINGS,
            )
        try:
            keras.saving.serialize_keras_object(model)  # Fails now, and not at the first export.
        except (NotImplementedError, TypeError) as error:
            cause = " ".join(str(error).split("Example:")[0].split())
            raise SettingError(f"Keras cannot save the model. {cause}", *_SETTINGS) from error
        return model
