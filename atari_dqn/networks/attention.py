"""The recurrent model of visual attention (Mnih et al. 2014), in built-in Keras layers.

A location is (row, column), from -1 at the top left to 1 at the bottom right.
"""

import dataclasses
from typing import Annotated, Any

import gin
import keras
import numpy as np
from keras import layers, ops
from msgspec import Meta

from atari_dqn.config.ranges import Positive, Size
from atari_dqn.networks.architecture import Architecture
from atari_dqn.runtime.errors import SettingError

_CORE_GAIN = 0.5  # Keeps the recurrent input smaller than the glimpse's at first.
_LOCATION_GAIN = 0.7  # Slows the drift to the edges, where tanh is flat and learning stops.


@gin.configurable
@dataclasses.dataclass(frozen=True)
class AttentionModel(Architecture):
    """Builds one step, from `frames`, `location` and `core` to logits and the next state."""

    patch_size: Annotated[int, Meta(ge=1, le=64)] = 6
    patches: Annotated[int, Meta(ge=1, le=8)] = 3
    what_units: Size = 128
    where_units: Size = 128
    glimpse_units: Size = 256
    core_units: Size = 256
    location_std: Positive = 0.1

    def __call__(self, observation_shape: tuple[int, ...], num_outputs: int) -> keras.Model:
        image_shape = self.get_image_shape(observation_shape)
        if len(image_shape) != 3:
            message = f"AttentionModel needs images, but observations have shape {image_shape}."
            raise SettingError(message, "Reinforce.model")
        frames = keras.Input(observation_shape, name="frames")
        location = keras.Input((2,), name="location")
        core = keras.Input((self.core_units,), name="core")

        image = self.convert_to_image(frames)
        glimpse = retina(image_shape, self.patch_size, self.patches)([image, location])
        units = self.what_units, self.where_units, self.glimpse_units
        features = glimpse_network(glimpse.shape[1:], *units)([glimpse, location])
        new_core = update_core(features, core, name="recurrent_core")

        def create_head(name: str, units: int) -> keras.Layer:
            return layers.Dense(units, kernel_initializer="zeros", name=f"{name}_head")

        # The location's gradient is mostly noise, and would dominate the action's in the core.
        raw_location = create_head("location", 2)(ops.stop_gradient(new_core))
        next_location = ops.tanh(_LOCATION_GAIN * raw_location)
        outputs = {
            "logits": create_head("action", num_outputs)(new_core),
            "baseline": create_head("baseline", 1)(new_core),
            "core": new_core,
            "location": next_location,
            "location_std": ops.zeros_like(next_location) + self.location_std,
            # For rendering.
            "glimpse": glimpse,
            "glimpse_centre": _to_pixel_coordinates(location, image_shape),
        }
        inputs = {"frames": frames, "location": location, "core": core}
        return keras.Model(inputs, outputs, name="attention_model")


def retina(screen_shape: tuple[int, ...], size: int, patches: int) -> keras.Model:
    """Returns a model from [batch, *screen_shape] and [batch, 2] to the glimpses at the locations.

    They are [batch, patches, size, size, channels]. Each patch is twice as wide as the one before,
    and averaged down to `size`. Pixels outside the screen are 0.
    """
    screens, location = keras.Input(screen_shape), keras.Input((2,))
    centre = _to_pixel_coordinates(location, screen_shape)

    def look_up_matrices(axis: int) -> Any:
        """Returns, for each centre, the matrices that crop and downsample `axis`."""
        table = _compute_averaging_matrices(screen_shape[axis], size, patches)
        lookup = layers.Embedding(len(table), table[0].size, trainable=False)
        matrices = ops.reshape(lookup(centre[:, axis]), (-1, *table.shape[1:]))
        lookup.set_weights([table.reshape(len(table), -1)])
        return matrices

    rows = ops.einsum("bpiy,byxc->bpixc", look_up_matrices(0), screens)
    glimpse = ops.einsum("bpjx,bpixc->bpijc", look_up_matrices(1), rows)
    return keras.Model([screens, location], glimpse, name="retina")


def glimpse_network(
    glimpse_shape: tuple[int, ...], what_units: int = 128, where_units: int = 128, units: int = 256
) -> keras.Model:
    """Returns a model from [batch, *glimpse_shape] and [batch, 2] locations to [batch, units]."""
    glimpse, location = keras.Input(glimpse_shape), keras.Input((2,))
    patches = layers.Reshape((glimpse_shape[0], -1))(glimpse)
    # Averaging dims a small object in the wide patches. This restores its contrast.
    patches = layers.LayerNormalization(center=False, scale=False)(patches)
    what = layers.Dense(what_units, "relu", name="what")(layers.Flatten()(patches))
    # With Keras' default weights, the 2 inputs would have a tenth of the patches' scale.
    where = layers.Dense(
        where_units,
        "relu",
        kernel_initializer=keras.initializers.RandomNormal(stddev=1.5),
        bias_initializer=keras.initializers.RandomNormal(stddev=0.5),
        name="where",
    )(location)
    joined = layers.Dense(units, "relu", name="join")(layers.Concatenate()([what, where]))
    return keras.Model([glimpse, location], joined, name="glimpse_network")


def update_core(features: Any, core: Any, name: str | None = None) -> Any:
    """Returns the next value of the recurrent `core`, from new layers."""
    joined = layers.Concatenate()([features, _CORE_GAIN * core])
    new_core = layers.Dense(core.shape[1], name=name)(joined)
    return layers.ReLU()(layers.LayerNormalization()(new_core))


def _to_pixel_coordinates(location: Any, screen_shape: tuple[int, ...]) -> Any:
    """Returns the nearest corner between pixels, as (rows above it, columns left of it)."""
    halves = np.array(screen_shape[:2], np.float32) / 2
    return ops.cast(ops.round((ops.clip(location, -1, 1) + 1) * halves), "int32")


def _compute_averaging_matrices(length: int, size: int, patches: int) -> np.ndarray:
    """Returns [centre, patch, cell, pixel]: the weight of that pixel in that cell."""
    centre, patch, cell, pixel = np.ogrid[: length + 1, :patches, :size, :length]
    scale = 2**patch
    first_pixel = centre - size * scale // 2
    return ((pixel - first_pixel) // scale == cell) / scale
