"""A TF-Agents ReplayBuffer that stores each frame once, compressed."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gin
import numpy as np
import tensorflow as tf
from tf_agents.replay_buffers import replay_buffer
from tf_agents.replay_buffers.tf_uniform_replay_buffer import BufferInfo
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import PolicyStep, StepType, TimeStep, Trajectory, Transition

from atari_dqn.replay import storage
from atari_dqn.replay.codec import FrameCodec
from atari_dqn.replay.sampling import SampleInfo, Sampling, Uniform, sample_windows
from atari_dqn.replay.store import FrameStore, MapFunction
from atari_dqn.runs.checkpoints import AlgorithmState
from atari_dqn.runs.formats import RowRange

_NOT_CONFIGURABLE = ["data_spec", "batch_size", "max_length", "seed", "stacked", "sampling"]


class ReplayBatch(NamedTuple):
    """The samples for `batch_count` updates. Each field is [batch_count * batch_size, ...]."""

    transitions: Transition
    info: SampleInfo


@gin.configurable(denylist=[*_NOT_CONFIGURABLE, "max_return_steps"])
class FrameReplayBuffer(replay_buffer.ReplayBuffer):
    """Replaces TFUniformReplayBuffer: `max_length` steps for each of `batch_size` environments.

    Observations are uint8 frame stacks or, if not `stacked`, any array, which is stored whole.
    `sampling` and `max_return_steps` apply to `sample_batch`. The data is in Python, so add to it
    from a `PyDriver`, and from the thread that samples.
    """

    def __init__(
        self,
        data_spec: Trajectory,
        batch_size: int,
        max_length: int,
        seed: int | None = None,
        stacked: bool = True,
        sampling: Sampling | None = None,
        max_return_steps: int = 1,
    ) -> None:
        # A spec from a SavedModel is a namedtuple of another class.
        data_spec = tensor_spec.from_spec(Trajectory(**data_spec._asdict()))
        spec = data_spec.observation
        if (stacked and spec.dtype != tf.uint8) or data_spec.policy_info:
            raise ValueError("FrameReplayBuffer stores no policy info, and only uint8 stacks.")
        super().__init__(data_spec, batch_size * max_length, stateful_dataset=True)
        self._is_stacked = stacked
        example = np.zeros((1, *spec.shape), spec.dtype.as_numpy_dtype)
        self.store = FrameStore(self._to_stacks(example).shape[1:], batch_size, max_length)
        self.rng = np.random.default_rng(seed)
        self.sampler = (sampling or Uniform()).create_sampler(
            self.store, max_return_steps, self.rng
        )
        self._tracked_state = storage.TrackedReplayState(self.sampler)
        self._saved_chunks: tuple[RowRange, ...] = ()

    @property
    def nbytes(self) -> int:
        return self.store.nbytes

    def initialize(self, observations: np.ndarray) -> None:
        """Clears the buffer, and fits its compression to a few hundred `observations`."""
        self.store.clear(FrameCodec.train(self._to_stacks(observations)[..., -1]))

    def can_sample(self) -> bool:
        return self.store.end - self.store.start > self.sampler.return_steps

    def sample_batch(
        self,
        batch_count: int,
        batch_size: int,
        return_steps: int,
        gamma: float,
        step: int = 0,
        map_chunks: MapFunction = map,
    ) -> ReplayBatch:
        """Samples transitions of `return_steps` steps, or fewer where an episode ends sooner.

        As in TF-Agents, the reward is the discounted sum, and the agent applies the last `gamma`.
        """
        store, info = self.store, self.sampler.sample_indices(batch_count, batch_size, step)
        rows, envs, _ = info
        window = rows + np.arange(return_steps)[:, None]
        valid_mask = np.logical_and.accumulate(~store.is_episode_start(window + 1, envs))
        length = valid_mask.sum(axis=0)
        discounts = np.where(valid_mask, store.get_field("discount", window, envs), 1).cumprod(0)
        weights = gamma ** np.arange(return_steps)[:, None] * valid_mask
        weights[1:] *= discounts[:-1]
        reward = (weights * store.get_field("reward", window, envs)).sum(0).astype(np.float32)
        discount = (gamma ** (length - 1) * discounts[-1]).astype(np.float32)

        def read_time_step(rows: np.ndarray, reward: np.ndarray, discount: np.ndarray) -> TimeStep:
            step_type = store.get_field("step_type", rows, envs).astype(np.int32)
            observations = self._read_observations(rows, envs, map_chunks)
            return TimeStep(step_type, reward, discount, observations)

        action = store.get_field("action", rows, envs)
        transitions = Transition(
            read_time_step(rows, np.zeros_like(reward), np.ones_like(discount)),
            PolicyStep(action.astype(self.data_spec.action.dtype.as_numpy_dtype), (), ()),
            read_time_step(rows + length, reward, discount),
        )
        return ReplayBatch(transitions, info)

    def update_priorities(self, batch: ReplayBatch, td_errors: np.ndarray) -> None:
        self.sampler.update_priorities(batch.info, td_errors)

    def save(self, directory: Path, state: AlgorithmState) -> None:
        """Writes the new steps to the checkpoint `directory`, and adds the rest to `state`."""
        state.replay_chunks = storage.save_chunks(self.store, directory, list(self._saved_chunks))
        self._saved_chunks = tuple(state.replay_chunks)
        state.arrays["dictionary"] = np.frombuffer(self.store.codec.dictionary, np.uint8)
        state.arrays |= self.sampler.get_state()
        state.values["replay_rng"] = self.rng.bit_generator.state

    def restore(self, directory: Path, state: AlgorithmState) -> None:
        self.store.clear(FrameCodec(state.arrays["dictionary"].tobytes()))
        self._saved_chunks = tuple(storage.load_chunks(self.store, directory, state.replay_chunks))
        self.sampler.set_state(state.arrays)
        self.rng.bit_generator.state = state.values["replay_rng"]

    def _to_stacks(self, observations: np.ndarray) -> np.ndarray:
        """To the store, an observation that is not stacked is one frame of bytes."""
        if self._is_stacked:
            return observations
        array = np.ascontiguousarray(observations, self.data_spec.observation.dtype.as_numpy_dtype)
        return array.reshape(len(array), -1).view(np.uint8)[..., None]

    def _read_trajectory(self, rows: np.ndarray, envs: np.ndarray) -> Trajectory:
        rows, envs = np.broadcast_arrays(rows, envs)
        store, spec = self.store, self.data_spec
        fields = {
            name: store.get_field(name, rows, envs).astype(getattr(spec, name).dtype.as_numpy_dtype)
            for name in ("step_type", "action", "next_step_type", "reward", "discount")
        }
        # An episode that a reset or a resume abandoned reads as truncated.
        is_abandoned = store.is_episode_start(rows + 1, envs) & (rows + 1 < store.end)
        fields["step_type"] = np.where(is_abandoned, StepType.LAST, fields["step_type"])
        return Trajectory(observation=self._read_observations(rows, envs), policy_info=(), **fields)

    def _read_observations(
        self, rows: np.ndarray, envs: np.ndarray, map_chunks: MapFunction = map
    ) -> np.ndarray:
        spec = self.data_spec.observation
        stacks = self.store.get_stacks(rows.ravel(), envs.ravel(), map_chunks).reshape(-1)
        return stacks.view(spec.dtype.as_numpy_dtype).reshape(*rows.shape, *spec.shape)

    def _num_frames(self) -> int:
        return (self.store.end - self.store.start) * self.store.num_envs

    def _add_batch(self, items: Trajectory) -> None:
        self.store.append(items.replace(observation=self._to_stacks(items.observation)))

    def _get_next(
        self,
        sample_batch_size: int | None = None,
        num_steps: int | None = None,
        time_stacked: bool = True,
    ) -> tuple[Any, BufferInfo]:
        batch_shape, length = (sample_batch_size,) if sample_batch_size else (), num_steps or 1
        indices = sample_windows(self.store, sample_batch_size or 1, length, self.rng)
        rows, envs = (each.reshape(batch_shape) for each in indices)
        window_count = (self.store.end - self.store.start - length + 1) * self.store.num_envs
        probabilities = np.full(batch_shape, 1 / window_count, np.float32)
        if num_steps and not time_stacked:
            ids = tuple(rows + offset for offset in range(num_steps))
            return tuple(self._read_trajectory(x, envs) for x in ids), BufferInfo(
                ids, probabilities
            )
        if num_steps:
            rows, envs = rows[..., None] + np.arange(num_steps), envs[..., None]
        return self._read_trajectory(rows, envs), BufferInfo(rows, probabilities)

    def _as_dataset(
        self,
        sample_batch_size: int | None,
        num_steps: int | None,
        sequence_preprocess_fn: Any,
        num_parallel_calls: int | None,
    ) -> tf.data.Dataset:
        def generate_samples() -> Iterator[tuple[Trajectory, BufferInfo]]:
            while True:
                yield self._get_next(sample_batch_size, num_steps)

        return self._to_dataset(
            generate_samples, sample_batch_size, num_steps, sequence_preprocess_fn
        )

    def _single_deterministic_pass_dataset(
        self,
        sample_batch_size: int | None,
        num_steps: int | None,
        sequence_preprocess_fn: Any,
        num_parallel_calls: int | None,
    ) -> tf.data.Dataset:
        """Yields each environment's steps in order, in whole windows."""
        length, offsets = num_steps or 1, np.arange(num_steps) if num_steps else 0

        def generate_windows() -> Iterator[tuple[Trajectory, BufferInfo]]:
            for env_index in range(self.store.num_envs):
                for row in range(self.store.start, self.store.end - length + 1, length):
                    rows = np.asarray(row + offsets)
                    info = BufferInfo(rows, np.float32(1))
                    yield self._read_trajectory(rows, np.asarray(env_index)), info

        dataset = self._to_dataset(generate_windows, None, num_steps, sequence_preprocess_fn)
        return dataset.batch(sample_batch_size) if sample_batch_size else dataset

    def _to_dataset(
        self, generator: Any, batch_size: int | None, num_steps: int | None, preprocess: Any
    ) -> tf.data.Dataset:
        if preprocess is not None:
            raise NotImplementedError("sequence_preprocess_fn is not supported.")
        batch_shape = [batch_size] if batch_size else []
        shape = batch_shape + ([num_steps] if num_steps else [])
        steps = tf.nest.map_structure(
            lambda spec: tf.TensorSpec([*shape, *spec.shape], spec.dtype), self.data_spec
        )
        info = BufferInfo(tf.TensorSpec(shape, tf.int64), tf.TensorSpec(batch_shape, tf.float32))
        return tf.data.Dataset.from_generator(generator, output_signature=(steps, info))

    def _gather_all(self) -> Trajectory:
        rows = np.arange(self.store.start, self.store.end)
        return self._read_trajectory(rows, np.arange(self.store.num_envs)[:, None])

    def _clear(self) -> None:
        self.store.clear(self.store.codec)
