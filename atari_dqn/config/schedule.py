"""Periods and annealed values. All are in steps, counted by `Algorithm.steps`."""

import bisect
import dataclasses
import operator
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import gin
from msgspec import Meta

from atari_dqn.config.ranges import PositiveSteps, Size, Steps, declare_field


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Schedule:
    """The run's length and periods. They do not depend on the number of environments."""

    total_steps: PositiveSteps = 50_000_000
    eval_every_steps: Steps = 250_000  # 0: never, not even at the end.
    log_every_steps: PositiveSteps = 10_000
    checkpoint_every_steps: PositiveSteps = 100_000

    # Update number u belongs to step `warmup_steps + u * steps_per_update`.
    warmup_steps: Steps = declare_field(50_000, read_by="Dqn")
    steps_per_update: Size = declare_field(4, read_by="Dqn")
    target_update_steps: PositiveSteps = declare_field(10_000, read_by="Dqn")
    # The length of an iteration, in which acting and learning run concurrently.
    round_steps: Annotated[int, Meta(ge=1, le=4096)] = declare_field(64, read_by="Dqn")

    def count_updates(self, steps: int) -> int:
        """Returns the number of updates that belong to the first `steps` steps."""
        return max(steps - self.warmup_steps, 0) // self.steps_per_update

    def is_target_update_due(self, update: Any) -> Any:
        """Whether a target period ends between `update`, an int or a tensor, and the next one."""
        previous_step = self.warmup_steps + update * self.steps_per_update - 1
        period = self.target_update_steps
        return (previous_step + self.steps_per_update) // period > previous_step // period


@dataclasses.dataclass(frozen=True)
class PiecewiseLinear:
    """A function of the step through sorted `(step, value)` points, and constant beyond them.

    Where points share a step, the last one holds from that step on.
    """

    points: Sequence[tuple[int, float]]

    @classmethod
    def from_stages(cls, initial: float, stages: Iterable[tuple[int, float]]) -> PiecewiseLinear:
        """Returns a step function: `initial`, and then each stage's value from its step on."""
        points = [(0, initial)]
        for step, value in sorted(stages):
            points += [(step, points[-1][1]), (step, value)]
        return cls(points)

    def __call__(self, step: int) -> float:
        index = bisect.bisect_right(self.points, step, key=operator.itemgetter(0))
        if index in (0, len(self.points)):
            return self.points[max(index - 1, 0)][1]
        (start, start_value), (end, end_value) = self.points[index - 1 : index + 1]
        return start_value + (step - start) / (end - start) * (end_value - start_value)


def get_next_multiple(step: int, period: int) -> int:
    return (step // period + 1) * period
