"""Convolutions and matrix products, in the layouts in which oneDNN computes them fastest."""

import functools
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from atari_dqn.runtime.graphs import uses_gpu

_MIN_PATCH_CHANNELS = 16  # With fewer, gathering the patches costs more than the product saves.


def convolve(
    inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, stride: int, padding: str
) -> tf.Tensor:
    """Returns relu(conv2d(`inputs`, `kernel`) + `bias`), for [batch, height, width, channels]."""
    uses_patches = (
        inputs.shape.is_fully_defined()
        and inputs.shape[-1] >= _MIN_PATCH_CHANNELS
        and (inputs.dtype, padding) == (tf.float32, "valid")
        and not tf.executing_eagerly()
        and not uses_gpu()
    )
    if not uses_patches:
        return _convolve_fused(inputs, kernel, bias, stride, padding)

    @tf.custom_gradient
    def convolve_with_patch_gradients(
        inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor
    ) -> tuple[tf.Tensor, Callable]:
        outputs = _convolve_fused(inputs, kernel, bias, stride, padding)
        return outputs, functools.partial(_compute_patch_gradients, inputs, kernel, outputs, stride)

    return convolve_with_patch_gradients(inputs, kernel, tf.convert_to_tensor(bias))


def _convolve_fused(
    inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, stride: int, padding: str
) -> tf.Tensor:
    _, height, width, channels = inputs.shape
    size, _, _, filters = kernel.shape
    strides = [stride, stride]
    if padding == "valid" and size % stride == 0 and width % stride == 0:
        # Each run of `stride` pixels is read as one pixel of more channels. Nothing is copied,
        # and the gradients run faster on the wider pixels.
        inputs = tf.reshape(inputs, [-1, height, width // stride, stride * channels])
        kernel = tf.reshape(kernel, [size, size // stride, stride * channels, filters])
        strides = [stride, 1]
    # This exact sequence of ops is fused into one. So are the gradients, which keeps the
    # bias's sum in float32.
    return tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(inputs, kernel, strides, padding.upper()), bias))


def _compute_patch_gradients(
    inputs: tf.Tensor, kernel: tf.Tensor, outputs: tf.Tensor, stride: int, upstream: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Two products with the matrix of patches. oneDNN's gradients are up to 1.6 times slower."""
    size, _, _, filters = kernel.shape
    run_length, indices = _index_patches(tuple(inputs.shape), size, stride)
    runs = tf.reshape(inputs, (-1, run_length))
    upstream = tf.reshape(tf.raw_ops.ReluGrad(gradients=upstream, features=outputs), (-1, filters))
    with tf.control_dependencies([upstream]):  # So that the patches are still in cache when used.
        patches = tf.reshape(tf.gather(runs, indices), (upstream.shape[0], -1))
    by_patch = tf.matmul(upstream, tf.reshape(kernel, (-1, filters)), transpose_b=True)
    by_run = _sum_segments(tf.reshape(by_patch, (-1, run_length)), indices, runs.shape[0])
    return (
        tf.reshape(by_run, inputs.shape),
        tf.reshape(tf.matmul(patches, upstream, transpose_a=True), kernel.shape),
        tf.raw_ops.BiasAddGrad(out_backprop=upstream),
    )


def _index_patches(shape: tuple[int, ...], size: int, stride: int) -> tuple[int, np.ndarray]:
    """Splits images of `shape` into runs of one length, and lists the runs of each patch."""
    batch_size, height, width, channels = shape
    pixels = math.gcd(size, stride, width)
    runs = np.arange(batch_size * height * width // pixels, dtype=np.int32)
    windows = np.lib.stride_tricks.sliding_window_view(
        runs.reshape(batch_size, height, -1), (size, size // pixels), axis=(1, 2)
    )
    return pixels * channels, windows[:, ::stride, :: stride // pixels].ravel()


_sum_segments = tf.function(tf.math.unsorted_segment_sum, jit_compile=True, autograph=False)


@tf.custom_gradient
def matmul_transposed(inputs: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    """Returns `inputs @ kernel.T`, with the small matrix as the operand that oneDNN repacks."""

    def compute_gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        # The automatic gradient would transpose `kernel`.
        return tf.matmul(upstream, kernel), tf.matmul(upstream, inputs, transpose_a=True)

    return tf.transpose(tf.matmul(kernel, inputs, transpose_b=True)), compute_gradients
