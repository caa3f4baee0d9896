"""One evaluation episode as RGB screens."""

import contextlib
import dataclasses
import io
import itertools
from collections.abc import Generator
from fractions import Fraction

import numpy as np

from atari_dqn.environments.protocol import Evaluation
from atari_dqn.evaluation.episodes import EpisodeStep, derive_env_seed, run_episodes
from atari_dqn.policies.policy import Policy
from atari_dqn.rendering.screen import draw_screen
from atari_dqn.rendering.video import write_video

_PREVIEW_STEPS = 225
_PREVIEW_SIZE = (320, 210)


@dataclasses.dataclass(frozen=True)
class RenderedStep:
    screen: np.ndarray  # [height, width, 3], before the step.
    step: EpisodeStep
    score: float  # After the step.


def render_episode(policy: Policy, protocol: Evaluation, seed: int) -> Generator[RenderedStep]:
    """Yields the first of the episodes that `evaluate_policy` runs for `seed`."""
    # The agent's emulator gives only small grey frames, so a second one repeats its actions.
    task = protocol.apply_to_task(policy.task)
    with (
        contextlib.closing(task.make_render_env(protocol.max_game_frames)) as render_env,
        contextlib.closing(run_episodes(policy, protocol, seed, [range(1)])) as steps,
    ):
        screens, _ = render_env.reset(seed=derive_env_seed(seed, 0))
        score = 0.0
        for step in steps:
            score += step.reward
            yield RenderedStep(screens[0], step, score)
            screens, *_ = render_env.step(np.array([step.action]))


def get_step_rate(policy: Policy) -> Fraction:
    """Returns the steps per second of real-time playback."""
    return Fraction(policy.task.frames_per_second, policy.task.frame_skip)


def render_preview_gif(policy: Policy, protocol: Evaluation, seed: int) -> bytes:
    """Returns the start of the first evaluation episode, as a small GIF."""
    gif = io.BytesIO()
    with contextlib.closing(render_episode(policy, protocol, seed)) as episode:
        steps = itertools.islice(episode, _PREVIEW_STEPS)
        images = (draw_screen(x.screen, x.step, policy.task, _PREVIEW_SIZE) for x in steps)
        write_video(images, gif, "gif", get_step_rate(policy))
    return gif.getvalue()
