"""Reads MNIST's digits, from IDX files or through Keras' loader."""

import gzip
import math
import zlib
from pathlib import Path

import keras
import numpy as np

from atari_dqn.digits.datasets import Examples, find_entry
from atari_dqn.runtime.errors import UserError

DIGIT_SIZE = 28

_GZIP_MAGIC = b"\x1f\x8b"
_UNSIGNED_BYTE_MAGIC = b"\0\0\x08"


def load_mnist(data_dir: Path | None) -> tuple[Examples, Examples]:
    """Returns the training and the test digits."""
    if data_dir:
        return _read_split(data_dir, "train"), _read_split(data_dir, "t10k")
    try:
        training, test = keras.datasets.mnist.load_data()
    except Exception as error:  # Keras raises a bare Exception if the download fails.
        raise UserError(
            f"Keras could not load MNIST ({error}). Download its four IDX files, and name their "
            "directory with --data_dir."
        ) from error
    return _to_examples(*training), _to_examples(*test)


def _read_split(directory: Path, prefix: str) -> Examples:
    image_path = _find_file(directory, f"{prefix}-images", "idx3-ubyte")
    label_path = _find_file(directory, f"{prefix}-labels", "idx1-ubyte")
    images, labels = _read_idx(image_path, "images", 3), _read_idx(label_path, "labels", 1)
    if images.shape[1:] != (DIGIT_SIZE, DIGIT_SIZE) or not len(images):
        raise UserError(f"{image_path} has shape {images.shape}, and not that of 28x28 images.")
    if len(images) != len(labels):
        raise UserError(
            f"{image_path} has {len(images):,} images, but {label_path} has {len(labels):,} labels."
        )
    if labels.max() > 9:
        raise UserError(f"{label_path} has the label {labels.max()}. Labels must be 0 to 9.")
    return _to_examples(images, labels)


def _find_file(directory: Path, stem: str, extension: str) -> Path:
    """Some archivers write a dot before `extension`, or put the file in its own directory."""
    names = [f"{stem}{joint}{extension}{suffix}" for joint in "-." for suffix in ("", ".gz")]
    if not (path := find_entry(directory, names)):
        raise UserError(f"{directory} has no file {names[0]} or {names[1]}, which MNIST needs.")
    return _find_file(path, stem, extension) if path.is_dir() else path


def _read_idx(path: Path, contents: str, rank: int) -> np.ndarray:
    data = path.read_bytes()
    try:
        # By content, since a browser may decompress a download and keep its name.
        data = gzip.decompress(data) if data.startswith(_GZIP_MAGIC) else data
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{path} is truncated or corrupt ({error}). Download it again.") from error
    header_size, magic = 4 + 4 * rank, _UNSIGNED_BYTE_MAGIC + bytes([rank])
    if not magic.startswith(data[:4]):
        raise UserError(
            f"{path} is not an IDX file of {contents}: it starts with 0x{data[:4].hex()}, and not "
            f"with 0x{magic.hex()}."
        )
    shape = [int.from_bytes(data[start : start + 4]) for start in range(4, header_size, 4)]
    if len(data) != (expected_size := header_size + math.prod(shape)):
        raise UserError(
            f"{path} is truncated or corrupt: it holds {len(data):,} bytes, and should hold "
            f"{expected_size:,}. Download it again."
        )
    return np.frombuffer(data, np.uint8, offset=header_size).reshape(shape)


def _to_examples(images: np.ndarray, labels: np.ndarray) -> Examples:
    return Examples(images[..., None], labels[:, None].astype(np.int32))
