"""A run's logs and replay buffer, for analysis."""

from __future__ import annotations  # Or inspect.signature fails on the types imported late.

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from atari_dqn.runs import checkpoints, formats, tables
from atari_dqn.runs.directory import RunDirectory
from atari_dqn.runtime import imports
from atari_dqn.runtime.errors import UserError

if TYPE_CHECKING:
    from atari_dqn.replay.buffer import FrameReplayBuffer


class LoadedRun:
    """The run in `path`. Each table is a list of rows with equal keys, and is read on first use."""

    def __init__(self, path: Path) -> None:
        self.path, self._directory = path, RunDirectory(path)
        if not self._directory.record.is_file():
            raise UserError(f"{path} is not a run directory: it holds no run.json.")
        self.record = formats.read_record(self._directory.record, formats.RunRecord)

    @functools.cached_property
    def metrics(self) -> list[tables.Row]:
        is_digit_run = self.record.is_digit_run
        columns = tables.DIGIT_METRICS_COLUMNS if is_digit_run else tables.METRICS_COLUMNS
        return _read_full_rows(self._directory.metrics, columns)

    @functools.cached_property
    def episodes(self) -> list[tables.Row]:
        return _read_full_rows(self._directory.episodes, tables.EPISODE_COLUMNS)

    @functools.cached_property
    def evaluations(self) -> list[tables.Row]:
        return _read_full_rows(self._directory.evaluations, tables.EVALUATION_COLUMNS)

    @property
    def eval_score(self) -> float | None:
        """The mean score of the latest evaluation."""
        scores = (row.get("eval_score") for row in reversed(self.metrics))
        return next((float(score) for score in scores if score is not None), None)

    def load_replay(self, seed: int | None = None) -> FrameReplayBuffer:
        """Returns the replay buffer of the latest checkpoint. It samples uniformly, from `seed`."""
        paths = checkpoints.list_checkpoints(self._directory.checkpoints)
        state = checkpoints.read_checkpoint(paths[-1])[1] if paths else None
        if state is None or "dictionary" not in state.arrays:
            raise UserError(f"The run in {self.path} has no checkpoint with a replay buffer.")
        imports.import_quietly("tf_agents")
        from tf_agents.specs import tensor_spec

        from atari_dqn.policies.metadata import find_policy, read_metadata
        from atari_dqn.replay.buffer import FrameReplayBuffer

        policy_directory, settings = find_policy(self.path), self.record.settings
        is_stacked = "stacked_frames" in read_metadata(policy_directory).preprocessing
        specs = tensor_spec.from_pbtxt_file(str(policy_directory / "policy_specs.pbtxt"))
        num_envs = int(settings["Experiment.parallel_games"])
        max_length = int(settings["Replay.capacity_steps"]) // num_envs
        buffer = FrameReplayBuffer(
            specs["collect_data_spec"], num_envs, max_length, seed, is_stacked
        )
        state.values["replay_rng"] = buffer.rng.bit_generator.state
        buffer.restore(self._directory.checkpoints, state)
        return buffer


def _read_full_rows(path: Path, columns: Sequence[str]) -> list[tables.Row]:
    """An empty cell becomes None, so that a DataFrame has every column."""
    rows = tables.read_table(path, columns)
    empty_row = dict.fromkeys(columns) | {name: None for row in rows for name in row}
    rows = [empty_row | row for row in rows]
    for row in rows if "truncated" in columns else ():
        row["truncated"] = bool(row["truncated"])
    return rows
