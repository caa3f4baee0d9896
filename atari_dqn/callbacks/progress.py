"""Shows progress: a bar on a terminal, and a line for each logged row elsewhere."""

import statistics
import sys
from typing import Any

from atari_dqn.algorithms.base import IterationResult
from atari_dqn.callbacks.base import Callback, Context
from atari_dqn.runtime.console import ProgressBar, format_score, print_message

_RECENT_EPISODES = 20


class ProgressCallback(Callback):
    name = "progress"

    def __init__(self) -> None:
        self._scores: list[float] = []
        self._bar = ProgressBar(disable=True)

    def on_training_start(self, context: Context) -> None:
        self._bar = ProgressBar(
            initial=context.steps,
            total=context.record.total_steps,
            file=sys.stdout,
            disable=None,  # Shown on a terminal only.
            dynamic_ncols=True,
            mininterval=0.5,
            smoothing=0.1,
            unit=" steps",
            unit_scale=True,
            bar_format="{percentage:3.0f}% |{bar}| {n_fmt}/{total_fmt}, {rate_noinv_fmt}, "
            "{remaining} left{postfix}",
        )

    def on_iteration_end(self, context: Context, result: IterationResult) -> None:
        for _, episodes in result.episodes:
            self._scores = (self._scores + episodes["score"].tolist())[-_RECENT_EPISODES:]
        if not self._bar.disable:
            self._bar.set_postfix_str(self.format_status(), refresh=False)
            self._bar.update(context.steps - self._bar.n)

    def on_evaluation_progress(self, context: Context, finished_episodes: int) -> None:
        self._bar.set_postfix_str(f"evaluating, episodes finished: {finished_episodes}")

    def on_log(self, context: Context, row: dict[str, float]) -> None:
        if self._bar.disable and (speed := row.get("steps_per_second")):
            steps, total_steps = context.steps, context.record.total_steps
            remaining = ProgressBar.format_interval((total_steps - steps) / speed)
            print_message(
                f"{steps:,}/{total_steps:,} steps, {speed:,.0f} steps/s, {remaining} left, "
                f"{self.format_status()}"
            )

    def get_state(self) -> dict[str, Any]:
        return {"scores": self._scores}

    def set_state(self, state: dict[str, Any]) -> None:
        self._scores = state["scores"]

    def close(self) -> None:
        self._bar.close()

    def format_status(self) -> str:
        scores = self._scores
        return f"score {format_score(statistics.fmean(scores))}" if scores else "no episode yet"
