"""Splits a minibatch's convolutions into shards, which TensorFlow runs on separate threads.

The shards depend on the batch alone, so the sums have one order on any number of cores.
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from atari_dqn.networks.layers import Convolution
from atari_dqn.runtime.graphs import uses_gpu

_SHARD_VALUES = 8 * 84 * 84 * 4  # On one core, smaller shards are slower than a whole batch.
_MAX_SHARD_COUNT = 8
_ENCODER_OUTPUT = "flatten"


def has_convolutional_encoder(model: Any) -> bool:
    """Whether `model` is from a `QModel` with convolutions, where no example affects another."""
    layers = getattr(model, "layers", ())
    return any(isinstance(layer, Convolution) for layer in layers) and any(
        layer.name == _ENCODER_OUTPUT for layer in layers
    )


def shard_encoder(model: keras.Model, output: Any) -> Callable[[tf.Tensor, bool], tf.Tensor]:
    """Returns a function from observations and `training` to the symbolic `output` of `model`."""
    if not has_convolutional_encoder(model):
        whole = keras.Model(model.input, output)
        return lambda observations, training: whole(observations, training=training)
    features = model.get_layer(_ENCODER_OUTPUT).output
    encoder, head = keras.Model(model.input, features), keras.Model(features, output)

    def predict(observations: tf.Tensor, training: bool) -> tf.Tensor:
        shards = _split_batch(tf.convert_to_tensor(observations))
        return head(tf.concat([encoder(shard) for shard in shards], axis=0), training=training)

    return predict


def _split_batch(batch: tf.Tensor) -> list[tf.Tensor]:
    size, value_count = batch.shape[0], batch.shape.num_elements()
    if size is None or uses_gpu():
        return [batch]
    # oneDNN is slow on a single example.
    count = max(min(value_count // _SHARD_VALUES, _MAX_SHARD_COUNT, size // 2), 1)
    # Slicing and tf.split copy uint8 one byte at a time.
    return [tf.gather(batch, indices) for indices in np.array_split(np.arange(size), count)]
