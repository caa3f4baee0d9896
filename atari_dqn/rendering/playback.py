"""Plays one episode, in a window or as a video."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from atari_dqn.environments.protocol import Evaluation
from atari_dqn.policies.policy import Policy
from atari_dqn.rendering import video, window
from atari_dqn.rendering.episode_frames import RenderedStep, get_step_rate, render_episode
from atari_dqn.rendering.panel import Panel
from atari_dqn.rendering.saliency import Saliency
from atari_dqn.rendering.screen import draw_screen
from atari_dqn.runs.directory import prepare_output
from atari_dqn.runtime import files
from atari_dqn.runtime.errors import UserError

_PLAIN_SIZE = (640, 420)


def play_episode(
    policy: Policy,
    protocol: Evaluation,
    seed: int,
    video_path: Path | None,
    *,
    overwrite: bool,
    plain: bool,
    saliency: bool,
    seconds: int | None,
) -> float:
    """Takes the arguments of `api.play`, and returns the score when the playback ends."""
    format = video_path.suffix.lower().lstrip(".") if video_path else ""
    if video_path:
        if format not in video.FORMATS:
            raise UserError(f"The video's name must end in .mp4 or .gif, but is {video_path}.")
        prepare_output(video_path, overwrite, is_replaceable=video_path.is_file())
    rate = get_step_rate(policy)
    panel = Panel(policy.task, float(rate))
    saliency_map = Saliency(policy) if saliency else None
    score = 0.0

    def draw_images(episode: Iterator[RenderedStep]) -> Iterator[Image.Image]:
        nonlocal score
        for rendered in itertools.islice(episode, math.ceil(seconds * rate) if seconds else None):
            score, screen, step = rendered.score, rendered.screen, rendered.step
            if saliency_map:
                screen = saliency_map.overlay(screen, step.observation, step.policy_state)
            if plain:
                yield draw_screen(screen, step, policy.task, _PLAIN_SIZE)
            else:
                yield panel.draw(dataclasses.replace(rendered, screen=screen))

    with contextlib.closing(render_episode(policy, protocol, seed)) as episode:
        if video_path:
            with files.open_atomic(video_path) as file:
                video.write_video(draw_images(episode), file, format, rate)
        else:
            window.show_images(draw_images(episode), policy.task.name, rate)
    return score
