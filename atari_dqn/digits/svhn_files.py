"""Reads a directory of SVHN's format 1: PNG images, and their boxes in `digitStruct.mat`."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from PIL import Image

from atari_dqn.digits.datasets import index_directory
from atari_dqn.runtime.console import print_message
from atari_dqn.runtime.errors import UserError

CROP_SIZE = 64

_CROP_EXPANSION = 1.3  # Goodfellow et al. 2014.
_LABEL_OF_ZERO = 10
_BOX_FIELDS = ("label", "left", "top", "width", "height")


class Annotation(NamedTuple):
    path: Path
    digits: list[int]
    box: tuple[float, ...]  # Left, top, right and bottom of all the digits.


def read_annotations(directory: Path) -> list[Annotation]:
    """Returns the annotations of the images that `directory` holds, and reports the absent."""
    entries = index_directory(directory)
    if not (path := entries.get("digitstruct.mat")):
        raise UserError(f"{directory} has no digitStruct.mat, which holds SVHN's labels.")
    try:
        with h5py.File(path, "r", locking=False) as file:
            listed_count = len(file["digitStruct/name"])
            annotations = list(_parse_annotations(file, entries))
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise UserError(
            f"{path} is truncated, corrupt or not SVHN's digitStruct.mat, a MATLAB 7.3 file: "
            f"{error}"
        ) from error
    if not annotations:
        raise UserError(f"{directory} has none of the {listed_count:,} images that {path} lists.")
    if len(annotations) < listed_count:
        print_message(
            f"Warning: {directory} has only {len(annotations):,} of the {listed_count:,} images "
            f"that {path.name} lists. The others are skipped."
        )
    return annotations


def read_crop(annotation: Annotation) -> np.ndarray:
    """Returns the grey [64, 64] crop around the digits. Beyond the image, its edge is repeated."""
    try:
        with Image.open(annotation.path) as file:
            image = np.asarray(file.convert("L"))
    except (OSError, SyntaxError, ValueError) as error:
        raise UserError(f"{annotation.path} is truncated or not an image: {error}") from error
    corners, size = np.reshape(annotation.box, (2, 2)), np.flip(image.shape)
    if (corners[0] >= size).any() or (corners[1] <= 0).any() or (np.abs(corners) > 3 * size).any():
        raise UserError(
            f"{annotation.path} is {size[0]}x{size[1]}, which does not fit its digits' box "
            f"{annotation.box}. Is digitStruct.mat from another directory?"
        )
    centre = corners.mean(axis=0)
    corners = centre + _CROP_EXPANSION * (corners - centre)
    start, stop = np.floor(corners[0]).astype(int), np.ceil(corners[1]).astype(int)
    columns, rows = (
        np.arange(a, b).clip(0, n - 1) for a, b, n in zip(start, stop, size, strict=True)
    )
    region, box = Image.fromarray(image[np.ix_(rows, columns)]), tuple((corners - start).ravel())
    return np.asarray(region.resize((CROP_SIZE, CROP_SIZE), Image.Resampling.BILINEAR, box))


def _read_dataset(dataset: h5py.h5d.DatasetID) -> np.ndarray:
    """The file has millions of tiny datasets, and h5py's high-level objects are slow to create."""
    if not isinstance(dataset, h5py.h5d.DatasetID):
        raise TypeError("a reference does not lead to a dataset")
    values = np.empty(dataset.shape, dataset.dtype)
    dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
    return values.ravel()


def _parse_annotations(file: h5py.File, entries: dict[str, Path]) -> Iterator[Annotation]:
    dereference = functools.partial(h5py.h5r.dereference, id=file.id)

    def read_values(group: h5py.h5g.GroupID, field: str) -> np.ndarray:
        """One digit has a number, and several have references to numbers."""
        values = _read_dataset(h5py.h5d.open(group, field.encode()))
        if values.dtype == object:
            return np.array([_read_dataset(dereference(x)).item() for x in values], float)
        return values.astype(float)

    names, boxes = (file[f"digitStruct/{name}"][()].ravel() for name in ("name", "bbox"))
    for name_reference, box_reference in zip(names, boxes, strict=True):
        name = "".join(map(chr, _read_dataset(dereference(name_reference))))
        if not (path := entries.get(name.lower())):
            continue
        group = dereference(box_reference)
        fields = np.stack([read_values(group, field) for field in _BOX_FIELDS])
        labels, left, top, width, height = fields
        if not np.isin(labels, range(1, _LABEL_OF_ZERO + 1)).all():
            raise UserError(
                f"{file.filename} gives {name} the labels {labels.tolist()}. Labels must be 1 to "
                "10, where 10 is the digit 0."
            )
        box = left.min(), top.min(), (left + width).max(), (top + height).max()
        if not (np.isfinite(fields).all() and box[0] < box[2] and box[1] < box[3]):
            raise UserError(f"{file.filename} gives {name} a box that is empty or not finite.")
        digits = (labels % _LABEL_OF_ZERO).astype(int).tolist()
        yield Annotation(path, digits, tuple(map(float, box)))
