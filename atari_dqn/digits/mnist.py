"""Images composed of MNIST digits: one or a sequence, at a random offset, among clutter."""

import dataclasses
from pathlib import Path
from typing import Annotated

import gin
import numpy as np
from msgspec import Meta
from numpy.lib.stride_tricks import sliding_window_view

from atari_dqn.digits.datasets import (
    TRAINING_SAMPLE_SIZE,
    Dataset,
    DigitCount,
    DigitTask,
    Examples,
    ValidationFraction,
)
from atari_dqn.digits.mnist_files import DIGIT_SIZE, load_mnist
from atari_dqn.digits.symbols import END
from atari_dqn.runtime.errors import SettingError

CanvasSize = Annotated[int, Meta(ge=DIGIT_SIZE, le=256)]

_CLUTTER_SIZE = 8
_MIN_PITCH, _MAX_PITCH = 17, 21  # Pixels between neighbours. The ink is at most 20 wide.


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Mnist(DigitTask):
    """Every training image is new. A split's clutter comes from that split's digits."""

    height: CanvasSize = DIGIT_SIZE
    width: CanvasSize = DIGIT_SIZE
    max_digits: DigitCount = 1
    jitter: Annotated[int, Meta(ge=0, le=100)] = 0  # Pixels above or below the line.
    clutter_patches: Annotated[int, Meta(ge=0, le=100)] = 0
    validation_fraction: ValidationFraction = 0.05

    def __post_init__(self) -> None:
        if self.width < (min_width := DIGIT_SIZE + _MAX_PITCH * (self.max_digits - 1)):
            message = f"{self.max_digits} digits need Mnist.width of at least {min_width}."
            raise SettingError(message, "Mnist.width", "Mnist.max_digits")
        if self.height < (min_height := DIGIT_SIZE + 2 * self.jitter):
            message = f"A jitter of {self.jitter} needs Mnist.height of at least {min_height}."
            raise SettingError(message, "Mnist.height", "Mnist.jitter")

    @property
    def name(self) -> str:
        return "MNIST"

    def describe(self) -> str:
        digits = f"1 to {self.max_digits} digits" if self.max_digits > 1 else "1 digit"
        return f"{digits} and {self.clutter_patches} clutter patches in {self.height}x{self.width}"

    def load_dataset(self, data_dir: Path | None) -> Dataset:
        digits, test = load_mnist(data_dir)
        boundary = len(digits.images) - int(self.validation_fraction * len(digits.images))
        training, validation = digits.select(slice(boundary)), digits.select(slice(boundary, None))
        sample = training.select(slice(TRAINING_SAMPLE_SIZE))
        # Each digit of a split is the first digit of one image.
        splits = {
            name: self.compose_images(source, np.arange(count), np.random.default_rng(0))
            for name, source in {"training": sample, "validation": validation, "test": test}.items()
            if (count := len(source.images))
        }

        def sample_batch(count: int, rng: np.random.Generator) -> Examples:
            return self.compose_images(training, rng.integers(boundary, size=count), rng)

        return Dataset(sample_batch, splits, training.compute_checksum())

    def compose_images(
        self, source: Examples, first_indices: np.ndarray, rng: np.random.Generator
    ) -> Examples:
        """Returns an image for each of `first_indices`, with any further digits drawn at random."""
        digits, count = source.images[..., 0], len(first_indices)
        shape, all_rows = (count, self.max_digits), np.arange(count)
        canvas = np.zeros((count, self.height, self.width), np.uint8)

        def paste(rows: np.ndarray, top: np.ndarray, left: np.ndarray, patches: np.ndarray) -> None:
            windows = sliding_window_view(canvas, patches.shape[1:], (1, 2), writeable=True)
            windows[rows, top, left] = np.maximum(windows[rows, top, left], patches)

        lengths = rng.integers(1, self.max_digits, count, endpoint=True)
        indices = rng.integers(len(digits), size=shape)
        indices[:, 0] = first_indices
        lefts = rng.integers(_MIN_PITCH, _MAX_PITCH, shape, endpoint=True).cumsum(axis=1)
        lefts -= lefts[:, :1].copy()
        max_offsets = self.width - DIGIT_SIZE - lefts[all_rows, lengths - 1]
        lefts += rng.integers(max_offsets, endpoint=True)[:, None]
        tops = rng.integers(2 * self.jitter, size=shape, endpoint=True)
        max_line = self.height - DIGIT_SIZE - 2 * self.jitter
        tops += rng.integers(max_line, size=(count, 1), endpoint=True)
        is_digit = np.arange(self.max_digits) < lengths[:, None]
        for position in range(self.max_digits):
            cells = np.flatnonzero(is_digit[:, position]), position
            paste(cells[0], tops[cells], lefts[cells], digits[indices[cells]])

        crops = sliding_window_view(digits, (_CLUTTER_SIZE, _CLUTTER_SIZE), (1, 2))
        max_corner = np.subtract(canvas.shape[1:], _CLUTTER_SIZE)
        for _ in range(self.clutter_patches):
            top, left = rng.integers(max_corner, size=(count, 2), endpoint=True).T
            paste(all_rows, top, left, crops[*rng.integers(crops.shape[:3], size=(count, 3)).T])
        return Examples(canvas[..., None], np.where(is_digit, source.symbols[indices, 0], END))
