"""Checkpoint files: the latest two, and the replay chunks that they share.

    checkpoints/step-000000200000.npz                  weights, optimizer and a JSON manifest
    checkpoints/replay/000000006250-000000012500.npz   the replay rows in that range

The step file is written last, so a checkpoint exists only once it is complete. Zip's checksums
reveal corruption, and nothing is pickled. Files with other names are the user's, and are ignored.
"""

import contextlib
import dataclasses
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np

from atari_dqn.runs.formats import CheckpointManifest, RowRange, decode_record
from atari_dqn.runtime import files
from atari_dqn.runtime.errors import UserError

ARCHIVE_ERRORS = (OSError, EOFError, ValueError, KeyError, RuntimeError, zipfile.BadZipFile)

_KEPT_CHECKPOINTS = 2
_NUMBER = "[0-9]" * 12


@dataclasses.dataclass
class AlgorithmState:
    """An algorithm's part of a checkpoint."""

    arrays: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    values: dict[str, Any] = dataclasses.field(default_factory=dict)  # Stored as JSON.
    replay_chunks: list[RowRange] = dataclasses.field(default_factory=list)


def list_checkpoints(directory: Path) -> list[Path]:
    """Returns the checkpoints in `directory`, the oldest first."""
    return sorted(directory.glob(f"step-{_NUMBER}.npz"))


def get_chunk_path(directory: Path, rows: RowRange) -> Path:
    return directory / "replay" / f"{rows[0]:012d}-{rows[1]:012d}.npz"


def write_checkpoint(
    directory: Path, manifest: CheckpointManifest, arrays: dict[str, np.ndarray]
) -> None:
    """Also deletes the older checkpoints, and the chunks that only they needed."""
    encoded = np.frombuffer(msgspec.json.encode(manifest), np.uint8)
    write_archive(directory / f"step-{manifest.steps:012d}.npz", {**arrays, "manifest": encoded})
    checkpoints = list_checkpoints(directory)
    unused = set(directory.glob(f"replay/{_NUMBER}-{_NUMBER}.npz"))
    unused -= {get_chunk_path(directory, rows) for rows in manifest.replay_chunks}
    for path in checkpoints[-_KEPT_CHECKPOINTS:-1]:
        with contextlib.suppress(*ARCHIVE_ERRORS), np.load(path) as archive:
            chunks = _decode_manifest(archive, path).replay_chunks
            unused -= {get_chunk_path(directory, rows) for rows in chunks}
    partial_files = directory.rglob(f".*.npz{files.PARTIAL_SUFFIX}")
    for path in (*checkpoints[:-_KEPT_CHECKPOINTS], *unused, *partial_files):
        path.unlink()


def read_checkpoint(path: Path) -> tuple[CheckpointManifest, AlgorithmState]:
    try:
        arrays = read_archive(path)
        manifest = _decode_manifest(arrays, path)
    except ARCHIVE_ERRORS as error:
        advice = "There is no earlier checkpoint: restore it from a backup, or start a new run."
        if others := [other for other in list_checkpoints(path.parent) if other != path]:
            advice = f"Delete it, and the run resumes from {others[-1].name}."
        raise UserError(f"{path} is corrupt ({error}). {advice}") from error
    return manifest, AlgorithmState(arrays, manifest.algorithm, manifest.replay_chunks)


def write_archive(path: Path, arrays: dict[str, np.ndarray]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with files.open_atomic(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_archive(file: Path | BinaryIO) -> dict[str, np.ndarray]:
    with np.load(file, allow_pickle=False) as archive:
        return dict(archive)


def _decode_manifest(arrays: Any, path: Path) -> CheckpointManifest:
    return decode_record(arrays["manifest"].tobytes(), CheckpointManifest, path)
