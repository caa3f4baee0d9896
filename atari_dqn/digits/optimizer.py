"""Keras' Muon, for convolution kernels as well as dense ones."""

import math

import keras
import tensorflow as tf

_MIN_MATRIX_SIZE = 16  # Narrower kernels, such as those of the heads, learn better with AdamW.


class FlatteningMuon(keras.optimizers.Muon):
    """Orthogonalizes a kernel's update as a matrix of [inputs, filters]."""

    def __init__(self, weight_decay: float) -> None:
        # Keras' 5 iterations would cost as much as the gradient of a small batch.
        super().__init__(weight_decay=weight_decay, momentum=0.9, ns_steps=3, adam_lr_ratio=0.5)

    def _should_use_adamw(self, variable: keras.Variable) -> bool:
        return min(math.prod(variable.shape[:-1]), variable.shape[-1]) < _MIN_MATRIX_SIZE

    def zeropower_via_newtonschulz5(self, x: tf.Tensor, steps: int) -> tf.Tensor:
        return tf.reshape(super().zeropower_via_newtonschulz5(_to_matrix(x), steps), x.shape)

    def lr_adjust(self, x: tf.Tensor) -> tf.Tensor:
        return tf.reshape(super().lr_adjust(_to_matrix(x)), x.shape)


def _to_matrix(kernel: tf.Tensor) -> tf.Tensor:
    return tf.reshape(kernel, (-1, kernel.shape[-1]))
