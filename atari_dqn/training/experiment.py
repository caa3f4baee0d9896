"""Builds a run's config and algorithm from gin. Nothing here writes a file."""

import abc
import contextlib
import dataclasses
import importlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import gin
import keras

from atari_dqn.algorithms.base import Algorithm, AlgorithmConfig, RunConfig
from atari_dqn.algorithms.q_learning import QLearning
from atari_dqn.callbacks import Callback
from atari_dqn.callbacks.episode_logger import EpisodeLogger
from atari_dqn.callbacks.evaluation import EvaluationCallback
from atari_dqn.callbacks.metrics_logger import MetricsLogger
from atari_dqn.callbacks.progress import ProgressCallback
from atari_dqn.config.resolution import OperativeConfig, apply_statements
from atari_dqn.config.schedule import Schedule
from atari_dqn.environments.gymnasium_env import Gymnasium
from atari_dqn.runs.directory import RunDirectory
from atari_dqn.runs.formats import FORMAT_1_IMAGE_SETTINGS, RunRecord
from atari_dqn.runtime import arrays, hardware
from atari_dqn.runtime.console import print_message
from atari_dqn.runtime.errors import SettingError
from atari_dqn.runtime.user_code import fingerprint_code
from atari_dqn.training.request import TrainRequest

# Importing a configurable registers it. No default refers to these.
for _module_name in ("algorithms.policy_gradient", "networks.attention"):
    importlib.import_module(f"atari_dqn.{_module_name}")

_LIBRARY_BYTES = 10**9
_BYTES_PER_EMULATOR = 5 * 10**6


class BaseExperiment(abc.ABC):
    """What the runner needs of a config. A subclass takes its fields from gin."""

    seed: int
    schedule: Schedule

    @property
    @abc.abstractmethod
    def task_name(self) -> str: ...

    @abc.abstractmethod
    def describe_task(self) -> str: ...

    @abc.abstractmethod
    def create_algorithm(self, request: TrainRequest, stored: RunRecord | None) -> Algorithm:
        """`stored` is the record of the run that will resume, if any."""

    @abc.abstractmethod
    def create_callbacks(self, extra_callbacks: Sequence[Callback]) -> list[Callback]:
        """Returns the callbacks that evaluate, then `extra_callbacks`, then those that log."""

    def create_progress_callback(self) -> ProgressCallback:
        return ProgressCallback()

    def fingerprint_code(self, config: OperativeConfig) -> dict[str, str]:
        """Returns the hashes of the user's code that the run uses."""
        return fingerprint_code(config.user_definitions)


@gin.configurable(denylist=["schedule", "evaluation", "hardware"])
@dataclasses.dataclass(frozen=True)
class Experiment(RunConfig, BaseExperiment):
    """The resolved config of an agent's run. `Experiment()` takes every field from gin."""

    method: AlgorithmConfig = dataclasses.field(default_factory=QLearning)
    callbacks: Sequence[Callback] = ()

    @property
    def task_name(self) -> str:
        return self.task.name

    def describe_task(self) -> str:
        return self.task.describe_dynamics()

    def create_algorithm(self, request: TrainRequest, stored: RunRecord | None) -> Algorithm:
        if stored and stored.initial_format_version == 1 and isinstance(self.task, Gymnasium):
            vars(self.task).update(FORMAT_1_IMAGE_SETTINGS)
        self.estimate_memory_bytes()
        keras.utils.set_random_seed(self.seed)
        return self.method.create_algorithm(self)

    def create_callbacks(self, extra_callbacks: Sequence[Callback]) -> list[Callback]:
        return [
            EvaluationCallback(self.schedule.eval_every_steps, self.seed),
            *self.callbacks,
            *extra_callbacks,
            EpisodeLogger(),
            MetricsLogger(self.schedule.log_every_steps),
        ]

    def fingerprint_code(self, config: OperativeConfig) -> dict[str, str]:
        return fingerprint_code([*config.user_definitions, *self.task.list_user_definitions()])

    def estimate_memory_bytes(self) -> int:
        """Raises if the machine has less."""
        sizes = self.method.estimate_memory_bytes(self)
        sizes["Experiment.parallel_games"] = self.parallel_games * _BYTES_PER_EMULATOR
        total, usable = _LIBRARY_BYTES + sum(sizes.values()), hardware.get_usable_memory()
        if total > usable:
            largest = max(sizes, key=sizes.__getitem__)
            raise SettingError(
                f"This run needs about {total / 1e9:,.1f} GB of memory, and the machine has "
                f"{usable / 1e9:,.1f} GB. {largest} accounts for {sizes[largest] / 1e9:,.1f} GB.",
                largest,
            )
        return total


@contextlib.contextmanager
def build_run[E: BaseExperiment = Experiment](
    request: TrainRequest,
    experiment_class: type[E] = Experiment,  # type: ignore[assignment]
) -> Iterator[tuple[E, Algorithm, OperativeConfig, RunDirectory]]:
    """Yields with gin's bindings applied, once every setting is known to work and to be read."""
    statements, notes = request.parse_statements()
    hardware.configure_threads()  # Before the user's modules, which may run an op.
    arrays.retain_freed_memory()
    with apply_statements(statements) as gin_config:
        hardware.Hardware().configure_tensorflow()
        keras.utils.set_random_seed(0)  # For the user's code that gin calls next.
        experiment = experiment_class()
        config_name = "_".join(Path(name).stem for name in request.gin_files)
        name = f"{experiment.task_name}_{config_name}_seed{experiment.seed}".lower()
        directory = RunDirectory(Path(request.root_dir or Path("runs", name.replace("/", "_"))))
        algorithm = experiment.create_algorithm(request, directory.read_record())
        with contextlib.closing(algorithm):
            operative_config = gin_config.get_operative_config()
            algorithm.prepare_export(operative_config)
            for note in notes:
                print_message(note)
            yield experiment, algorithm, operative_config, directory
