"""Calling small TensorFlow graphs with as little overhead as possible."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from atari_dqn.runtime.arrays import ALIGNMENT, allocate_aligned


def uses_gpu() -> bool:
    """Whether TensorFlow places ops on a GPU. The call initializes its devices."""
    return bool(tf.config.list_logical_devices("GPU"))


def trace_concrete_function(function: Callable, *specs: object, jit_compile: bool = False) -> Any:
    """Traces `function` for `specs`. The result is cheaper to call than a tf.function."""
    traced = tf.function(function, autograph=False, jit_compile=jit_compile)
    return traced.get_concrete_function(*specs)


def trace_numpy_function(
    function: Callable, *specs: object, single_threaded: bool = False, jit_compile: bool = False
) -> Callable:
    """Traces `function` for `specs`. The result maps arrays of exactly those dtypes to arrays.

    A `single_threaded` graph skips the shared pool, where it would queue behind other work.
    """
    concrete = trace_concrete_function(function, *specs, jit_compile=jit_compile)
    captured_inputs = concrete.captured_inputs
    is_inline = single_threaded and not uses_gpu()  # That executor cannot span devices.

    def call_graph(*arrays: Any) -> Any:
        inputs = [to_tensor(array) for array in tf.nest.flatten(arrays)]
        # Matching arguments against the signature would take as long as a small network does.
        with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR" * is_inline):
            outputs = concrete.inference_fn.call_flat(*inputs, *captured_inputs)
        return tf.nest.pack_sequence_as(concrete.structured_outputs, [x.numpy() for x in outputs])

    return call_graph


def pad_single_example_batch(function: Callable) -> Callable:
    """Wraps `function`, which maps batches to batches, so that a batch of 1 runs as a batch of 2.

    On AVX2, oneDNN convolves a single example hundreds of times slower than a pair.
    """

    def call_padded(*batches: Any) -> Any:
        batch_size = tf.shape(tf.nest.flatten(batches)[0])[0]
        padding = [0, tf.maximum(2 - batch_size, 0)]
        padded = tf.nest.map_structure(
            lambda x: tf.pad(x, [padding] + [[0, 0]] * (x.shape.rank - 1)), batches
        )
        return tf.nest.map_structure(lambda x: x[:batch_size], function(*padded))

    return call_padded


def add_outer_dims(specs: Any, count: int = 1) -> Any:
    """Returns the nest `specs` as TensorSpecs with `count` leading axes of any length."""
    return tf.nest.map_structure(
        lambda spec: tf.TensorSpec((None,) * count + tuple(spec.shape), spec.dtype), specs
    )


def to_tensor(array: np.ndarray | tf.Tensor) -> tf.Tensor:
    """Shares the memory of an aligned `array`, which must not change while the tensor is in use."""
    if not isinstance(array, np.ndarray) or not array.size:
        return tf.convert_to_tensor(array)
    if not array.flags.carray or array.ctypes.data % ALIGNMENT:
        # tf.constant would run an op, which costs five times as much as this copy.
        source, array = array, allocate_aligned(array.shape, array.dtype)
        array[...] = source
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
