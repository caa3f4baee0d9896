"""Writes small datasets in the real formats, from digits that Pillow draws."""

import gzip
import struct

import h5py
import numpy as np
from PIL import Image, ImageDraw, ImageFont


def draw_digit(digit, font_size=20):
    image = Image.new("L", (28, 28))
    ImageDraw.Draw(image).text((14, 14), str(digit), 255, ImageFont.load_default(font_size), "mm")
    return np.asarray(image)


def draw_digits(count, font_size=20):
    labels = np.arange(count, dtype=np.uint8) % 10
    return np.stack([draw_digit(label, font_size) for label in labels]), labels


def encode_idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_mnist(directory, training=None, test=None):
    directory.mkdir(exist_ok=True)
    splits = {"train": training or draw_digits(40), "t10k": test or draw_digits(20, 21)}
    for prefix, (images, labels) in splits.items():
        for name, array in [("images-idx3", images), ("labels-idx1", labels)]:
            (directory / f"{prefix}-{name}-ubyte.gz").write_bytes(gzip.compress(encode_idx(array)))
    return directory


def write_digit_struct(directory, boxes_by_name):
    """A box is (label, left, top, width, height). The layout is that of MATLAB 7.3."""
    directory.mkdir(parents=True, exist_ok=True)
    with h5py.File(directory / "digitStruct.mat", "w", userblock_size=512) as file:
        targets = file.create_group("#refs#")

        def store(data):
            return targets.create_dataset(str(len(targets)), data=data).ref

        def write_references(group, name, references):
            group.create_dataset(name, data=[[x] for x in references], dtype=h5py.ref_dtype)

        groups = []
        for boxes in boxes_by_name.values():
            groups.append(group := targets.create_group(str(len(targets))))
            fields = ("label", "left", "top", "width", "height")
            for field, values in zip(fields, np.array(boxes, float).T, strict=True):
                if len(values) == 1:
                    group[field] = [values]
                else:
                    write_references(group, field, [store([[value]]) for value in values])
        names = [store(np.array([[ord(x)] for x in name], np.uint16)) for name in boxes_by_name]
        write_references(file, "digitStruct/name", names)
        write_references(file, "digitStruct/bbox", [group.ref for group in groups])


def write_house_numbers(directory, numbers):
    write_digit_struct(
        directory,
        {
            f"{index}.png": [(int(x) or 10, 28 * i + 7, 5, 14, 18) for i, x in enumerate(number)]
            for index, number in enumerate(numbers, 1)
        },
    )
    for index, number in enumerate(numbers, 1):
        image = Image.fromarray(np.hstack([draw_digit(digit) for digit in number]))
        image.convert("RGB").save(directory / f"{index}.png")
