"""A replay that fills itself with copies of its first steps, for benchmarks at full capacity."""

import gin
from tf_agents.trajectories import Trajectory

from atari_dqn.replay.buffer import FrameReplayBuffer
from atari_dqn.replay.store import FrameStore

_COLLECTED_STEPS = 512


def fill_store(store: FrameStore, steps: int) -> None:
    """Each copy is a separate object, so memory use and cache misses are realistic."""
    collected = store.dump_rows(0, store.end)
    while store.end * store.num_envs < steps:
        store.load_rows(store.end, collected)


@gin.register
class FullReplayBuffer(FrameReplayBuffer):
    def _add_batch(self, items: Trajectory) -> None:
        super()._add_batch(items)
        if self.num_frames() == _COLLECTED_STEPS:
            fill_store(self.store, self.capacity)
