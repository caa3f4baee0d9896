"""The base class of an agent with its weights and its traced graphs."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from atari_dqn.agents.summaries import ScalarSummaries
from atari_dqn.agents.weights import WeightCopies, copy_weights
from atari_dqn.networks.layers import adapt_backgrounds
from atari_dqn.runtime import graphs
from atari_dqn.runtime.errors import DivergedError


class TrainResult(NamedTuple):
    losses: np.ndarray  # [updates]
    td_errors: np.ndarray  # [updates * batch_size]


class Learner(abc.ABC):
    weights: WeightCopies
    export_model: keras.Model
    _train_graph: Callable[..., TrainResult]

    def initialize(self, observations: np.ndarray) -> None:
        """Prepares a new run, given a sample of `observations`."""
        adapt_backgrounds(self.weights.master, observations)
        self.broadcast_master()

    def broadcast_master(self) -> None:
        """Makes every copy of the weights equal to the master weights."""
        copy_weights(self.weights.master.weights, self.weights.average.weights)
        self.weights.round_master()

    def train(self, *batch: Any) -> TrainResult:
        """Runs the subclass's `_train` on `batch`, as one graph call."""
        try:
            result = self._train_graph(*batch)
        except tf.errors.InvalidArgumentError as error:
            if "Loss is inf or nan" not in error.message:
                raise
            raise DivergedError from error
        if not np.isfinite(result.losses).all():  # XLA omits the agent's own check.
            raise DivergedError
        return result

    def get_state(self) -> dict[str, np.ndarray]:
        # As float32, so that a run can move to a machine of another precision.
        return {
            name: (tf.cast(value, tf.float32) if value.dtype.is_floating else value).numpy()
            for name, value in self._index_variables().items()
        }

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        for name, variable in self._index_variables().items():
            variable.assign(tf.cast(state[name], variable.dtype))
        self.weights.round_master()

    def compute_metrics(self) -> dict[str, float]:
        """Returns the optimizer's scalars, and the losses' since the last call."""
        return self.weights.optimizer.compute_metrics() | self._summaries.pop_means()

    def _trace_train_graph(self, train: Callable[..., TrainResult], *specs: Any) -> None:
        self._summaries = ScalarSummaries()
        with self._summaries.record():
            self._train_graph = graphs.trace_numpy_function(train, *specs)

    @abc.abstractmethod
    def _get_variable_groups(self) -> dict[str, list[keras.Variable]]:
        """Returns the variables to save besides those of `weights`."""

    def _index_variables(self) -> dict[str, tf.Variable]:
        """The names and the order are part of the checkpoint format."""
        weights = self.weights
        groups = {
            "online": weights.master.weights,
            "average": [] if weights.average is weights.master else weights.average.weights,
            "optimizer": weights.optimizer.variables,
            **self._get_variable_groups(),
        }
        return {"updates": weights.update_counter} | {
            f"{group}/{index}": variable.value
            for group, variables in groups.items()
            for index, variable in enumerate(variables)
        }


def get_seed_variables(*models: keras.Model) -> list[keras.Variable]:
    """Returns the seed-generator variables of `models`, as in noisy layers and dropout."""
    weight_ids = {id(weight) for model in models for weight in model.weights}
    return [each for model in models for each in model.variables if id(each) not in weight_ids]
