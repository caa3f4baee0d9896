"""Writes `metrics.csv` and the TensorBoard events."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from atari_dqn.algorithms.base import IterationResult, join_episodes
from atari_dqn.callbacks.base import Callback, Context
from atari_dqn.config.parsing import parse_value
from atari_dqn.environments.task import RenderUnavailableError
from atari_dqn.evaluation.scoring import Result
from atari_dqn.rendering.episode_frames import render_preview_gif
from atari_dqn.runs.csv_log import CsvLog
from atari_dqn.runs.tables import METRICS_COLUMNS
from atari_dqn.runs.tensorboard_writer import TensorBoardWriter

# TensorBoard sorts its groups by name, and opens the first. Other scalars are the user's.
_TAGS = {
    "score": "1_score/training",
    "episode_length": "2_episodes/length",
    "games": "2_episodes/count",
    **{x: f"4_learning/{x}" for x in ("loss", "epsilon", "mean_max_q", "entropy")},
    **{x: f"4_learning/{x}" for x in ("learning_rate", "gradient_norm", "updates")},
    **{x: f"5_system/{x}" for x in ("frames", "seconds", "steps_per_second")},
    **{x: f"5_system/{x}" for x in ("replay_steps", "replay_bytes")},
}


class _LoggerState(msgspec.Struct, forbid_unknown_fields=True):
    """Stored in checkpoints. The rules in `runs.formats` apply to it."""

    # Since the last row.
    episode_count: int
    score_sum: float
    length_sum: int | None  # Format 1 has none.
    update_count: int
    loss_sum: float
    training_seconds: float
    scalars: dict[str, float | None]

    unwritten_rows: list[dict[str, Any]]
    event_file_sizes: dict[str, int]


class MetricsLogger(Callback):
    """Logs a row every `every_steps`, and after each evaluation."""

    name = "metrics"
    columns: Sequence[str] = METRICS_COLUMNS
    # The TensorBoard tags of the scalars that an evaluation logs.
    evaluation_tags: Mapping[str, str] = {"eval_score": "1_score/evaluation"}

    def __init__(self, every_steps: int) -> None:
        self.every_steps = every_steps
        self._pending_episodes: list[tuple[int, np.ndarray]] = []
        self._state = _LoggerState(
            episode_count=0,
            score_sum=0.0,
            length_sum=0,
            update_count=0,
            loss_sum=0.0,
            training_seconds=0.0,
            scalars={},
            unwritten_rows=[],
            event_file_sizes={},
        )

    def on_training_start(self, context: Context) -> None:
        directory, state, last_step = context.directory, self._state, context.last_steps[self.name]
        context.scalars = state.scalars
        self._log = CsvLog(directory.metrics, self.columns, last_step, state.unwritten_rows)
        sizes = state.event_file_sizes
        self._writer = TensorBoardWriter(directory.tensorboard, sizes, context.steps + 1)
        if not context.steps:
            self._writer.write_code(0, "config", directory.config.read_text("utf-8"))
            settings = context.record.settings
            self._writer.write_hyperparameters(0, {x: _to_hparam(settings[x]) for x in settings})

    def on_iteration_end(self, context: Context, result: IterationResult) -> None:
        state = self._state
        state.training_seconds += context.iteration_seconds
        state.update_count += len(result.losses)
        state.loss_sum += sum(result.losses)
        self._pending_episodes += result.episodes

    def is_due(self, context: Context) -> bool:
        return any(x in context.scalars for x in self.evaluation_tags) or super().is_due(context)

    def on_interval(self, context: Context) -> None:
        scalars = {name: value for name, value in context.scalars.items() if value is not None}
        context.scalars.clear()
        # An evaluation can follow the row of its step, as when a killed run is finished there.
        is_new_row = context.steps > context.last_steps[self.name]
        measured = self._measure_interval(context) if is_new_row else {}
        scalars = measured | scalars
        all_tags = {**_TAGS, **self.evaluation_tags}
        tags = {all_tags.get(name, f"custom/{name}"): value for name, value in scalars.items()}
        self._writer.write_scalars(context.steps, tags)
        while context.images:
            self._writer.write_image(context.steps, *context.images.popitem())
        is_amended = not is_new_row and self._log.last_row["steps"] == context.steps
        row = dict(self._log.last_row) if is_amended else {}
        row |= {k: v for k, v in scalars.items() if k in self.columns or k not in _TAGS}
        row["steps"] = context.steps
        self._log.append([row])
        for callback in context.callbacks.values():
            callback.on_log(context, row)

    def on_evaluation_end(self, context: Context, result: Result) -> None:
        spread = {"std": result.std_score, "min": result.min_score, "max": result.max_score}
        spread["length"] = result.steps / result.episodes
        self._writer.write_scalars(context.steps, {f"3_evaluation/{x}": spread[x] for x in spread})
        with contextlib.suppress(RenderUnavailableError):
            if policy := context.evaluated_policy:
                gif = render_preview_gif(policy, policy.card.protocol, result.seed)
                self._writer.write_image(context.steps, "evaluation", gif)

    def on_checkpoint(self, context: Context) -> None:
        for layer in context.algorithm.model.layers:
            for weight in layer.trainable_weights:
                tag = f"weights/{layer.name}/{weight.path.removeprefix(f'{layer.name}/')}"
                self._writer.write_histogram(context.steps, tag, weight.numpy())
        self._sum_pending_episodes()
        self._log.sync()
        self._state.unwritten_rows = self._log.unwritten_rows
        self._state.event_file_sizes = self._writer.sync()

    def on_training_end(self, context: Context) -> None:
        self._log.flush()

    def get_state(self) -> dict[str, Any]:
        return msgspec.to_builtins(self._state)

    def set_state(self, state: dict[str, Any]) -> None:
        self._state = msgspec.convert(state, _LoggerState)

    def _sum_pending_episodes(self) -> None:
        """One sum over many iterations costs less than a sum in each."""
        if self._pending_episodes:
            state, episodes = self._state, join_episodes(self._pending_episodes)
            state.episode_count += len(episodes)
            state.score_sum += float(episodes["score"].sum())
            if state.length_sum is not None:
                state.length_sum += int(episodes["length"].sum())
            self._pending_episodes = []

    def _measure_interval(self, context: Context) -> dict[str, float]:
        """Returns the scalars since the last row, writes the histograms, and resets the sums."""
        self._sum_pending_episodes()
        state, interval_steps = self._state, context.steps - context.last_steps[self.name]
        scalars = {
            "updates": context.algorithm.updates,
            "seconds": round(context.seconds, 3),
            "steps_per_second": round(interval_steps / state.training_seconds, 1),
        }
        if "games" in self.columns:
            scalars["games"] = state.episode_count
        if state.update_count:
            scalars["loss"] = state.loss_sum / state.update_count
        if state.episode_count:
            scalars["score"] = state.score_sum / state.episode_count
            if state.length_sum is not None:
                scalars["episode_length"] = state.length_sum / state.episode_count
        for name, value in context.algorithm.compute_metrics().items():
            if isinstance(value, np.ndarray):
                self._writer.write_histogram(context.steps, name, value)
            else:
                scalars[name] = value
        state.episode_count = state.length_sum = state.update_count = 0
        state.score_sum = state.loss_sum = state.training_seconds = 0.0
        return scalars


def _to_hparam(gin_text: str) -> str | float | bool:
    """Numbers stay numbers, so that the HParams tab can sort and plot them."""
    return value if isinstance(value := parse_value(gin_text), str | int | float) else gin_text
