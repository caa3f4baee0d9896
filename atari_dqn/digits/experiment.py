"""The gin config of a digit run."""

import dataclasses
import importlib
from collections.abc import Sequence
from pathlib import Path

import gin
import keras

from atari_dqn.callbacks import Callback
from atari_dqn.digits.algorithm import DigitAlgorithm, DigitConfig
from atari_dqn.digits.callbacks import DigitEvaluation, DigitMetricsLogger, DigitProgress
from atari_dqn.digits.models import GlimpseModel
from atari_dqn.runs.formats import RunRecord
from atari_dqn.runtime.errors import SettingError
from atari_dqn.training.experiment import BaseExperiment
from atari_dqn.training.request import TrainRequest

# Importing a configurable registers it. No default refers to this one.
importlib.import_module("atari_dqn.digits.svhn")


@gin.configurable(denylist=["schedule"])
@dataclasses.dataclass(frozen=True)
class DigitExperiment(DigitConfig, BaseExperiment):
    def __post_init__(self) -> None:
        if self.location_samples and not isinstance(self.model, GlimpseModel):
            message = f"{type(self.model).__name__} has no locations to sample."
            raise SettingError(message, "DigitExperiment.location_samples", "DigitExperiment.model")

    @property
    def task_name(self) -> str:
        return self.task.name

    def describe_task(self) -> str:
        return self.task.describe()

    def create_algorithm(self, request: TrainRequest, stored: RunRecord | None) -> DigitAlgorithm:
        dataset = self.task.load_dataset(Path(request.data_dir) if request.data_dir else None)
        keras.utils.set_random_seed(self.seed)
        return DigitAlgorithm(self, dataset)

    def create_callbacks(self, extra_callbacks: Sequence[Callback]) -> list[Callback]:
        return [
            DigitEvaluation(self.schedule.eval_every_steps),
            *extra_callbacks,
            DigitMetricsLogger(self.schedule.log_every_steps),
        ]

    def create_progress_callback(self) -> DigitProgress:
        return DigitProgress()
