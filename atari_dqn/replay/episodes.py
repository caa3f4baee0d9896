"""A buffer of whole episodes, for on-policy training."""

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import StepType, Trajectory


class EpisodeBuffer:
    """Gathers the steps of `num_envs` into episodes. A checkpoint does not hold them."""

    def __init__(self, num_envs: int) -> None:
        self._rows: list[Trajectory] = []
        self._first_rows = np.zeros(num_envs, np.int64)  # Of the episodes in progress.
        self._finished: list[tuple[int, int, int]] = []  # Env index, first row, length.

    @property
    def episode_count(self) -> int:
        return len(self._finished)

    def num_frames(self) -> int:
        return len(self._rows) * len(self._first_rows)

    @property
    def nbytes(self) -> int:
        return sum(field.nbytes for field in tf.nest.flatten(self._rows))

    def add_batch(self, step: Trajectory) -> None:
        self._first_rows[step.step_type == StepType.FIRST] = len(self._rows)
        self._rows.append(step)
        for env_index in np.flatnonzero(step.next_step_type == StepType.LAST).tolist():
            first = self._first_rows[env_index]
            self._finished.append((env_index, first, len(self._rows) - first))
            self._first_rows[env_index] = len(self._rows)

    def pop_episodes(self) -> Trajectory:
        """Removes and returns the finished episodes: [episodes, steps], padded with LAST steps."""
        env_indices, first_rows, lengths = np.array(self._finished).T[..., None]
        offsets = np.arange(lengths.max())
        rows = first_rows + np.minimum(offsets, lengths - 1)
        batch = tf.nest.map_structure(
            lambda *field: np.stack(field)[rows, env_indices], *self._rows
        )
        padding = offsets >= lengths
        batch.step_type[padding], batch.reward[padding] = StepType.LAST, 0

        first_needed_row = self._first_rows.min()
        self._rows, self._finished = self._rows[first_needed_row:], []
        self._first_rows -= first_needed_row
        return batch
