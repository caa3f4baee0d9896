"""Scalars that a loss reports from inside the training graph."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from atari_dqn.runs.tables import check_scalar_name

_active_summaries: contextvars.ContextVar[ScalarSummaries] = contextvars.ContextVar("summaries")


def log_scalar(name: str, value: Any) -> None:
    """Logs the mean of the tensor `value`, over each log interval. Call it inside a loss."""
    if summaries := _active_summaries.get(None):
        summaries.add(name, value)


class ScalarSummaries:
    def __init__(self) -> None:
        self._totals: dict[str, tf.Variable] = {}  # Each is a sum and a count.

    @contextlib.contextmanager
    def record(self) -> Iterator[None]:
        """Receives the `log_scalar` calls of the graphs that are traced inside."""
        with _active_summaries.set(self):
            yield

    def add(self, name: str, value: Any) -> None:
        check_scalar_name(name)
        if name not in self._totals:
            with tf.init_scope():
                self._totals[name] = tf.Variable([0.0, 0.0], dtype=tf.float64, trainable=False)
        mean = tf.reduce_mean(tf.cast(value, tf.float64))
        self._totals[name].assign_add([tf.stop_gradient(mean), 1.0], read_value=False)

    def pop_means(self) -> dict[str, float]:
        totals = {name: variable.numpy().tolist() for name, variable in self._totals.items()}
        for variable in self._totals.values():
            variable.assign([0.0, 0.0])
        return {name: total / count for name, (total, count) in totals.items() if count}
