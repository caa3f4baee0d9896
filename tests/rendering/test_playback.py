import sys
import types

import av
import numpy as np
import pytest
from PIL import Image

from atari_dqn import api
from atari_dqn.environments.atari import Atari
from atari_dqn.rendering.episode_frames import render_episode
from atari_dqn.rendering.saliency import Saliency


@pytest.fixture(scope="module")
def policy(breakout_run):
    return api.load_policy(breakout_run)


def read_video(path):
    with av.open(path) as container:
        frames = list(container.decode(video=0))
    return np.array([frame.to_ndarray(format="rgb24") for frame in frames]), frames[-1].time


@pytest.mark.parametrize("name", ["game.mp4", "game.GIF"])
def test_plain_video_shows_the_rgb_screen_in_real_time(policy, tmp_path, name):
    api.play(policy, tmp_path / name, plain=True, seconds=4)
    frames, last_time = read_video(tmp_path / name)
    assert len(frames) == 60
    assert last_time == pytest.approx(59 / 15, abs=0.02)
    screen = list(render_episode(policy, policy.card.protocol, seed=1))[59].screen
    assert np.abs(frames[59, ::2, ::2] - screen.astype(int)).mean() < 4


def test_play_and_evaluate_run_the_same_episode(policy, tmp_path):
    for seed in (1, 2):
        result = api.evaluate(policy, episodes=1, seed=seed)
        score = api.play(policy, tmp_path / "game.mp4", seed=seed, saliency=True, overwrite=True)
        assert (score, len(read_video(tmp_path / "game.mp4")[0])) == (
            result.mean_score,
            result.steps,
        )


def test_rendered_screen_matches_the_observation(policy):
    for rendered in render_episode(policy, policy.card.protocol, seed=1):
        grey = Image.fromarray(rendered.screen).convert("L").resize((160 * 21, 210), 0)
        small = np.asarray(grey).reshape(42, 5, 42, 80).mean(axis=(1, 3))
        assert np.abs(small - rendered.step.observation[..., -1]).max() <= 2


def test_saliency_marks_the_pixel_that_matters():
    def forward(pixels, state):
        return {"q_values": pixels[:, 10, 30, :2]}

    task = Atari(screen_height=42, screen_width=42)
    screen = np.zeros((42, 42, 3), np.uint8)
    frames = np.zeros((42, 42, 4), np.uint8)
    saliency = Saliency(
        types.SimpleNamespace(
            get_differentiable_model=lambda: forward, task=task, initial_state=dict
        )
    )
    assert not saliency.overlay(screen, frames, {}).any()
    frames[10, 30] = frames[25, 5] = 255
    marked = saliency.overlay(screen, frames, {})[..., 0]
    assert np.unravel_index(marked.argmax(), marked.shape) == (10, 30)
    assert not marked[20:].any()


def test_invalid_video_paths_raise_user_error(policy, tmp_path):
    (tmp_path / "mine.mp4").write_text("mine")
    for name, message in [("mine.mp4", "--overwrite"), ("game.avi", ".mp4 or .gif")]:
        with pytest.raises(api.UserError, match=message):
            api.play(policy, tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_missing_display_suggests_a_video(policy, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    with pytest.raises(api.UserError, match="--video"):
        api.play(policy)
