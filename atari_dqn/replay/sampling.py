"""Samplers: which transitions a batch takes from the store, and with what weights."""

import abc
import dataclasses
from typing import NamedTuple

import gin
import numpy as np

from atari_dqn.config.ranges import PositiveSteps, Probability
from atari_dqn.config.schedule import PiecewiseLinear
from atari_dqn.replay.store import FrameStore
from atari_dqn.replay.sum_tree import SumTree

_MIN_ERROR = 1e-6  # A transition with no TD error can still be sampled.


class SampleInfo(NamedTuple):
    """Where transitions start in the store, and their float32 loss weights. Each is [samples]."""

    rows: np.ndarray
    env_indices: np.ndarray
    weights: np.ndarray


class Sampler:
    """Samples uniformly from `store`, among the transitions of up to `return_steps` steps."""

    def __init__(self, store: FrameStore, return_steps: int, rng: np.random.Generator) -> None:
        self.store, self.return_steps, self.rng = store, return_steps, rng

    def sample_indices(self, batch_count: int, batch_size: int, step: int) -> SampleInfo:
        """Returns `batch_count * batch_size` samples. `step` is the run's, for schedules."""
        count, length = batch_count * batch_size, self.return_steps + 1
        rows, env_indices = sample_windows(self.store, count, length, self.rng)
        for _ in range(1000):
            # No action leads from an episode's last observation to the next episode's first.
            invalid = self.store.is_episode_start(rows + 1, env_indices)
            if not invalid.any():
                return SampleInfo(rows, env_indices, np.ones(count, np.float32))
            resampled = sample_windows(self.store, invalid.sum(), length, self.rng)
            rows[invalid], env_indices[invalid] = resampled
        raise ValueError("The replay buffer holds no two consecutive steps of one episode.")

    def update_priorities(self, info: SampleInfo, td_errors: np.ndarray) -> None:
        """Receives the `td_errors`, [samples], of the transitions in `info`."""

    def get_state(self) -> dict[str, np.ndarray]:
        return {}

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        """Is called after `store` has been restored."""


def sample_windows(
    store: FrameStore, count: int, length: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the first rows and env indices of `count` uniform windows of `length` rows."""
    if store.end - store.start < length:
        raise ValueError(f"The replay buffer holds fewer than {length} steps of each environment.")
    rows = rng.integers(store.start, store.end - length + 1, count)
    return rows, rng.integers(store.num_envs, size=count)


class Sampling(abc.ABC):
    """The gin settings of a `Sampler`."""

    @abc.abstractmethod
    def create_sampler(
        self, store: FrameStore, return_steps: int, rng: np.random.Generator
    ) -> Sampler: ...


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Uniform(Sampling):
    def create_sampler(
        self, store: FrameStore, return_steps: int, rng: np.random.Generator
    ) -> Sampler:
        return Sampler(store, return_steps, rng)


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Prioritized(Sampling):
    """Schaul et al. 2016: probabilities proportional to |TD error| ^ alpha."""

    alpha: Probability = 0.6
    initial_beta: Probability = 0.4  # The exponent of the importance weights.
    anneal_steps: PositiveSteps = 50_000_000
    final_beta: Probability = 1.0

    def create_sampler(
        self, store: FrameStore, return_steps: int, rng: np.random.Generator
    ) -> Sampler:
        return _PrioritizedSampler(self, store, return_steps, rng)


class _PrioritizedSampler(Sampler):
    """The tree's leaves are a ring like the store's. An invalid transition has priority 0."""

    def __init__(
        self, config: Prioritized, store: FrameStore, return_steps: int, rng: np.random.Generator
    ) -> None:
        super().__init__(store, return_steps, rng)
        self._alpha = config.alpha
        self._beta_schedule = PiecewiseLinear(
            [(0, config.initial_beta), (config.anneal_steps, config.final_beta)]
        )
        self._size = store.max_rows * store.num_envs
        self._tree = SumTree(self._size)
        self._max_priority = 1.0
        self._start = self._end = 0  # The rows that are in the tree.

    def sample_indices(self, batch_count: int, batch_size: int, step: int) -> SampleInfo:
        self._sync_tree_with_store()
        # As in the paper, a batch is stratified: one transition from each equal part of the total.
        strata = np.arange(batch_size) + self.rng.random((batch_count, batch_size))
        leaves = self._tree.find_leaves(strata.ravel() / batch_size)
        weights = self._tree.leaves[leaves].reshape(strata.shape) ** -self._beta_schedule(step)
        weights /= weights.max(axis=1, keepdims=True)
        first = self._start * self.store.num_envs
        rows, env_indices = np.divmod(first + (leaves - first) % self._size, self.store.num_envs)
        return SampleInfo(rows, env_indices, weights.ravel().astype(np.float32))

    def update_priorities(self, info: SampleInfo, td_errors: np.ndarray) -> None:
        # float32, as checkpoints store them.
        priorities = (np.abs(td_errors, dtype=np.float32) + _MIN_ERROR) ** self._alpha
        self._max_priority = max(self._max_priority, float(priorities.max()))
        is_stored = info.rows >= self._start
        leaves = self._get_leaves(info.rows, info.env_indices)
        self._tree.update(leaves[is_stored], priorities[is_stored])

    def get_state(self) -> dict[str, np.ndarray]:
        return {
            "priorities": self._tree.leaves[: self._size].astype(np.float32),
            "highest_priority": np.array(self._max_priority),
            "prioritized_rows": np.array([self._start, self._end]),
        }

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        self._tree.update(np.arange(self._size), state["priorities"])
        self._max_priority = float(state["highest_priority"])
        self._start, self._end = state["prioritized_rows"].tolist()

    def _sync_tree_with_store(self) -> None:
        """Removes the rows that have left the store, and gives new ones the maximum priority."""
        store, env_indices = self.store, np.arange(self.store.num_envs)
        evicted = np.arange(self._start, min(store.start, self._end))[:, None]
        self._tree.update(self._get_leaves(evicted, env_indices).ravel(), 0.0)
        added = np.arange(max(self._end, store.start), store.end - self.return_steps)[:, None]
        priorities = self._max_priority * ~store.is_episode_start(added + 1, env_indices)
        self._tree.update(self._get_leaves(added, env_indices).ravel(), priorities.ravel())
        self._start, self._end = store.start, store.end - self.return_steps

    def _get_leaves(self, rows: np.ndarray, env_indices: np.ndarray) -> np.ndarray:
        return (rows * self.store.num_envs + env_indices) % self._size
