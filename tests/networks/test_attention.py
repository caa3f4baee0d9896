import itertools

import numpy as np
import pytest

from atari_dqn.networks.attention import glimpse_network, retina
from tests.helpers import create_random_frames


@pytest.mark.parametrize(("shape", "size"), [((24, 24, 1), 6), ((10, 16, 2), 3)])
def test_retina_matches_a_naive_crop_at_every_location(shape, size):
    height, width, channels = shape
    centres = np.array(list(itertools.product(range(-2, height + 3), range(-2, width + 3))))
    screens = create_random_frames(len(centres), shape)
    glimpses = retina(shape, size, 3)([screens, centres / (height / 2, width / 2) - 1]).numpy()
    for screen, centre, glimpse in zip(screens, centres, glimpses, strict=True):
        padded = np.pad(screen, [(50, 50), (50, 50), (0, 0)])
        for scale, patch in zip((1, 2, 4), glimpse, strict=True):
            top, left = 50 + centre.clip(0, (height, width)) - size * scale // 2
            crop = padded[top : top + size * scale, left : left + size * scale]
            shrunk = crop.reshape(size, scale, size, scale, channels).mean(axis=(1, 3))
            assert np.abs(patch - shrunk).max() < 1e-3


def test_glimpse_network_has_the_papers_sizes():
    weights = (108 + 1) * 128 + (2 + 1) * 128 + (256 + 1) * 256
    assert glimpse_network((3, 6, 6, 1)).count_params() == weights
