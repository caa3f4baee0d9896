"""Runs a network over a batch of images, to read them or to compute its loss."""

import math
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from atari_dqn.digits.symbols import END

_EARLY_GLIMPSE_WEIGHT = 0.3  # Of the cross-entropy before a digit's last glimpse.
_REINFORCE_WEIGHT = 0.3
_REWARD_DISCOUNT = 0.5  # Per glimpse.
_MIN_BATCH_SIZE = 2  # oneDNN rejects an empty batch, and convolves a single example very slowly.


class Reader(keras.Model):
    """Takes `images` from 0 to 1, and standard normal `noise` of [batch, glimpse_count, 2]."""

    glimpse_count = 0
    has_random_locations = False

    def read_images(self, images: tf.Tensor, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns log probabilities [batch, positions, SYMBOL_COUNT], and the locations."""
        raise NotImplementedError

    def compute_total_loss(
        self, images: tf.Tensor, symbols: tf.Tensor, noise: tf.Tensor
    ) -> tf.Tensor:
        """Returns the sum over the batch."""
        raise NotImplementedError

    def count_flop(self) -> int:
        """Returns the floating-point operations of `read_images`, per image."""
        raise NotImplementedError


class ConvolutionalReader(Reader):
    """`network` maps an image to the logits of every position."""

    def __init__(self, network: keras.Model) -> None:
        super().__init__()
        self.network = network

    def read_images(self, images: tf.Tensor, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.nn.log_softmax(self.network(images)), noise  # It has no glimpses, so is empty.

    def compute_total_loss(
        self, images: tf.Tensor, symbols: tf.Tensor, noise: tf.Tensor
    ) -> tf.Tensor:
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(symbols, self.network(images))
        is_after_end = tf.pad(symbols[:, :-1], [[0, 0], [1, 0]]) == END
        return tf.reduce_sum(tf.where(is_after_end, 0.0, losses))

    def count_flop(self) -> int:
        return count_model_flop(self.network)


class _Phase(NamedTuple):
    """The symbol of a glimpse, and the glimpse's rank among those of that symbol."""

    position: int
    is_first: bool
    is_last: bool


class _GlimpseRecord(NamedTuple):
    """One glimpse, for the `rows` of the batch that took it. Those with `weight` 0 are padding."""

    rows: tf.Tensor
    weight: tf.Tensor
    log_density: tf.Tensor  # Only its gradient is that of the location's log density.
    baseline: tf.Tensor
    reward: tf.Tensor


class GlimpseReader(Reader):
    """Takes `glimpse_counts[position]` glimpses at each symbol.

    `start` maps images to the first state: `cores`, and the `mean` and the `baseline` of the next
    location. `step` takes a glimpse, and gives the next state with its `logits`. Locations are
    Gaussian with `location_std` in (rows, columns), or uniform if that is None.
    """

    def __init__(
        self,
        start: keras.Model,
        step: keras.Model,
        glimpse_counts: list[int],
        location_std: tuple[float, ...] | None,
    ) -> None:
        super().__init__()
        self.start, self.step = start, step
        self._location_std = location_std
        self._phases = tuple(
            _Phase(position, index == 0, index == count - 1)
            for position, count in enumerate(glimpse_counts)
            for index in range(count)
        )
        self.glimpse_count = len(self._phases)
        self.has_random_locations = location_std is None

    def read_images(self, images: tf.Tensor, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        state, locations, logits = self.start(images), [], []
        for index, phase in enumerate(self._phases):
            locations.append(self._sample_location(state, noise[:, index]))
            state = self._take_glimpse(images, state, locations[-1], phase)
            if phase.is_last:
                logits.append(state["logits"])
        return tf.nn.log_softmax(tf.stack(logits, axis=1)), tf.stack(locations, axis=1)

    def compute_total_loss(
        self, images: tf.Tensor, symbols: tf.Tensor, noise: tf.Tensor
    ) -> tf.Tensor:
        """An image leaves the batch at its `END` or, as in Ba et al., at its first wrong digit."""
        rows, state = tf.range(tf.shape(images)[0]), self.start(images)
        weight, reward = tf.ones_like(rows, tf.float32), tf.zeros_like(rows, tf.float32)
        class_loss, records = 0.0, []
        for index, phase in enumerate(self._phases):
            if (position := phase.position) and phase.is_first:
                labels = tf.gather(symbols[:, position - 1], rows)
                is_correct = tf.argmax(state["logits"], 1, tf.int32) == labels
                weight *= tf.cast(is_correct & (labels != END), tf.float32)
                kept = tf.where((weight > 0) | (rows < _MIN_BATCH_SIZE))[:, 0]
                rows, weight, reward, images, state = _select_rows(
                    (rows, weight, reward, images, state), kept
                )
            labels, row_noise = _select_rows((symbols[:, position], noise[:, index]), rows)
            log_density = tf.reduce_sum(state["mean"] * row_noise / (self._location_std or 1), 1)
            # The last reward predicts the next, and the network cannot know it without the label.
            baseline = state["baseline"][:, 0] + state["baseline"][:, 1] * reward
            location = self._sample_location(state, row_noise)
            state = self._take_glimpse(images, state, location, phase)
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, state["logits"])
            loss_weight = 1.0 if phase.is_last else _EARLY_GLIMPSE_WEIGHT
            class_loss += loss_weight * tf.reduce_sum(weight * losses)
            reward = weight * tf.stop_gradient(tf.exp(-losses))  # The label's probability.
            records.append(_GlimpseRecord(rows, weight, log_density, baseline, reward))
        return class_loss + (0.0 if self.has_random_locations else _compute_location_loss(records))

    def count_flop(self) -> int:
        return count_model_flop(self.start) + self.glimpse_count * count_model_flop(self.step)

    def _sample_location(self, state: dict[str, Any], noise: tf.Tensor) -> tf.Tensor:
        if self.has_random_locations:
            return tf.math.erf(noise / math.sqrt(2))  # Uniform from -1 to 1.
        return tf.stop_gradient(tf.clip_by_value(state["mean"] + noise * self._location_std, -1, 1))

    def _take_glimpse(
        self, images: tf.Tensor, state: dict[str, Any], location: tf.Tensor, phase: _Phase
    ) -> dict[str, Any]:
        flags = tf.ones_like(location) * [float(phase.is_first), float(phase.is_last)]
        inputs = {"images": images, "location": location, "phase": flags, "cores": state["cores"]}
        return self.step(inputs)


def count_model_flop(model: keras.Model) -> int:
    """Counts 2 per multiply-add in dense layers, convolutions and the retina, for one example."""
    total = 0
    for operation in model.operations:
        if isinstance(operation, keras.Model):
            total += count_model_flop(operation)
        elif isinstance(operation, keras.layers.Dense | keras.layers.Conv2D):
            total += 2 * math.prod((*operation.kernel.shape, *operation.output.shape[1:-1]))
        elif subscripts := getattr(operation, "subscripts", None):
            axes = subscripts.partition("->")[0].replace(",", "")
            sizes = (size or 1 for operand in operation.input for size in operand.shape)
            total += 2 * math.prod(dict(zip(axes, sizes, strict=True)).values())
    return total


def _compute_location_loss(records: list[_GlimpseRecord]) -> tf.Tensor:
    """Returns REINFORCE's loss plus the baseline's squared error."""
    returns, loss = tf.zeros_like(records[0].reward), 0.0
    for rows, weight, log_density, baseline, reward in reversed(records):
        returns = tf.tensor_scatter_nd_add(
            _REWARD_DISCOUNT * returns, rows[:, None], (1 - _REWARD_DISCOUNT) * reward
        )
        advantage = weight * (tf.gather(returns, rows) - baseline)
        reinforce_loss = -tf.stop_gradient(advantage) * log_density
        loss += tf.reduce_sum(_REINFORCE_WEIGHT * reinforce_loss + advantage**2)
    return loss


def _select_rows(tensors: Any, rows: tf.Tensor) -> Any:
    return tf.nest.map_structure(lambda tensor: tf.gather(tensor, rows), tensors)
