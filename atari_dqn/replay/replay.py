"""The replay buffer's gin settings, and an adapter for TF-Agents' own buffers."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gin
import numpy as np
import tensorflow as tf
from tf_agents.replay_buffers.replay_buffer import ReplayBuffer
from tf_agents.trajectories import Trajectory, trajectory

from atari_dqn.config.ranges import PositiveSteps
from atari_dqn.replay.buffer import FrameReplayBuffer, ReplayBatch
from atari_dqn.replay.sampling import SampleInfo, Sampling, Uniform
from atari_dqn.replay.store import BYTES_PER_OBJECT, BYTES_PER_SLOT
from atari_dqn.runs.checkpoints import AlgorithmState
from atari_dqn.runtime.errors import SettingError, UserError

_TYPICAL_BYTES_PER_PIXEL = 1000 / 84**2


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Replay:
    capacity_steps: PositiveSteps = 1_000_000
    buffer: Callable[..., ReplayBuffer] = FrameReplayBuffer
    sampling: Sampling = dataclasses.field(default_factory=Uniform)

    def estimate_bytes(self, observation: np.ndarray, stacked: bool, total_steps: int) -> int:
        """Returns the memory for a run of `total_steps` with observations like `observation`."""
        if not self._is_frame_buffer:
            return self.capacity_steps * observation.nbytes
        step_bytes = observation[..., 0].nbytes if stacked else observation.nbytes
        if observation.dtype == np.uint8:
            step_bytes = int(step_bytes * _TYPICAL_BYTES_PER_PIXEL)
        filled = min(self.capacity_steps, total_steps)
        return filled * (step_bytes + BYTES_PER_OBJECT) + self.capacity_steps * BYTES_PER_SLOT

    def create_buffer(
        self, data_spec: Trajectory, num_envs: int, stacked: bool, max_return_steps: int, seed: int
    ) -> FrameReplayBuffer | TFAgentsBufferAdapter:
        max_length = self.capacity_steps // num_envs
        if max_length < (min_length := max_return_steps + 2):
            raise SettingError(
                f"capacity_steps must be at least {min_length * num_envs}: {min_length} steps for "
                f"each of {num_envs} environments.",
                "Replay.capacity_steps",
                "Experiment.parallel_games",
            )
        if self._is_frame_buffer:
            options = {"sampling": self.sampling, "max_return_steps": max_return_steps}
            return self.buffer(data_spec, num_envs, max_length, seed, stacked, **options)
        if max_return_steps > 1:
            raise SettingError(
                "TF-Agents' replay buffer serves one-step returns only: its longer ones continue "
                "into the next episode after a truncation.",
                "Replay.buffer",
                "Dqn.return_steps",
                "Dqn.later_return_steps",
            )
        if not isinstance(self.sampling, Uniform):
            raise SettingError(
                "TF-Agents' replay buffer samples uniformly.", "Replay.buffer", "Replay.sampling"
            )
        buffer = self.buffer(data_spec, batch_size=num_envs, max_length=max_length)
        return TFAgentsBufferAdapter(buffer, num_envs)

    @property
    def _is_frame_buffer(self) -> bool:
        return isinstance(self.buffer, type) and issubclass(self.buffer, FrameReplayBuffer)


class TFAgentsBufferAdapter:
    """Gives `buffer` the training interface of `FrameReplayBuffer`, for one-step samples."""

    def __init__(self, buffer: ReplayBuffer, num_envs: int) -> None:
        self._num_envs, self.num_frames = num_envs, buffer.num_frames
        self.nbytes = sum(v.shape.num_elements() * v.dtype.size for v in buffer.variables())

        def add_batch(step: Trajectory) -> None:
            buffer.add_batch(step)  # It returns an op, which a tf.function may not.

        def sample_transitions(count: int) -> Any:
            return trajectory.to_n_step_transition(buffer.get_next(count, 2)[0], gamma=1.0)

        self.add_batch = tf.function(add_batch, autograph=False)
        self._sample_transitions = tf.function(sample_transitions, autograph=False)

    def initialize(self, observations: np.ndarray) -> None:
        """Nothing is compressed, so there is nothing to fit."""

    def can_sample(self) -> bool:
        return bool(self.num_frames() > self._num_envs)

    def sample_batch(self, batch_count: int, batch_size: int, *_: Any) -> ReplayBatch:
        weights = np.ones(batch_count * batch_size, np.float32)
        info = SampleInfo(np.zeros(0), np.zeros(0), weights)
        return ReplayBatch(self._sample_transitions(len(weights)), info)

    def update_priorities(self, batch: ReplayBatch, td_errors: np.ndarray) -> None:
        """Uniform sampling has none."""

    def save(self, directory: Path, state: AlgorithmState) -> None:
        """At 28 KB a step for Atari, the buffer is too large to write at each checkpoint."""

    def restore(self, directory: Path, state: AlgorithmState) -> None:
        raise UserError(
            f"The run in {directory.parent} cannot continue, because TF-Agents' replay buffer is "
            "not saved. Choose another --root_dir."
        )
