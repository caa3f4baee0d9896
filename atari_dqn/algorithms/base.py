"""The interface between an algorithm and the runner."""

import abc
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import keras
import numpy as np
from msgspec import Meta

from atari_dqn.config.ranges import Seed
from atari_dqn.config.resolution import OperativeConfig
from atari_dqn.config.schedule import Schedule
from atari_dqn.environments.atari import Atari
from atari_dqn.environments.protocol import Evaluation
from atari_dqn.environments.task import EPISODE_DTYPE, Task
from atari_dqn.policies.policy import Policy
from atari_dqn.runs.checkpoints import AlgorithmState
from atari_dqn.runs.formats import WeightOrigin
from atari_dqn.runtime.errors import UserError
from atari_dqn.runtime.hardware import Hardware


@dataclasses.dataclass(frozen=True)
class RunConfig:
    """The settings that every algorithm is given."""

    seed: Seed = 1
    parallel_games: Annotated[int, Meta(ge=1, le=1024)] = 16  # The number of environments.
    task: Task = dataclasses.field(default_factory=Atari)
    schedule: Schedule = dataclasses.field(default_factory=Schedule)
    evaluation: Evaluation = dataclasses.field(default_factory=Evaluation)
    hardware: Hardware = dataclasses.field(default_factory=Hardware)


class IterationResult(NamedTuple):
    # Each is a step, and the `EPISODE_DTYPE` records of the episodes that ended there.
    episodes: list[tuple[int, np.ndarray]]
    losses: list[float]  # One for each update.


def join_episodes(episodes: list[tuple[int, np.ndarray]]) -> np.ndarray:
    """Concatenates the records. `np.concatenate` is slow on structured arrays."""
    return np.frombuffer(b"".join(records.tobytes() for _, records in episodes), EPISODE_DTYPE)


class Algorithm(abc.ABC):
    """Trains `model`, in `dtype`. Only the algorithm advances `steps` and `updates`."""

    steps: int = 0
    updates: int = 0
    model: keras.Model
    dtype: str = "float32"

    @abc.abstractmethod
    def prepare_export(self, config: OperativeConfig) -> None:
        """Is called once, before anything is written. Raises if `export_policy` would fail."""

    @abc.abstractmethod
    def initialize(self) -> None:
        """Starts a new run. A resumed run calls `restore` instead."""

    def load_weights(self, policy: Policy) -> WeightOrigin:
        """Is called after `initialize`, for `--init_from`."""
        raise UserError(f"{type(self).__name__} does not support --init_from.")

    @abc.abstractmethod
    def train_until(self, stop_step: int) -> Iterator[IterationResult]:
        """Yields after each iteration. No other thread may be running at a yield."""

    @abc.abstractmethod
    def compute_metrics(self) -> dict[str, float | np.ndarray]:
        """Returns values for the logs. An array becomes a histogram."""

    @abc.abstractmethod
    def save(self, directory: Path) -> AlgorithmState:
        """Returns the state for a checkpoint. Replay chunks go straight into `directory`."""

    @abc.abstractmethod
    def restore(self, directory: Path, state: AlgorithmState, steps: int, updates: int) -> None: ...

    @abc.abstractmethod
    def export_policy(self, directory: Path) -> None:
        """Replaces `directory` with the current policy."""

    @abc.abstractmethod
    def close(self) -> None: ...


class AlgorithmConfig(abc.ABC):
    """The gin settings of an `Algorithm`: the value of `Experiment.method`."""

    @abc.abstractmethod
    def create_algorithm(self, config: RunConfig) -> Algorithm: ...

    def estimate_memory_bytes(self, config: RunConfig) -> dict[str, int]:
        """Returns the largest allocations, each under the setting that would reduce it."""
        return {}
