"""Highlights the pixels to which the network responds."""

import collections

import numpy as np
import scipy.ndimage
import tensorflow as tf
from PIL import Image

from atari_dqn.policies.policy import Arrays, Policy, get_action_scores
from atari_dqn.runtime import graphs
from atari_dqn.runtime.errors import UserError

_COLOUR = (255, 40, 160)
_MAX_OPACITY = 0.75
_BLUR_SIGMA = 1 / 56  # Of the observation's width.
_HISTORY_STEPS = 100


class Saliency:
    """The first-order change in the best action's value, if each pixel had its recent mean.

    The gradient alone would also mark the background, which never changes and so decides nothing.
    """

    def __init__(self, policy: Policy) -> None:
        if (image_format := policy.task.image_format) is None:
            raise UserError("Saliency marks pixels, and this policy's observations are vectors.")
        self._image_format, self._is_stacked = image_format, policy.task.stacks_frames
        forward = graphs.pad_single_example_batch(policy.get_differentiable_model())

        def compute_gradient(observations: tf.Tensor, state: dict[str, tf.Tensor]) -> tf.Tensor:
            with tf.GradientTape() as tape:
                tape.watch(observations)
                value = tf.reduce_max(get_action_scores(forward(observations, state)))
            return tape.gradient(value, observations, unconnected_gradients="zero")

        # With a static batch size of 1, oneDNN's graph rewrite breaks the padded reshapes.
        specs = policy.task.observation_space, policy.initial_state()
        specs = tf.nest.map_structure(lambda x: tf.TensorSpec((None, *x.shape)), specs)
        self._compute_gradient = graphs.trace_concrete_function(compute_gradient, *specs)
        self._history: collections.deque[np.ndarray] = collections.deque(maxlen=_HISTORY_STEPS)

    def overlay(self, screen: np.ndarray, observation: np.ndarray, state: Arrays) -> np.ndarray:
        """Returns the RGB `screen`, tinted. Call it for an episode's steps in order."""
        pixels = observation.astype(np.float32)
        self._history.append(pixels[..., -1:] if self._is_stacked else pixels)
        inputs = tf.nest.map_structure(lambda x: tf.constant(x[None]), (pixels, state))
        change = self._compute_gradient(*inputs).numpy()[0] * (pixels - np.mean(self._history, 0))
        heat = np.abs(self._image_format.to_image(change).sum(axis=-1))
        heat = scipy.ndimage.gaussian_filter(heat, _BLUR_SIGMA * heat.shape[1])
        # Squared, so that the faint response to everything does not tint the whole screen.
        opacity = Image.fromarray(np.uint8(255 * _MAX_OPACITY * (heat / (heat.max() or 1)) ** 2))
        image = Image.fromarray(screen)
        image.paste(_COLOUR, mask=opacity.resize(image.size, Image.Resampling.BILINEAR))
        return np.asarray(image)
