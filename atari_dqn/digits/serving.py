"""The functions that evaluate a digit model, and that its SavedModel holds."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from atari_dqn.digits.datasets import Examples
from atari_dqn.digits.readers import Reader
from atari_dqn.digits.symbols import END, decode_symbols
from atari_dqn.runtime import graphs

NO_DIGIT = -1

_NOISE_TABLE_ROWS = 1009


def create_serving_module(
    readers: Sequence[Reader], image_shape: tuple[int, ...], location_samples: int
) -> tuple[tf.Module, dict[str, int]]:
    """Returns a module of two functions, and each one's FLOP per image. It shares the weights.

    `serving_default` joins the forward and any backward reader, each averaged over
    `location_samples` passes. `single_pass` runs the forward reader once, at its mean locations.
    """
    module, flop_per_image = tf.Module(), {}
    module.model_variables = [weight.value for reader in readers for weight in reader.weights]

    def trace_signature(used_readers: Sequence[Reader], samples: int) -> tuple[object, int]:
        read = graphs.pad_single_example_batch(functools.partial(_read, used_readers, samples))
        spec = tf.TensorSpec((None, *image_shape), tf.uint8, "images")
        function = tf.function(lambda images: read(images), [spec], autograph=False)
        return function, max(samples, 1) * sum(reader.count_flop() for reader in used_readers)

    default = single = trace_signature(readers[:1], 0)
    if location_samples or len(readers) > 1:
        default = trace_signature(readers, location_samples)
    module.serving_default, flop_per_image["serving_default"] = default
    module.single_pass, flop_per_image["single_pass"] = single
    return module, flop_per_image


def find_misread_images(read: Callable, examples: Examples) -> np.ndarray:
    """Returns whether the signature `read` gets any digit or the length wrong, for each image."""
    expected = np.where(examples.symbols == END, NO_DIGIT, examples.symbols)
    return (read(examples.images)["digits"].numpy() != expected).any(axis=1)


def scale_pixels(images: tf.Tensor) -> tf.Tensor:
    return tf.cast(images, tf.float32) / 255


def _read(readers: Sequence[Reader], samples: int, images: tf.Tensor) -> dict[str, tf.Tensor]:
    passes = max(samples, 1)
    noise = _look_up_noise(images, passes, readers[0].glimpse_count)
    if not samples and not readers[0].has_random_locations:
        noise = tf.zeros_like(noise)
    repeated = tf.repeat(scale_pixels(images), passes, axis=0)
    results = [reader.read_images(repeated, noise) for reader in readers]
    symbols, log_probability = decode_symbols(
        *(tf.reduce_mean(tf.reshape(x, (-1, passes, *x.shape[1:])), axis=1) for x, _ in results)
    )
    return {
        "digits": tf.where(symbols == END, NO_DIGIT, symbols),
        "log_probability": log_probability,
        "locations": results[0][1][::passes],
    }


def _look_up_noise(images: tf.Tensor, passes: int, glimpse_count: int) -> tf.Tensor:
    """An image's pixels select its noise, so that its result is the same in any call or batch."""
    table = np.random.default_rng(0).standard_normal((_NOISE_TABLE_ROWS, glimpse_count, 2), "f4")
    pixel_sums = tf.reduce_sum(tf.cast(images, tf.int32), axis=(1, 2, 3))
    rows = (pixel_sums[:, None] + tf.range(passes)) % _NOISE_TABLE_ROWS
    return tf.gather(table, tf.reshape(rows, [-1]))
