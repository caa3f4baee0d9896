"""A ring buffer of steps that holds each frame once and rebuilds stacks on demand.

A row is one step of every environment. Rows are numbered from the start of the run.

    row          7     8     9    10    11
    step type   MID  LAST  FIRST  MID   MID
    frame        a     b     c     d     e
    stack      ...a  ..ab  000c  00cd  0cde      a new episode's older frames are 0
"""

import itertools
import math
import sys
from collections.abc import Callable, Iterable

import numpy as np
from tf_agents.trajectories import StepType, Trajectory

from atari_dqn.replay.codec import FrameCodec
from atari_dqn.runtime.arrays import allocate_aligned, interleave_frames

MapFunction = Callable[..., Iterable]

_FIELDS = {
    "step_type": np.int8,
    "next_step_type": np.int8,
    "action": np.int32,
    "reward": np.float32,
    "discount": np.float32,
}
BYTES_PER_SLOT = sum(np.dtype(dtype).itemsize for dtype in _FIELDS.values()) + 8
BYTES_PER_OBJECT = sys.getsizeof(b"") + 16  # Python's header and the allocator's.
_CACHED_BYTES = 400_000  # Decompress this much at a time, to interleave it while it is in cache.


class FrameStore:
    """Holds the latest `max_rows` steps of `num_envs`, with observations of `stack_shape`."""

    def __init__(self, stack_shape: tuple[int, ...], num_envs: int, max_rows: int) -> None:
        self.num_envs = num_envs
        self._stack_shape = stack_shape
        self._history_rows = stack_shape[-1] - 1
        self.max_rows = max_rows
        # The oldest row's stack reaches further back.
        self._slot_count = max_rows + self._history_rows
        self.clear(FrameCodec())

    def clear(self, codec: FrameCodec) -> None:
        self.codec = codec
        self.end = 0
        self._first_complete_row = 0
        self._frame_bytes = 0
        self._zero_frame = codec.compress(np.zeros(self._stack_shape[:-1], np.uint8))
        shape = (self._slot_count, self.num_envs)
        self._frames = np.full(shape, b"", object)
        self._fields = {name: np.zeros(shape, dtype) for name, dtype in _FIELDS.items()}

    @property
    def start(self) -> int:
        """Rows from `start` up to `end` can be read."""
        return min(max(self._first_complete_row, self.end - self.max_rows), self.end)

    @property
    def first_needed_row(self) -> int:
        return max(
            self.start - self._history_rows, self._first_complete_row - self._history_rows, 0
        )

    @property
    def nbytes(self) -> int:
        filled = min(self.end, self._slot_count) * self.num_envs
        return self._frame_bytes + filled * (BYTES_PER_SLOT + BYTES_PER_OBJECT)

    def append(self, step: Trajectory) -> None:
        stacks = np.asarray(step.observation)
        starts = (np.asarray(step.step_type) == StepType.FIRST) | (self.end == 0)
        if starts.any() and stacks[starts, ..., :-1].any():
            raise ValueError(
                "Observations must be stacks of frames along the last axis, the newest last, that "
                "are padded with zeros at an episode's start. Add steps from a reset onwards."
            )
        frames = [self.codec.compress(frame) for frame in np.ascontiguousarray(stacks[..., -1])]
        self._write_slots(self.end % self._slot_count, frames, step._asdict())
        self.end += 1

    def get_field(self, name: str, rows: np.ndarray, env_indices: np.ndarray) -> np.ndarray:
        return self._fields[name][rows % self._slot_count, env_indices]

    def is_episode_start(self, rows: np.ndarray, env_indices: np.ndarray) -> np.ndarray:
        return self.get_field("step_type", rows, env_indices) == StepType.FIRST

    def get_stacks(
        self, rows: np.ndarray, env_indices: np.ndarray, map_chunks: MapFunction = map
    ) -> np.ndarray:
        """Returns the observations at `rows` and `env_indices`, which are 1-d.

        A thread pool's `map` as `map_chunks` decodes them in parallel.
        """
        frame_rows = rows + np.arange(-self._history_rows, 1)[:, None]
        frames = self._frames[frame_rows % self._slot_count, env_indices]
        starts = self.is_episode_start(frame_rows[1:], env_indices)
        frames[:-1][np.logical_or.accumulate(starts[::-1])[::-1]] = self._zero_frame

        stacks = allocate_aligned((len(rows), *self._stack_shape))
        chunk_size = max(_CACHED_BYTES // math.prod(self._stack_shape), 1)

        def decode_chunk(first: int) -> None:
            chunk = frames[:, first : first + chunk_size]
            planes = np.empty((*chunk.shape, *self._stack_shape[:-1]), np.uint8)
            self.codec.decompress(chunk.ravel().tolist(), planes)
            interleave_frames(planes, stacks[first : first + chunk_size])

        list(map_chunks(decode_chunk, range(0, len(rows), chunk_size)))
        return stacks

    def dump_rows(self, start: int, end: int) -> dict[str, np.ndarray]:
        """Returns rows `start` to `end` as arrays, whose names are part of the stored format."""
        slots = np.arange(start, end) % self._slot_count
        frames = self._frames[slots].ravel().tolist()
        return {
            "frames": np.frombuffer(b"".join(frames), np.uint8),
            "frame_lengths": np.fromiter(map(len, frames), np.int32),
            **{name: values[slots] for name, values in self._fields.items()},
        }

    def skip_to_row(self, row: int) -> None:
        """Drops all rows, and continues the numbering at `row`."""
        self.end, self._first_complete_row = row, row + self._history_rows

    def load_rows(self, start: int, dump: dict[str, np.ndarray]) -> None:
        """Appends a `dump` from `dump_rows`. A gap before `start` drops all earlier rows."""
        if start != self.end:
            self.skip_to_row(start)
        data = dump["frames"].tobytes()
        offsets = itertools.accumulate(dump["frame_lengths"].tolist(), initial=0)
        frames = [data[begin:end] for begin, end in itertools.pairwise(offsets)]
        self.end = start + len(dump["action"])
        self._write_slots(np.arange(start, self.end) % self._slot_count, frames, dump)

    def _write_slots(self, slots: int | np.ndarray, frames: list[bytes], fields: dict) -> None:
        replaced = self._frames[slots]
        self._frame_bytes += sum(map(len, frames)) - sum(map(len, replaced.ravel().tolist()))
        self._frames[slots] = np.array(frames, object).reshape(replaced.shape)
        for name, values in self._fields.items():
            values[slots] = fields[name]
