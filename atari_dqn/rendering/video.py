"""Encodes images one at a time, with the FFmpeg inside PyAV's wheel."""

import itertools
from collections.abc import Iterator
from fractions import Fraction
from typing import BinaryIO

import av
import numpy as np
from PIL import Image

FORMATS = ("mp4", "gif")


def write_video(
    images: Iterator[Image.Image], file: BinaryIO, format: str, frame_rate: Fraction
) -> None:
    first = next(images)
    images = itertools.chain([first], images)
    with av.open(file, "w", format) as container:
        if format == "gif":
            stream = container.add_stream("gif", frame_rate, pix_fmt="pal8")
            palette = _create_palette(first)
            frames = (_to_indexed_frame(image, palette) for image in images)
        else:
            options = {"preset": "veryfast", "tune": "animation", "crf": "20"}
            stream = container.add_stream("libx264", frame_rate, options, pix_fmt="yuv420p")
            frames = (av.VideoFrame.from_image(image) for image in images)
        assert isinstance(stream, av.VideoStream)
        stream.width, stream.height = first.size
        for index, frame in enumerate(frames):
            frame.pts = index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def _create_palette(first: Image.Image) -> Image.Image:
    """Returns the colours of the `first` image, and a grid for later ones.

    One palette for the whole GIF lets the encoder store only the pixels that change.
    """
    first_colours = first.quantize(39).getpalette() or []
    grid = itertools.chain.from_iterable(itertools.product(range(0, 256, 51), repeat=3))
    palette = Image.new("P", (1, 1))
    palette.putpalette([*first_colours, *grid])
    return palette


def _to_indexed_frame(image: Image.Image, palette: Image.Image) -> av.VideoFrame:
    indices = np.asarray(image.quantize(palette=palette, dither=Image.Dither.NONE))
    colours = np.array(palette.getpalette(), np.uint8).reshape(-1, 3)
    argb = np.zeros((256, 4), np.uint8)  # The spare, transparent entries mark unchanged pixels.
    argb[: len(colours), 0] = 255
    argb[: len(colours), 1:] = colours
    return av.VideoFrame.from_ndarray((indices, argb), format="pal8")
