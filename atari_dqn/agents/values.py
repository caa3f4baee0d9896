"""Value heads: a network predicts the mean of each action's return, or its distribution.

Predictions are shaped [batch, actions, atoms]. A mean is a single atom.
"""

import abc
import copy
import dataclasses
import math
from collections.abc import Callable
from typing import Annotated, Any, Self

import gin
import keras
import numpy as np
import tensorflow as tf
from keras import ops
from msgspec import Meta
from tf_agents.agents.categorical_dqn.categorical_dqn_agent import project_distribution
from tf_agents.networks.network import Network

from atari_dqn.agents.losses import huber_loss
from atari_dqn.config.ranges import Positive
from atari_dqn.networks.sharding import has_convolutional_encoder, shard_encoder
from atari_dqn.runtime.errors import SettingError

Atoms = Annotated[int, Meta(ge=2, le=1000)]
Predictor = Callable[[tf.Tensor, bool], tf.Tensor]

_ATOMS_LAYER = "atoms"
_SMOOTHING_BINS = 0.75  # The standard deviation that Farebrother et al. recommend.


@dataclasses.dataclass(frozen=True)
class BellmanBackup:
    """The terms of a batch's TD target: reward + discount * the next observation's return."""

    reward: tf.Tensor  # [batch]
    discount: tf.Tensor  # [batch]
    next_predictions: tf.Tensor  # [batch, actions, atoms]
    next_policy: tf.Tensor  # [batch, actions], the probability of each next action

    def average_over_actions(self, per_action: tf.Tensor) -> tf.Tensor:
        """Maps [batch, actions, atoms] to [batch, atoms], weighted by `next_policy`."""
        return tf.reduce_sum(self.next_policy[..., None] * per_action, axis=1)

    def compute_returns(self, next_returns: tf.Tensor) -> tf.Tensor:
        """Discounts `next_returns`, [batch, atoms] or [atoms], and adds the reward."""
        return self.reward[:, None] + self.discount[:, None] * next_returns

    def compute_targets(self) -> tf.Tensor:
        """Returns [batch, atoms], for predictions that are themselves returns."""
        return self.compute_returns(self.average_over_actions(self.next_predictions))


class Values(abc.ABC):
    atoms: int

    @abc.abstractmethod
    def compute_q_values(self, predictions: Any) -> Any:
        """Maps [..., atoms] to [...], in `keras.ops`, since it is also the model's last step."""

    @abc.abstractmethod
    def compute_loss(
        self, predictions: tf.Tensor, backup: BellmanBackup
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each sample's loss and TD error, given [batch, atoms] for the actions taken."""

    def add_q_value_output(self, model: keras.Model) -> keras.Model:
        """Extends a `model` of `atoms * actions` outputs, so that it gives Q-values."""
        by_atom = keras.layers.Reshape((self.atoms, -1), name="by_atom")(model.output)
        predictions = keras.layers.Permute((2, 1), name=_ATOMS_LAYER)(by_atom)
        return keras.Model(model.input, self.compute_q_values(predictions), name=model.name)

    def create_predictor(self, network: Network) -> Predictor:
        """Returns a function that computes `network`'s predictions for a batch of observations."""
        return shard_encoder(network.model, network.model.get_layer(_ATOMS_LAYER).output)


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Mean(Values):
    """Plain Q-values."""

    atoms = 1
    td_loss = staticmethod(huber_loss)

    def with_loss(self, td_loss: Callable[..., tf.Tensor]) -> Self:
        """Returns a copy whose loss is `td_loss(targets, q_values)`."""
        if np.shape(td_loss(tf.zeros(2), tf.zeros(2))) != (2,):
            raise SettingError("The loss must give one number per sample, and no mean.", "Dqn.loss")
        values = copy.copy(self)
        object.__setattr__(values, "td_loss", td_loss)
        return values

    def compute_q_values(self, predictions: Any) -> Any:
        return ops.squeeze(predictions, -1)

    def compute_loss(
        self, predictions: tf.Tensor, backup: BellmanBackup
    ) -> tuple[tf.Tensor, tf.Tensor]:
        targets, q_values = map(self.compute_q_values, (backup.compute_targets(), predictions))
        return self.td_loss(targets, q_values), targets - q_values

    def add_q_value_output(self, model: keras.Model) -> keras.Model:
        return model

    def create_predictor(self, network: Network) -> Predictor:
        if has_convolutional_encoder(getattr(network, "model", None)):
            predict = shard_encoder(network.model, network.model.output)
            return lambda observations, training: predict(observations, training)[..., None]
        return lambda observations, training: network(observations, training=training)[0][..., None]


class _LogitValues(Values):
    """Predictions are the logits of the returns in `support`."""

    @property
    @abc.abstractmethod
    def support(self) -> np.ndarray: ...

    def compute_q_values(self, predictions: Any) -> Any:
        return ops.sum(ops.softmax(predictions) * self.support, axis=-1)


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Categorical(_LogitValues):
    """C51 (Bellemare et al. 2017): logits of evenly spaced returns."""

    atoms: Atoms = 51
    min_value: float = -10.0
    max_value: float = 10.0

    def __post_init__(self) -> None:
        if not self.min_value < self.max_value:
            raise SettingError(
                f"min_value ({self.min_value}) must be less than max_value ({self.max_value}).",
                "Categorical.min_value",
                "Categorical.max_value",
            )

    @property
    def support(self) -> np.ndarray:
        return np.linspace(self.min_value, self.max_value, self.atoms, dtype=np.float32)

    def project_target(self, backup: BellmanBackup) -> tf.Tensor:
        probabilities = backup.average_over_actions(tf.nn.softmax(backup.next_predictions))
        returns = backup.compute_returns(self.support)
        return project_distribution(returns, probabilities, tf.constant(self.support))

    def compute_loss(
        self, predictions: tf.Tensor, backup: BellmanBackup
    ) -> tuple[tf.Tensor, tf.Tensor]:
        losses = -tf.reduce_sum(self.project_target(backup) * tf.nn.log_softmax(predictions), -1)
        return losses, losses


@gin.configurable
@dataclasses.dataclass(frozen=True)
class HlGauss(_LogitValues):
    """Farebrother et al. 2024: classifies the scalar TD target, smoothed by a Gaussian.

    The bins are evenly spaced in the return's asinh, so one range serves both sparse and dense
    rewards. Targets are clipped to within `max_value` of 0.
    """

    atoms: Annotated[int, Meta(ge=11, le=1000)] = 51
    max_value: Positive = 100.0

    @property
    def support(self) -> np.ndarray:
        """The bins' values, scaled so that a target's histogram has that target as its mean."""
        width = self._bin_width
        centers = width * (np.arange(self.atoms) - (self.atoms - 1) / 2)
        gaussian_gain = math.exp((_SMOOTHING_BINS * width) ** 2 / 2)
        bin_gain = math.sinh(width / 2) / (width / 2)
        return (np.sinh(centers) / (gaussian_gain * bin_gain)).astype(np.float32)

    @property
    def _bin_width(self) -> float:
        """The outermost bins hold only the tails of the largest targets."""
        return math.asinh(self.max_value) / (self.atoms / 2 - 4 * _SMOOTHING_BINS)

    def compute_histograms(self, targets: tf.Tensor) -> tf.Tensor:
        """Maps [batch] to [batch, atoms]."""
        clipped = tf.clip_by_value(targets, -self.max_value, self.max_value)
        edges = np.arange(self.atoms + 1) - self.atoms / 2
        offsets = edges - tf.asinh(clipped)[:, None] / self._bin_width
        cdf = tf.math.erf(offsets / (_SMOOTHING_BINS * math.sqrt(2)))
        return (cdf[:, 1:] - cdf[:, :-1]) / (cdf[:, -1:] - cdf[:, :1])

    def compute_loss(
        self, predictions: tf.Tensor, backup: BellmanBackup
    ) -> tuple[tf.Tensor, tf.Tensor]:
        next_q_values = self.compute_q_values(backup.next_predictions)[..., None]
        targets = backup.compute_returns(backup.average_over_actions(next_q_values))[:, 0]
        histograms = self.compute_histograms(targets)
        losses = tf.nn.softmax_cross_entropy_with_logits(histograms, predictions)
        return losses, targets - self.compute_q_values(predictions)


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Quantiles(Values):
    """QR-DQN (Dabney et al. 2018): the returns at evenly spaced quantiles."""

    atoms: Atoms = 200

    def compute_q_values(self, predictions: Any) -> Any:
        return ops.mean(predictions, axis=-1)

    def compute_loss(
        self, predictions: tf.Tensor, backup: BellmanBackup
    ) -> tuple[tf.Tensor, tf.Tensor]:
        losses = _compute_quantile_huber_loss(backup.compute_targets(), predictions)
        return losses, losses


@tf.function(jit_compile=True, autograph=False)  # Fused, the atoms^2 pairs are never stored.
def _compute_quantile_huber_loss(targets: tf.Tensor, quantiles: tf.Tensor) -> tf.Tensor:
    atoms = quantiles.shape[-1]
    taus = (tf.range(atoms, dtype=tf.float32)[:, None] + 0.5) / atoms
    targets, quantiles = targets[:, None, :], quantiles[:, :, None]
    weights = tf.where(targets < quantiles, 1 - taus, taus)
    return tf.reduce_sum(weights * huber_loss(targets, quantiles), axis=(1, 2)) / atoms
