"""The interface between the sources of labelled images and the training loop."""

import abc
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from atari_dqn.runtime.errors import UserError

DigitCount = Annotated[int, Meta(ge=1, le=10)]
ValidationFraction = Annotated[float, Meta(ge=0, le=0.5)]

TRAINING_SAMPLE_SIZE = 1000  # The examples on which the training error is measured.


class Examples(NamedTuple):
    images: np.ndarray  # uint8 [count, height, width, 1]
    symbols: np.ndarray  # int32 [count, positions]

    def select(self, rows: np.ndarray | slice) -> Examples:
        return Examples(self.images[rows], self.symbols[rows])

    def compute_checksum(self) -> int:
        return zlib.crc32(self.symbols.tobytes(), zlib.crc32(np.ascontiguousarray(self.images)))


class Dataset(NamedTuple):
    sample_batch: Callable[[int, np.random.Generator], Examples]
    # The fixed examples of "training", "validation" and "test". They do not depend on the seed.
    splits: dict[str, Examples]
    checksum: int  # Of all that `sample_batch` draws from.


class DigitTask(abc.ABC):
    """The gin settings of a dataset: the value of `DigitExperiment.task`."""

    @property
    @abc.abstractmethod
    def name(self) -> str: ...

    @abc.abstractmethod
    def describe(self) -> str: ...

    @abc.abstractmethod
    def load_dataset(self, data_dir: Path | None) -> Dataset: ...


def index_directory(directory: Path) -> dict[str, Path]:
    """Returns the entries of `directory` by their names in lower case."""
    if not directory.is_dir():
        raise UserError(f"{directory} is not a directory. --data_dir names the unpacked data.")
    return {path.name.lower(): path for path in sorted(directory.iterdir(), reverse=True)}


def find_entry(directory: Path, names: Sequence[str]) -> Path | None:
    """Returns the entry of `directory` with the first of the lower-case `names` that it has."""
    entries = index_directory(directory)
    return next((entries[name] for name in names if name in entries), None)
