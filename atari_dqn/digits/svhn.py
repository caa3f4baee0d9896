"""Street View House Numbers (Netzer et al. 2011), cropped as by Goodfellow et al. 2014."""

import dataclasses
from pathlib import Path

import gin
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from atari_dqn.digits import svhn_files
from atari_dqn.digits.datasets import (
    TRAINING_SAMPLE_SIZE,
    Dataset,
    DigitCount,
    DigitTask,
    Examples,
    ValidationFraction,
    find_entry,
)
from atari_dqn.digits.symbols import END
from atari_dqn.runtime.console import format_count, print_message
from atari_dqn.runtime.errors import SettingError, UserError

IMAGE_SIZE = 54

_MAX_OFFSET = svhn_files.CROP_SIZE - IMAGE_SIZE


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Svhn(DigitTask):
    """Trains on random 54x54 windows of the crops, and evaluates on the central one."""

    max_digits: DigitCount = 5
    validation_fraction: ValidationFraction = 0.02

    @property
    def name(self) -> str:
        return "SVHN"

    def describe(self) -> str:
        return f"up to {format_count(self.max_digits, 'digit')} in {IMAGE_SIZE}x{IMAGE_SIZE}"

    def load_dataset(self, data_dir: Path | None) -> Dataset:
        """Trains on `train/`, and also on `extra/` if it is there."""
        if not data_dir:
            raise UserError(
                "SVHN needs --data_dir: the directory with format 1's train/ and test/."
            )
        train, test, extra = (find_entry(data_dir, [x]) for x in ("train", "test", "extra"))
        if not train or not test:
            raise UserError(
                f"{data_dir} has no directory {'test' if train else 'train'}/. Unpack train.tar.gz "
                "and test.tar.gz of SVHN's format 1 there. The 32x32 .mat files are format 2."
            )
        test_crops = self._read_crops([test])
        crops = self._read_crops([train, extra] if extra else [train])
        order = np.random.default_rng(0).permutation(len(crops.images))
        validation, training = np.split(order, [int(self.validation_fraction * len(order))])
        windows = sliding_window_view(crops.images[..., 0], (IMAGE_SIZE, IMAGE_SIZE), (1, 2))

        def sample_batch(count: int, rng: np.random.Generator) -> Examples:
            rows = rng.choice(training, count)
            top, left = rng.integers(_MAX_OFFSET, size=(2, count), endpoint=True)
            return Examples(windows[rows, top, left, ..., None], crops.symbols[rows])

        centre = slice(_MAX_OFFSET // 2, _MAX_OFFSET // 2 + IMAGE_SIZE)
        splits = {
            name: Examples(split.images[:, centre, centre], split.symbols)
            for name, split in [
                ("training", crops.select(training[:TRAINING_SAMPLE_SIZE])),
                ("validation", crops.select(validation)),
                ("test", test_crops),
            ]
            if len(split.images)
        }
        return Dataset(sample_batch, splits, crops.compute_checksum())

    def _read_crops(self, directories: list[Path]) -> Examples:
        source = " and ".join(map(str, directories))
        print_message(f"Reading {source}")
        listed = [x for path in directories for x in svhn_files.read_annotations(path)]
        if not (kept := [x for x in listed if len(x.digits) <= self.max_digits]):
            message = f"Every number in {source} has more digits than Svhn.max_digits."
            raise SettingError(message, "Svhn.max_digits")
        if skipped_count := len(listed) - len(kept):
            print_message(
                f"Warning: skipped {format_count(skipped_count, 'image')} with more than "
                f"{self.max_digits} digits (Svhn.max_digits)."
            )
        crop_type = np.dtype((np.uint8, (svhn_files.CROP_SIZE, svhn_files.CROP_SIZE)))
        images = np.fromiter(map(svhn_files.read_crop, kept), crop_type, len(kept))
        symbols = [x.digits + [END] * (self.max_digits - len(x.digits)) for x in kept]
        return Examples(images[..., None], np.array(symbols, np.int32))
