"""Draws the environment's screen, with the outline of an attention model's glimpse."""

import numpy as np
from PIL import Image, ImageDraw

from atari_dqn.environments.task import Task
from atari_dqn.evaluation.episodes import EpisodeStep

_PATCH_COLOURS = ("#ffc233", "#4fa3ff", "#33cc66")


def draw_screen(
    screen: np.ndarray, step: EpisodeStep, task: Task, max_size: tuple[int, int]
) -> Image.Image:
    """Scales `screen` to fit `max_size`, with even sides, which H.264 needs."""
    height, width, _ = screen.shape
    scale = min(max_size[0] / width, max_size[1] / height)
    size = max(int(width * scale) // 2, 1) * 2, max(int(height * scale) // 2, 1) * 2
    resampling = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.BOX
    image = Image.fromarray(screen).resize(size, resampling)
    if "glimpse" in step.outputs and task.image_format:
        _outline_patches(image, step, task.image_format.image_shape)
    return image


def get_patch_colour(index: int) -> str:
    return _PATCH_COLOURS[index % len(_PATCH_COLOURS)]


def _outline_patches(
    image: Image.Image, step: EpisodeStep, observation_shape: tuple[int, ...]
) -> None:
    canvas = ImageDraw.Draw(image)
    scale = np.divide(image.size, observation_shape[1::-1])
    centre = step.outputs["glimpse_centre"][::-1]
    for index, patch in enumerate(step.outputs["glimpse"]):
        side = len(patch) * 2**index
        corner = (centre - side // 2) * scale
        box = (*corner, *(corner + side * scale - 1))
        canvas.rectangle(box, outline=get_patch_colour(index), width=2)
