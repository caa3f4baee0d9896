"""The networks and their gin settings. A location is as in `networks.attention`."""

import abc
import dataclasses
from typing import Annotated, Any

import gin
import keras
import numpy as np
from keras import layers, ops
from msgspec import Meta

from atari_dqn.config.ranges import Positive
from atari_dqn.digits.readers import ConvolutionalReader, GlimpseReader, Reader
from atari_dqn.digits.symbols import SYMBOL_COUNT
from atari_dqn.networks.attention import glimpse_network, retina, update_core
from atari_dqn.runtime.errors import SettingError

Units = Annotated[int, Meta(ge=1, le=4096)]
KernelSize = Annotated[int, Meta(ge=1, le=16)]
Convolutions = tuple[tuple[Units, KernelSize, KernelSize], ...]  # Filters, size and stride.

_WHERE_UNITS = 32
_CONTEXT_POOL_SIZE = 4
_CONTEXT_CONVOLUTIONS = ((16, 5, 2), (16, 3, 2))
_CONTEXT_UNITS = 128
_PHASE_GAIN = 3.0  # Its 2 inputs would be lost among the core's.
# Pixels per unit of a location head's output.
_MOVE_PIXELS, _FIRST_MOVE_PIXELS = 3.0, 6.0


class DigitModel(abc.ABC):
    """The value of `DigitExperiment.model`."""

    @abc.abstractmethod
    def build_reader(self, image_shape: tuple[int, ...], positions: int) -> Reader: ...


@dataclasses.dataclass(frozen=True)
class GlimpseModel(DigitModel):
    """What RAM and DRAM share: the retina, the glimpse network, and the core that classifies."""

    glimpses: Annotated[int, Meta(ge=1, le=16)] = 6  # Per symbol.
    patch_size: Annotated[int, Meta(ge=1, le=64)] = 12
    patches: Annotated[int, Meta(ge=1, le=8)] = 3
    convolutions: Convolutions = ()
    glimpse_units: Units = 192
    core_units: Units = 256
    location_std: Positive = 3.0  # Pixels.
    random_locations: bool = False
    # If True, the wider patches bypass the convolutions, since their pixels have another scale.
    convolve_finest_only: bool = False

    def build_reader(self, image_shape: tuple[int, ...], positions: int) -> Reader:
        images = keras.Input(image_shape, name="images")
        location, phase = keras.Input((2,), name="location"), keras.Input((2,), name="phase")
        is_first, is_last = phase[:, :1], phase[:, 1:]  # Among the glimpses of one symbol.
        pixel_size = 2 / np.array(image_shape[:2], np.float32)

        zeros = 0 * images[:, 0, 0, :1]
        context = self._encode_context(images, zeros)
        first_state = {
            "cores": [ops.tile(zeros, (1, self.core_units)), *context[1:]],
            "mean": _apply_head(context[-1], 2) * (_FIRST_MOVE_PIXELS * pixel_size),
            "baseline": _apply_head(context[-1], 2),
        }
        old_cores = [keras.Input(core.shape[1:]) for core in first_state["cores"]]
        features = self._encode_glimpse(images, location)
        cores = [update_core(features, old_cores[0] * (1 - is_first))]
        for old_core in old_cores[1:]:
            cores += [update_core(layers.Concatenate()([cores[-1], _PHASE_GAIN * phase]), old_core)]
        # Moving on to the next symbol has little in common with looking closer at this one.
        emitted = is_last * _apply_head(cores[-1], 4) + (1 - is_last) * _apply_head(cores[-1], 4)
        next_state = {
            "cores": cores,
            # A move follows from the glimpse alone, and so is learned sooner than a position.
            "mean": location + emitted[:, :2] * (_MOVE_PIXELS * pixel_size),
            "baseline": emitted[:, 2:],
            "logits": _apply_head(cores[0], SYMBOL_COUNT),
        }
        inputs = {"images": images, "location": location, "phase": phase, "cores": old_cores}
        location_std = tuple((self.location_std * pixel_size).tolist())
        return GlimpseReader(
            keras.Model(images, first_state, name="start"),
            keras.Model(inputs, next_state, name="step"),
            self.list_glimpse_counts(positions),
            None if self.random_locations else location_std,
        )

    def list_glimpse_counts(self, positions: int) -> list[int]:
        return [self.glimpses] * positions

    def _encode_context(self, images: Any, zeros: Any) -> list[Any]:
        """Returns `zeros`, and the first value of each core above the one that classifies."""
        return [zeros]

    def _encode_glimpse(self, images: Any, location: Any) -> Any:
        glimpse = retina(images.shape[1:], self.patch_size, self.patches)([images, location])
        if self.convolutions:
            convolved_count = 1 if self.convolve_finest_only else self.patches
            channels = layers.Permute((2, 3, 1, 4))(glimpse[:, :convolved_count])
            features = layers.Reshape((self.patch_size, self.patch_size, -1))(channels)
            for filters, size, stride in self.convolutions:
                if size > features.shape[1]:
                    name = f"{type(self).__name__}.convolutions"
                    message = f"{name} has a kernel of {size} for an input of {features.shape[1]}."
                    raise SettingError(message, name, f"{type(self).__name__}.patch_size")
                features = layers.Conv2D(filters, size, stride, activation="relu")(features)
            parts = [features] + [glimpse[:, i] for i in range(convolved_count, self.patches)]
            glimpse = ops.concatenate([layers.Reshape((1, -1))(part) for part in parts], axis=-1)
        units = self.glimpse_units, _WHERE_UNITS, self.glimpse_units
        return glimpse_network(glimpse.shape[1:], *units)([glimpse, location])


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Ram(GlimpseModel):
    """The recurrent attention model of Mnih et al. 2014. It sees nothing but its glimpses."""

    def build_reader(self, image_shape: tuple[int, ...], positions: int) -> Reader:
        if positions > 1:
            message = f"Ram reads one digit, but the task has up to {positions}. Use @Dram()."
            raise SettingError(message, "DigitExperiment.model")
        return super().build_reader(image_shape, positions)


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Dram(GlimpseModel):
    """The deep recurrent attention model of Ba et al. 2015.

    A second core emits the locations. A coarse view of the image starts it, and the classifier
    cannot read it.
    """

    glimpses: Annotated[int, Meta(ge=1, le=16)] = 2
    search_glimpses: Annotated[int, Meta(ge=0, le=16)] = 0  # More for the first digit.
    emission_units: Units = 64

    def list_glimpse_counts(self, positions: int) -> list[int]:
        return [self.search_glimpses + self.glimpses] + [self.glimpses] * (positions - 1)

    def _encode_context(self, images: Any, zeros: Any) -> list[Any]:
        coarse = layers.AveragePooling2D(_CONTEXT_POOL_SIZE)(images)
        features = layers.Dense(_CONTEXT_UNITS, "relu")(_convolve(coarse, _CONTEXT_CONVOLUTIONS))
        return [zeros, _apply_normalized_dense(features, self.emission_units)]


@gin.configurable
@dataclasses.dataclass(frozen=True)
class ConvolutionalBaseline(DigitModel):
    """Sees the whole image, and has a softmax for each position, after Goodfellow et al. 2014."""

    convolutions: Convolutions = ((24, 5, 2), (48, 3, 2), (64, 3, 1), (96, 3, 2))
    dense_units: tuple[Units, ...] = (256, 256)

    def build_reader(self, image_shape: tuple[int, ...], positions: int) -> Reader:
        images = keras.Input(image_shape, name="images")
        features = _convolve(images, self.convolutions)
        for units in self.dense_units:
            features = _apply_normalized_dense(features, units)
        logits = _apply_head(features, positions * SYMBOL_COUNT)
        logits = layers.Reshape((positions, SYMBOL_COUNT))(logits)
        return ConvolutionalReader(keras.Model(images, logits, name="convolutional_baseline"))


def _convolve(features: Any, convolutions: Convolutions) -> Any:
    for filters, size, stride in convolutions:
        features = layers.Conv2D(
            filters, size, stride, "same", activation="relu", kernel_initializer="he_normal"
        )(features)
    return layers.Flatten()(features)


def _apply_normalized_dense(features: Any, units: int) -> Any:
    return layers.ReLU()(layers.LayerNormalization()(layers.Dense(units)(features)))


def _apply_head(features: Any, units: int) -> Any:
    return layers.Dense(units, kernel_initializer="zeros")(features)
