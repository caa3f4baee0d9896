"""Draws the screen beside each action's value, and a plot of the recent state values."""

import collections
import dataclasses
import functools
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from atari_dqn.environments.task import Task
from atari_dqn.policies.policy import Arrays
from atari_dqn.rendering.episode_frames import RenderedStep
from atari_dqn.rendering.screen import draw_screen, get_patch_colour

_SCREEN_SIZE = (400, 526)
SIZE = (880, 526)  # H.264 needs even sides.

_LEFT, _RIGHT = 420, 862
_BARS_LEFT, _BARS_RIGHT, _BARS_TOP, _BARS_HEIGHT = 545, 810, 72, 270
_PLOT_LEFT, _PLOT_TOP, _PLOT_BOTTOM = 470, 384, 494
_PLOT_SECONDS = 10
_GLIMPSE_TOP, _GLIMPSE_SIDE = 424, 96

_BACKGROUND, _GRID, _DIM, _TEXT = "#14161c", "#3a3f4b", "#9aa3b2", "#ffffff"
_BAR, _CHOSEN, _GAIN, _LOSS = "#4f7cac", "#ffc233", "#33cc66", "#ff6666"


@dataclasses.dataclass(frozen=True)
class _ActionValueDisplay:
    bars_title: str
    bars: np.ndarray
    bar_fractions: np.ndarray
    value_title: str
    value: float

    @classmethod
    def from_outputs(cls, outputs: Arrays) -> _ActionValueDisplay:
        if (q := outputs.get("q_values")) is None:
            probabilities, value = outputs["probabilities"], outputs["baseline"].item()
            return cls(
                "Probability of each action", probabilities, probabilities, "baseline", value
            )
        # Actions differ by little, so bars from zero would all look alike.
        title = "Q-value of each action (bars run from worst to best)"
        return cls(title, q, (q - q.min()) / (np.ptp(q) or 1), "highest Q", float(q.max()))


class Panel:
    def __init__(self, task: Task, steps_per_second: float) -> None:
        self._task, self._actions = task, task.get_action_names()
        self._row_height = min(_BARS_HEIGHT / len(self._actions), 40)
        self._window = max(round(_PLOT_SECONDS * steps_per_second), 2)
        self._values: collections.deque[float] = collections.deque(maxlen=self._window)
        self._rewards: collections.deque[float] = collections.deque(maxlen=self._window)

    def draw(self, rendered: RenderedStep) -> Image.Image:
        display = _ActionValueDisplay.from_outputs(rendered.step.outputs)
        self._values.append(display.value)
        self._rewards.append(rendered.step.reward)
        image = Image.new("RGB", SIZE, _BACKGROUND)
        glimpse = rendered.step.outputs.get("glimpse", ())
        max_size = (_SCREEN_SIZE[0], _GLIMPSE_TOP - 24) if len(glimpse) else _SCREEN_SIZE
        image.paste(draw_screen(rendered.screen, rendered.step, self._task, max_size))
        _draw_glimpse(image, glimpse)
        canvas = ImageDraw.Draw(image)
        _draw_text(canvas, _LEFT, 24, self._task.name, _TEXT, size=22)
        _draw_text(
            canvas, _RIGHT, 24, f"Score {rendered.score:.12g}", _TEXT, size=22, align_right=True
        )
        self._draw_bars(canvas, display, rendered.step.action)
        self._draw_plot(canvas, display.value_title)
        return image

    def _draw_bars(
        self, canvas: ImageDraw.ImageDraw, display: _ActionValueDisplay, chosen: int
    ) -> None:
        _draw_text(canvas, _LEFT, 57, display.bars_title, _DIM)
        half_height = self._row_height * 0.36
        for action, name in enumerate(self._actions):
            y = _BARS_TOP + (action + 0.5) * self._row_height
            text, bar = (_CHOSEN, _CHOSEN) if action == chosen else (_TEXT, _BAR)
            end = _BARS_LEFT + 4 + display.bar_fractions[action] * (_BARS_RIGHT - _BARS_LEFT - 4)
            canvas.rectangle((_BARS_LEFT, y - half_height, end, y + half_height), bar)
            _draw_text(canvas, _LEFT + 12, y, name, text)
            _draw_text(canvas, _RIGHT, y, f"{display.bars[action]:.2f}", text, align_right=True)
            if action == chosen:
                canvas.regular_polygon((_LEFT + 3, y, 5), 3, rotation=270, fill=_CHOSEN)

    def _draw_plot(self, canvas: ImageDraw.ImageDraw, title: str) -> None:
        _draw_text(canvas, _LEFT, _PLOT_TOP - 20, f"Value of the state ({title})", _DIM)
        _draw_text(canvas, _RIGHT - 60, _PLOT_TOP - 20, "reward", _GAIN, align_right=True)
        _draw_text(canvas, _RIGHT, _PLOT_TOP - 20, "penalty", _LOSS, align_right=True)
        _draw_text(canvas, _PLOT_LEFT, _PLOT_BOTTOM + 14, f"{_PLOT_SECONDS} seconds ago", _DIM)
        _draw_text(canvas, _RIGHT, _PLOT_BOTTOM + 14, "now", _DIM, align_right=True)
        canvas.rectangle((_PLOT_LEFT, _PLOT_TOP, _RIGHT, _PLOT_BOTTOM), outline=_GRID)

        low, high = min(self._values) - 0.01, max(self._values) + 0.01
        _draw_text(canvas, _PLOT_LEFT - 6, _PLOT_TOP + 4, f"{high:.2f}", _DIM, align_right=True)
        _draw_text(canvas, _PLOT_LEFT - 6, _PLOT_BOTTOM - 4, f"{low:.2f}", _DIM, align_right=True)
        xs = np.linspace(_PLOT_LEFT, _RIGHT, self._window)[-len(self._values) :]
        ys = np.interp(self._values, (low, high), (_PLOT_BOTTOM, _PLOT_TOP))
        for x, reward in zip(xs, self._rewards, strict=True):
            if reward:
                canvas.line((x, _PLOT_TOP, x, _PLOT_BOTTOM), _GAIN if reward > 0 else _LOSS, 2)
        canvas.line(list(zip(xs, ys, strict=True)), _TEXT, 2)


def _draw_glimpse(image: Image.Image, patches: Any) -> None:
    canvas = ImageDraw.Draw(image)
    pitch = min(_SCREEN_SIZE[0] // max(len(patches), 1), _GLIMPSE_SIDE + 8)
    if len(patches):
        _draw_text(canvas, 8, _GLIMPSE_TOP - 12, "What the agent sees, at full contrast", _DIM)
    for index, patch in enumerate(patches):
        newest = patch[..., -1]
        grey = Image.fromarray((255 * newest / (newest.max() or 1)).astype(np.uint8))
        left, side = 8 + index * pitch, pitch - 8
        image.paste(grey.resize((side, side), Image.Resampling.NEAREST), (left, _GLIMPSE_TOP))
        box = (left - 1, _GLIMPSE_TOP - 1, left + side, _GLIMPSE_TOP + side)
        canvas.rectangle(box, outline=get_patch_colour(index))


def _draw_text(
    canvas: ImageDraw.ImageDraw,
    x: float,
    y: float,
    text: str,
    colour: str,
    size: int = 13,
    align_right: bool = False,
) -> None:
    mask = _render_text(text, size)
    canvas.bitmap((round(x - mask.width * align_right), round(y - mask.height / 2)), mask, colour)


@functools.lru_cache(maxsize=2048)
def _render_text(text: str, size: int) -> Image.Image:
    """Shaping text is most of an image's cost, and most of the text recurs."""
    font = ImageFont.load_default(size)
    mask = Image.new("L", (int(font.getlength(text)) + 2, 2 * size))
    ImageDraw.Draw(mask).text((0, size), text, 255, font, anchor="lm")
    return mask
