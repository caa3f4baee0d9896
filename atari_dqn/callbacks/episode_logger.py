"""Writes `episodes.csv` and `evaluations.csv`."""

from typing import Any

import numpy as np

from atari_dqn.algorithms.base import IterationResult, join_episodes
from atari_dqn.callbacks.base import Callback, Context
from atari_dqn.evaluation.scoring import Result
from atari_dqn.runs.csv_log import CsvLog
from atari_dqn.runs.tables import EPISODE_COLUMNS, EVALUATION_COLUMNS


class EpisodeLogger(Callback):
    name = "episodes"

    def __init__(self) -> None:
        self._unwritten_rows: dict[str, Any] = {"episodes": [], "evaluations": []}
        self._pending: list[tuple[int, np.ndarray]] = []

    def on_training_start(self, context: Context) -> None:
        self._logs = {
            name: CsvLog(path, columns, context.steps, self._unwritten_rows[name])
            for name, path, columns in [
                ("episodes", context.directory.episodes, EPISODE_COLUMNS),
                ("evaluations", context.directory.evaluations, EVALUATION_COLUMNS),
            ]
        }

    def on_iteration_end(self, context: Context, result: IterationResult) -> None:
        self._pending += result.episodes

    def on_evaluation_end(self, context: Context, result: Result) -> None:
        count = result.episodes
        columns = [context.steps] * count, range(count), result.scores, result.lengths
        self._logs["evaluations"].append_columns(np.column_stack([*columns, result.truncated]))

    def on_log(self, context: Context, row: dict[str, float]) -> None:
        self._write_pending()

    def on_checkpoint(self, context: Context) -> None:
        self._write_pending()
        for log in self._logs.values():
            log.sync()

    def on_training_end(self, context: Context) -> None:
        for log in self._logs.values():
            log.flush()

    def get_state(self) -> dict[str, Any]:
        return {name: log.unwritten_rows for name, log in self._logs.items()}

    def set_state(self, state: dict[str, Any]) -> None:
        self._unwritten_rows = state

    def _write_pending(self) -> None:
        if self._pending:
            steps, batches = zip(*self._pending, strict=True)
            records = join_episodes(self._pending)
            columns = [records[name] for name in EPISODE_COLUMNS[1:]]
            steps_column = np.repeat(steps, list(map(len, batches)))
            self._logs["episodes"].append_columns(np.column_stack([steps_column, *columns]))
            self._pending = []
