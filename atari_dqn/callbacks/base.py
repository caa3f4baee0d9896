"""The base class of callbacks, and the context that the runner gives them."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from atari_dqn.algorithms.base import Algorithm, IterationResult
from atari_dqn.config.schedule import get_next_multiple
from atari_dqn.evaluation.scoring import Result
from atari_dqn.policies.policy import Policy
from atari_dqn.runs import formats
from atari_dqn.runs.directory import RunDirectory
from atari_dqn.runs.tables import check_scalar_name


class Episode(NamedTuple):
    """A training episode: a row of `episodes.csv`."""

    steps: int  # Of the run, when it ended.
    score: float
    length: int
    truncated: bool


class Callback:
    """Override any of the `on_` methods. All run on the main thread, between iterations."""

    every_steps: int = 0  # Above 0, `on_interval` is called this often, and at the end.

    @property
    def name(self) -> str:
        """The key of its state in a checkpoint."""
        return type(self).__name__

    def on_training_start(self, context: Context) -> None:
        """Is called at each start or resume, after `set_state`."""

    def on_iteration_end(self, context: Context, result: IterationResult) -> None: ...

    def on_episode_end(self, context: Context, episode: Episode) -> None: ...

    def on_interval(self, context: Context) -> None: ...

    def on_evaluation_progress(self, context: Context, finished_episodes: int) -> None: ...

    def on_evaluation_end(self, context: Context, result: Result) -> None: ...

    def on_log(self, context: Context, row: dict[str, float]) -> None:
        """Receives each `row` of `metrics.csv`, without its empty cells."""

    def on_checkpoint(self, context: Context) -> None:
        """Is called just before `get_state`."""

    def on_training_end(self, context: Context) -> None:
        """Is called after the last checkpoint of a run that finishes."""

    def get_state(self) -> dict[str, Any]:
        """Returns JSON values for the checkpoint. A resumed run passes them to `set_state`."""
        return {}

    def set_state(self, state: dict[str, Any]) -> None: ...

    def is_due(self, context: Context) -> bool:
        """Whether to call `on_interval` now."""
        last_step = context.last_steps[context.get_key(self)]
        return (self.every_steps > 0 and context.steps > last_step) and (
            context.is_finished or context.steps >= get_next_multiple(last_step, self.every_steps)
        )


class Context:
    """A run in progress: its `algorithm`, `directory`, `record` and `callbacks`."""

    def __init__(
        self,
        algorithm: Algorithm,
        directory: RunDirectory,
        record: formats.RunRecord,
        callbacks: Sequence[Callback],
    ) -> None:
        self.algorithm, self.directory, self.record = algorithm, directory, record
        self.callbacks: dict[str, Callback] = {}
        for callback in callbacks:
            count = sum(other.name == callback.name for other in self.callbacks.values())
            self.callbacks[f"{callback.name}/{count}" if count else callback.name] = callback
        self.last_steps = dict.fromkeys(self.callbacks, 0)  # Of each one's `on_interval`.
        self.scalars: dict[str, float | None] = {}  # For the next row of `metrics.csv`.
        self.images: dict[str, bytes] = {}  # PNG files by tag, for TensorBoard at that row.
        self.start_time = time.monotonic()
        self.iteration_seconds = 0.0
        self.is_stop_requested = False
        self.raise_if_interrupted: Callable[[], None] = lambda: None
        self.evaluated_policy: Policy | None = None  # Set during an evaluation and its events.
        self._exported_step: int | None = None

    @property
    def steps(self) -> int:
        return self.algorithm.steps

    @property
    def seconds(self) -> float:
        """The wall time of the run, over all its resumes."""
        return time.monotonic() - self.start_time

    @property
    def is_finished(self) -> bool:
        return self.is_stop_requested or self.steps >= self.record.total_steps

    def log_scalar(self, name: str, value: float) -> None:
        """Adds `value` to the next row of `metrics.csv` and TensorBoard. The last one counts."""
        check_scalar_name(name)
        self.scalars[name] = float(value)

    def request_stop(self) -> None:
        """Finishes the run after this iteration, with its last evaluation and checkpoint."""
        self.is_stop_requested = True

    def export_policy(self) -> None:
        """Brings `policy/` up to date."""
        if self._exported_step != self.steps:
            self.algorithm.export_policy(self.directory.policy)
            self._exported_step = self.steps

    def write_status(self, status: formats.Status) -> None:
        self.record.status = status
        formats.write_record(self.directory.record, self.record)

    def get_key(self, callback: Callback) -> str:
        return next(key for key, other in self.callbacks.items() if other is callback)
