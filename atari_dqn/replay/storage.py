"""Saves a `FrameStore`: incrementally as chunk files, or whole in a TensorFlow checkpoint."""

import io
from pathlib import Path

import numpy as np
import tensorflow as tf

from atari_dqn.replay.codec import FrameCodec
from atari_dqn.replay.sampling import Sampler
from atari_dqn.replay.store import FrameStore
from atari_dqn.runs.checkpoints import ARCHIVE_ERRORS, get_chunk_path, read_archive, write_archive
from atari_dqn.runs.formats import RowRange
from atari_dqn.runtime.errors import UserError

_STEPS_PER_CHUNK = 50_000  # Bounds the memory that writing or reading one takes.


def save_chunks(store: FrameStore, directory: Path, saved: list[RowRange]) -> list[RowRange]:
    """Writes the rows that are newer than the `saved` chunks. Returns the chunks still needed."""
    chunks = [rows for rows in saved if rows[1] > store.first_needed_row]
    first_row = max(saved[-1][1] if saved else 0, store.first_needed_row)
    rows_per_chunk = max(_STEPS_PER_CHUNK // store.num_envs, 1)
    for start in range(first_row, store.end, rows_per_chunk):
        chunks.append((start, min(start + rows_per_chunk, store.end)))
        path = get_chunk_path(directory, chunks[-1])
        write_archive(path, store.dump_rows(*chunks[-1]))
        path.with_suffix(".lost").unlink(missing_ok=True)
    return chunks


def load_chunks(store: FrameStore, directory: Path, chunks: list[RowRange]) -> list[RowRange]:
    """Appends `chunks` to `store`. Returns those after the last one that is marked as lost."""
    loaded: list[RowRange] = []
    for rows in chunks:
        path = get_chunk_path(directory, rows)
        if (marker := path.with_suffix(".lost")).exists():
            store.skip_to_row(rows[1])
            loaded = []
            continue
        try:
            store.load_rows(rows[0], read_archive(path))
        except ARCHIVE_ERRORS as error:
            raise UserError(
                f"{path} is corrupt or missing ({error}). Restore it from a backup, or create "
                f"an empty file {marker} to continue without the replay buffer up to there."
            ) from error
        loaded.append(rows)
    return loaded


class TrackedReplayState(tf.train.experimental.PythonState):
    """Lets `tf.train.Checkpoint`, and so TF-Agents' Checkpointer, save `sampler` and its store."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler

    def serialize(self) -> str:
        store, archive = self._sampler.store, io.BytesIO()
        arrays = store.dump_rows(store.first_needed_row, store.end) | self._sampler.get_state()
        arrays["dictionary"] = np.frombuffer(store.codec.dictionary, np.uint8)
        arrays["first_row"] = np.array(store.first_needed_row)
        np.savez(archive, allow_pickle=False, **arrays)
        return archive.getvalue().hex()  # TensorFlow decodes the value as text.

    def deserialize(self, string_value: str) -> None:
        arrays = read_archive(io.BytesIO(bytes.fromhex(string_value)))
        self._sampler.store.clear(FrameCodec(arrays["dictionary"].tobytes()))
        self._sampler.store.load_rows(int(arrays["first_row"]), arrays)
        self._sampler.set_state(arrays)
