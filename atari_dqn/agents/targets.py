"""Target rules: the policy at the next observation, under which a TD target is evaluated."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Annotated, Literal

import gin
import tensorflow as tf
from msgspec import Meta

from atari_dqn.config.ranges import Positive, Probability


@dataclasses.dataclass(frozen=True)
class QEstimates:
    """Q-values, each [batch, actions], of a batch of transitions. Each call is a forward pass."""

    action: tf.Tensor  # [batch]
    discount: tf.Tensor  # [batch], with gamma
    next_target_q: tf.Tensor
    compute_next_online_q: Callable[[], tf.Tensor]
    compute_target_q: Callable[[], tf.Tensor]
    compute_online_q: Callable[[], tf.Tensor]  # This pass is shared with the loss.


class Target(abc.ABC):
    @abc.abstractmethod
    def compute_next_policy(self, q: QEstimates) -> tuple[tf.Tensor, tf.Tensor | float]:
        """Returns next-action probabilities, [batch, actions], and a reward bonus, [batch]."""


@gin.configurable
@dataclasses.dataclass(frozen=True)
class MaxQ(Target):
    """DQN: the target network selects the action, and evaluates it."""

    def compute_next_policy(self, q: QEstimates) -> tuple[tf.Tensor, float]:
        return _compute_greedy_policy(q.next_target_q), 0.0


@gin.configurable
@dataclasses.dataclass(frozen=True)
class DoubleQ(Target):
    """Van Hasselt et al. 2016: the online network selects the action."""

    def compute_next_policy(self, q: QEstimates) -> tuple[tf.Tensor, float]:
        return _compute_greedy_policy(q.compute_next_online_q()), 0.0


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Munchausen(Target):
    """Vieillard et al. 2020: a softmax policy, whose log-probability is part of the reward."""

    temperature: Positive = 0.03
    scale: Probability = 0.9
    clip: Annotated[float, Meta(le=0)] = -1.0
    # The network whose log-probability is added. 'online' saves a pass, and is not the paper's.
    network: Literal["target", "online"] = "target"

    def compute_next_policy(self, q: QEstimates) -> tuple[tf.Tensor, tf.Tensor]:
        q_values = q.compute_target_q() if self.network == "target" else q.compute_online_q()
        log_policy = tf.nn.log_softmax(q_values / self.temperature)
        action_log_policy = self.temperature * tf.gather(log_policy, q.action, batch_dims=1)
        next_log_policy = tf.nn.log_softmax(q.next_target_q / self.temperature)
        next_policy = tf.exp(next_log_policy)
        entropy = -tf.reduce_sum(next_policy * next_log_policy, axis=-1)
        bonus = self.scale * tf.maximum(action_log_policy, self.clip)
        return next_policy, bonus + q.discount * self.temperature * entropy


def _compute_greedy_policy(q_values: tf.Tensor) -> tf.Tensor:
    return tf.one_hot(tf.argmax(q_values, axis=-1), q_values.shape[-1])
