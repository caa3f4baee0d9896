"""Draws where a model looks, and what it reads."""

import io
import math

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from atari_dqn.digits.datasets import Examples
from atari_dqn.digits.models import DigitModel, GlimpseModel
from atari_dqn.digits.symbols import END

_TILE_WIDTH = 240  # Pixels, at least.
_COLUMNS, _MARGIN, _CAPTION_HEIGHT, _FONT_SIZE = 4, 6, 24, 16
_PATH_COLOUR, _ERROR_COLOUR = "#f0e442", "#d02000"
_PATCH_COLOURS = ("#56b4e9", "#e69f00", "#00c08b", "#ee79c7", "#ff6050")


def draw_readings(examples: Examples, outputs: dict[str, np.ndarray], model: DigitModel) -> bytes:
    """Returns a PNG of `examples`, each with its glimpses and the digits of `outputs`."""
    count, height, width, _ = examples.images.shape
    scale = math.ceil(_TILE_WIDTH / width)
    cell = np.array([scale * width + _MARGIN, scale * height + _CAPTION_HEIGHT + _MARGIN])
    grid_size = min(count, _COLUMNS), math.ceil(count / _COLUMNS)
    sheet = Image.new("RGB", tuple(cell * grid_size + _MARGIN), "white")
    canvas, font = ImageDraw.Draw(sheet), ImageFont.load_default(_FONT_SIZE)
    for index, (image, symbols) in enumerate(zip(*examples, strict=True)):
        tile = Image.fromarray(image[..., 0].repeat(scale, 0).repeat(scale, 1)).convert("RGB")
        read, expected = _format_digits(outputs["digits"][index]), _format_digits(symbols)
        if isinstance(model, GlimpseModel):
            # The glimpses that found the end are the last that count.
            counts = model.list_glimpse_counts(len(symbols))[: len(read) + 1]
            locations = outputs["locations"][index, : sum(counts)]
            _draw_glimpses(tile, locations, counts, scale * model.patch_size)
        left, top = (cell * (index % _COLUMNS, index // _COLUMNS) + _MARGIN).tolist()
        sheet.paste(tile, (left, top))
        caption = f"reads {read}" + f", expected {expected}" * (read != expected)
        colour = "black" if read == expected else _ERROR_COLOUR
        canvas.text((left, top + tile.height + 2), caption, colour, font)
    sheet.save(png := io.BytesIO(), "PNG")
    return png.getvalue()


def _draw_glimpses(tile: Image.Image, locations: np.ndarray, counts: list[int], size: int) -> None:
    """Draws the path of `locations`, and the finest patch of each symbol's last glimpse."""
    canvas, centres = ImageDraw.Draw(tile), (locations[:, ::-1] + 1) / 2 * tile.size
    canvas.line(centres.ravel().tolist(), _PATH_COLOUR, 2)
    for centre in centres:
        canvas.circle(centre.tolist(), 3, _PATH_COLOUR)
    for index, centre in enumerate(centres[np.cumsum(counts) - 1]):
        colour = _PATCH_COLOURS[index % len(_PATCH_COLOURS)]
        canvas.rectangle([*(centre - size / 2), *(centre + size / 2)], outline=colour, width=2)


def _format_digits(symbols: np.ndarray) -> str:
    return "".join(str(symbol) for symbol in symbols if 0 <= symbol < END)
