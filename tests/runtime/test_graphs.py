import numpy as np
import pytest
import tensorflow as tf

from atari_dqn.runtime import arrays, graphs


@pytest.mark.parametrize("size", [1, 2, 5])
def test_pad_single_example_batch_preserves_outputs(size):
    def function(frames, state):
        batch_size = tf.fill([tf.shape(frames)[0]], tf.shape(frames)[0])
        return {"sum": tf.reduce_sum(frames, axis=(1, 2)) + state["core"], "batch_size": batch_size}

    specs = tf.TensorSpec((None, 2, 3)), {"core": tf.TensorSpec((None,))}
    frames, core = np.arange(6.0 * size).reshape(size, 2, 3), np.arange(1.0, size + 1)
    outputs = graphs.trace_numpy_function(graphs.pad_single_example_batch(function), *specs)(
        np.float32(frames), {"core": np.float32(core)}
    )
    assert outputs["sum"].tolist() == (frames.sum(axis=(1, 2)) + core).tolist()
    assert outputs["batch_size"].tolist() == [max(size, 2)] * size


@pytest.mark.parametrize(
    ("view", "is_shared"), [(np.s_[:], True), (np.s_[1:], False), (np.s_[::2], False)]
)
def test_to_tensor_shares_memory_only_with_an_aligned_array(view, is_shared):
    array = arrays.allocate_aligned((100,))
    array[:] = range(100)
    tensor = graphs.to_tensor(array[view])
    np.testing.assert_array_equal(tensor + 1, array[view] + 1)
    array[:] = 200
    assert bool(tf.reduce_all(tensor == 200)) == is_shared


@pytest.mark.parametrize("stack_size", [1, 3, 4])
def test_interleave_frames_matches_moveaxis(stack_size):
    frames = np.random.default_rng(0).integers(256, size=(stack_size, 2, 5, 7), dtype=np.uint8)
    np.testing.assert_array_equal(arrays.interleave_frames(frames), np.moveaxis(frames, 0, -1))
