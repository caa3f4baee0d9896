"""Element-wise losses between `targets` and `q_values`, each shaped [batch]."""

import gin
import tensorflow as tf


@gin.configurable(denylist=["targets", "q_values"])
def huber_loss(targets: tf.Tensor, q_values: tf.Tensor) -> tf.Tensor:
    """Its gradient is the error clipped to [-1, 1], as in Mnih et al. 2015."""
    error = tf.abs(targets - q_values)
    return tf.where(error < 1, 0.5 * tf.square(error), error - 0.5)


@gin.configurable(denylist=["targets", "q_values"])
def squared_loss(targets: tf.Tensor, q_values: tf.Tensor) -> tf.Tensor:
    return tf.square(targets - q_values)


@gin.configurable(denylist=["targets", "q_values"])
def half_squared_loss(targets: tf.Tensor, q_values: tf.Tensor) -> tf.Tensor:
    return 0.5 * tf.square(targets - q_values)
