"""Trains digit readers for the shared runner. A step is one training image."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import keras
import numpy as np
import tensorflow as tf
from msgspec import Meta

from atari_dqn.algorithms.base import Algorithm, IterationResult
from atari_dqn.config.ranges import Seed, Steps
from atari_dqn.config.resolution import OperativeConfig
from atari_dqn.config.schedule import PiecewiseLinear, Schedule
from atari_dqn.digits.datasets import Dataset, DigitTask
from atari_dqn.digits.mnist import Mnist
from atari_dqn.digits.models import DigitModel, Ram
from atari_dqn.digits.optimizer import FlatteningMuon
from atari_dqn.digits.serving import create_serving_module, scale_pixels
from atari_dqn.digits.symbols import reverse_digits
from atari_dqn.policies.metadata import DigitModelMetadata, write_metadata
from atari_dqn.policies.policy_saver import convert_op_errors
from atari_dqn.runs import formats
from atari_dqn.runs.checkpoints import AlgorithmState
from atari_dqn.runtime import files
from atari_dqn.runtime.errors import DivergedError, UserError
from atari_dqn.runtime.seeds import SeedStream, derive_seed

Rate = Annotated[float, Meta(ge=0, le=1e30)]
SchedulePoints = Annotated[tuple[tuple[Steps, Rate], ...], Meta(min_length=1)]


@dataclasses.dataclass(frozen=True)
class DigitConfig:
    seed: Seed = 1
    task: DigitTask = dataclasses.field(default_factory=Mnist)
    model: DigitModel = dataclasses.field(default_factory=Ram)
    bidirectional: bool = False  # Also trains a model that starts at the last digit.
    location_samples: Annotated[int, Meta(ge=0, le=100)] = 0  # 0: one pass at the mean locations.
    batch_size: Annotated[int, Meta(ge=2, le=4096)] = 128
    learning_rates: SchedulePoints = ((0, 3e-3),)  # Points of (step, rate), joined by lines.
    # Points of (step, factor on `location_std`). Less noise explores less, but centres the digits.
    location_noise_factors: SchedulePoints = ((0, 1.0),)
    weight_decay: Rate = 0.05
    schedule: Schedule = dataclasses.field(default_factory=Schedule)


class DigitAlgorithm(Algorithm):
    """Each batch follows from the seed and the update's number, so a resumed run is exact."""

    def __init__(self, config: DigitConfig, dataset: Dataset) -> None:
        self.config, self.dataset = config, dataset
        images, symbols = dataset.splits["training"]
        self._image_shape = images.shape[1:]
        self.model = keras.Model(name="digit_model")  # Only holds the readers' weights.
        self.model.readers = self._readers = [
            config.model.build_reader(self._image_shape, symbols.shape[1])
            for _ in range(2 if config.bidirectional else 1)
        ]
        self._learning_rate = PiecewiseLinear(sorted(config.learning_rates))
        self._noise_factor = PiecewiseLinear(sorted(config.location_noise_factors))
        self._optimizer = FlatteningMuon(config.weight_decay)
        self._optimizer.build(self.model.trainable_weights)
        self._train_graph = tf.function(self._train_on_batch, autograph=False)
        self.serving_module, self.flop_per_image = create_serving_module(
            self._readers, self._image_shape, config.location_samples
        )

    def prepare_export(self, config: OperativeConfig) -> None:
        """The export stores no settings."""

    def initialize(self) -> None:
        """The readers have their initial weights already."""

    def train_until(self, stop_step: int) -> Iterator[IterationResult]:
        config = self.config
        noise_shape = len(self._readers), config.batch_size, self._readers[0].glimpse_count, 2
        while self.steps < stop_step:
            seed = derive_seed(config.seed, SeedStream.DIGIT_BATCHES, self.updates)
            rng = np.random.default_rng(seed)
            batch = self.dataset.sample_batch(config.batch_size, rng)
            self._optimizer.learning_rate = self._learning_rate(self.steps)
            noise = rng.standard_normal(noise_shape, np.float32)
            if not self._readers[0].has_random_locations:
                noise *= self._noise_factor(self.steps)
            loss = float(self._train_graph(*batch, noise))
            if not math.isfinite(loss):
                raise DivergedError
            self.updates += 1
            # The last batch may overshoot the end.
            self.steps = min(self.updates * config.batch_size, config.schedule.total_steps)
            yield IterationResult([], [loss])

    def compute_metrics(self) -> dict[str, float | np.ndarray]:
        return {"learning_rate": self._learning_rate(self.steps)}

    def save(self, directory: Path) -> AlgorithmState:
        arrays = {name: variable.numpy() for name, variable in self._variables.items()}
        return AlgorithmState(arrays, {"data_checksum": self.dataset.checksum})

    def restore(self, directory: Path, state: AlgorithmState, steps: int, updates: int) -> None:
        if state.values["data_checksum"] != self.dataset.checksum:
            raise UserError(
                f"The run in {directory.parent} was trained on other images or labels. Correct "
                "--data_dir, or choose another --root_dir."
            )
        self.steps, self.updates = steps, updates
        for name, variable in self._variables.items():
            variable.assign(state.arrays[name])

    def export_policy(self, directory: Path) -> None:
        module = self.serving_module
        metadata = DigitModelMetadata(
            format_version=formats.FORMAT_VERSION,
            task=self.config.task.name,
            image_shape=self._image_shape,
            flop_per_image=self.flop_per_image,
            steps=self.steps,
            updates=self.updates,
            checksums={},
        )
        signatures = {name: getattr(module, name) for name in self.flop_per_image}
        with files.replace_directory(directory) as staging, convert_op_errors():
            tf.saved_model.save(module, str(staging), signatures)
            write_metadata(staging, metadata)

    def close(self) -> None:
        """Holds no resource."""

    @functools.cached_property
    def _variables(self) -> dict[str, keras.Variable]:
        """The names and the order are part of the checkpoint format."""
        groups = {"online": self.model.trainable_weights, "optimizer": self._optimizer.variables}
        return {f"{name}/{i}": x for name, group in groups.items() for i, x in enumerate(group)}

    def _train_on_batch(self, images: tf.Tensor, symbols: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        images, targets = scale_pixels(images), (symbols, reverse_digits(symbols))
        with tf.GradientTape() as tape:
            losses = [
                reader.compute_total_loss(images, targets[index], noise[index])
                for index, reader in enumerate(self._readers)
            ]
            loss = tf.add_n(losses) / self.config.batch_size
        variables = [weight.value for weight in self.model.trainable_weights]
        # With random locations, the location heads have no gradient.
        self._optimizer.apply(tape.gradient(loss, variables, unconnected_gradients="zero"))
        return loss
