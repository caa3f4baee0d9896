"""The copies of a model's weights, and the optimizer that keeps them consistent."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from atari_dqn.runtime import graphs
from atari_dqn.runtime.errors import SettingError

_GRADIENT_NORM_INTERVAL = 32  # Updates. Each measurement is another pass over the gradients.


class WeightCopies:
    """Models from `build_model(dtype)` that hold one set of weights. Equal copies are one model.

    master    float32; `optimizer` updates it
    working   `master` rounded to `dtype`; gradients are computed on it
    actor     a snapshot of `working`, which changes only in `sync_actor`
    average   the moving average of `master` over about `average_updates` updates; it is exported
    """

    def __init__(
        self,
        build_model: Callable[[str], keras.Model],
        optimizer: keras.optimizers.Optimizer,
        dtype: str = "float32",
        average_updates: int = 0,
    ) -> None:
        self.dtype = dtype
        self._build_model, self._average_updates = build_model, average_updates
        self.master = build_model("float32")
        self.average = build_model("float32") if average_updates else self.master
        self.working = self.actor = self.master if dtype == "float32" else build_model(dtype)
        self.optimizer = MixedPrecisionOptimizer(optimizer, self.master, self.working)
        self.update_counter = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.sync_actor: Callable[[], Any] = self._copy_to_actor

    def create_actor(self) -> keras.Model:
        """Separates `actor` from `working`, so that one thread can act while another trains."""
        self.actor = self._build_model(self.dtype)
        self.sync_actor = graphs.trace_concrete_function(self._copy_to_actor)
        return self.actor

    def round_master(self) -> None:
        """Copies `master` to `working` and `actor`."""
        copy_weights(self.master.weights, self.working.weights)
        self.sync_actor()

    def update_average(self, update_count: Any) -> None:
        """Accounts for the latest `update_count` updates."""
        if self._average_updates:
            # A plain mean at first, so that the initial weights leave the average at once.
            window = tf.cast(tf.minimum(self.update_counter, self._average_updates), tf.float32)
            tau = tf.minimum(tf.cast(update_count, tf.float32) / window, 1.0)
            soft_update_weights(self.master.weights, self.average.weights, tau)

    def _copy_to_actor(self) -> None:
        copy_weights(self.working.weights, self.actor.weights)


class MixedPrecisionOptimizer:
    """Applies `working`'s gradients to `master` by `optimizer`'s rule, and rounds them back."""

    def __init__(
        self, optimizer: keras.optimizers.Optimizer, master: keras.Model, working: keras.Model
    ) -> None:
        if optimizer.use_ema and not optimizer.ema_overwrite_frequency:
            raise SettingError(
                "The optimizer's use_ema takes effect only in Keras' own fit(). Bind "
                "Dqn.average_updates or Reinforce.average_updates instead.",
                "Dqn.optimizer",
                "Reinforce.optimizer",
            )
        self._template = optimizer
        self._gradient_norm = tf.Variable(np.nan, trainable=False)
        weights = master.trainable_weights
        # Nearly all weights are in one dense layer, whose gradient is ready early. A group of its
        # own updates it while the convolutions' gradients are still being computed.
        largest = int(np.argmax([math.prod(weight.shape) for weight in weights]))
        is_split = largest and not optimizer.global_clipnorm
        self._groups = [
            (indices, _WeightGroup(optimizer, weights[indices], working.trainable_weights[indices]))
            for indices in ([slice(largest), slice(largest, None)] if is_split else [slice(None)])
        ]

    @property
    def variables(self) -> list[keras.Variable]:
        return [variable for _, group in self._groups for variable in group.optimizer.variables]

    def apply_gradients(self, gradients_and_variables: Iterable[tuple[Any, Any]]) -> None:
        gradients = [
            tf.zeros_like(variable) if gradient is None else tf.convert_to_tensor(gradient)
            for gradient, variable in gradients_and_variables
        ]
        for indices, group in self._groups:
            group.apply_gradients(gradients[indices])

        def measure_gradient_norm() -> None:
            norm = tf.linalg.global_norm([tf.cast(each, tf.float32) for each in gradients])
            self._gradient_norm.assign(norm, read_value=False)

        is_due = self._groups[0][1].optimizer.iterations % _GRADIENT_NORM_INTERVAL == 1
        tf.cond(is_due, measure_gradient_norm, lambda: None)

    def scale_learning_rate(self, factor: float) -> None:
        """Sets the learning rate to `factor` times that of the optimizer's config."""
        if not isinstance(rate := self._template.get_config()["learning_rate"], float):
            message = "Dqn.learning_rate_factors needs an optimizer with a constant learning rate."
            raise SettingError(message, "Dqn.learning_rate_factors", "Adam.later_learning_rates")
        for _, group in self._groups:
            group.optimizer.learning_rate = factor * rate

    def compute_metrics(self) -> dict[str, float]:
        rate, norm = self._groups[0][1].optimizer.learning_rate, self._gradient_norm.numpy()
        metrics = {"learning_rate": float(np.asarray(rate)), "gradient_norm": float(norm)}
        return {name: value for name, value in metrics.items() if not math.isnan(value)}


class _WeightGroup:
    """XLA fuses the update rule and the rounding into a few passes over the weights."""

    def __init__(
        self,
        template: keras.optimizers.Optimizer,
        master: list[keras.Variable],
        working: list[keras.Variable],
    ) -> None:
        self.optimizer = type(template).from_config(template.get_config())
        # The config omits what was set after construction, such as exclude_from_weight_decay.
        for name in vars(template).keys() - vars(self.optimizer).keys():
            setattr(self.optimizer, name, getattr(template, name))
        self.optimizer.build(master)
        self._master, self._working = master, working
        self.apply_gradients = tf.function(self._apply_and_round, jit_compile=True, autograph=False)

    def _apply_and_round(self, gradients: list[tf.Tensor]) -> None:
        self.optimizer.apply([tf.cast(gradient, tf.float32) for gradient in gradients])
        copy_weights(self._master, self._working)


def copy_weights(sources: list[keras.Variable], targets: list[keras.Variable]) -> None:
    for source, target in zip(sources, targets, strict=True):
        if target is not source:
            target.value.assign(tf.cast(source.value, target.dtype), read_value=False)


def soft_update_weights(
    sources: list[keras.Variable], targets: list[keras.Variable], tau: float | tf.Tensor
) -> None:
    """Sets each of `targets` to `tau * source + (1 - tau) * target`. Integers are copied."""
    for source, target in zip(sources, targets, strict=True):
        rate = tau if target.value.dtype.is_floating else 1
        target.value.assign_add(rate * (source.value - target.value), read_value=False)
