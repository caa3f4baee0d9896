"""Independent random streams from one seed, so that no two streams or seeds share an episode."""

import enum

import numpy as np


class SeedStream(enum.IntEnum):
    """The values determine every run's result, and must not change."""

    HELD_OUT_OBSERVATIONS = 1
    TRAINING_ENVS = 2
    EXPLORATION = 3
    REPLAY = 4
    EVALUATION_ENVS = 5
    EVALUATION_ACTIONS = 6
    DIGIT_BATCHES = 7


def derive_seed(seed: int, stream: SeedStream, index: int = 0) -> int:
    """Returns a 31-bit seed, the most that the emulator takes, for item `index` of `stream`."""
    return int(np.random.SeedSequence([seed, stream, index]).generate_state(1)[0] >> 1)


def derive_env_seeds(seed: int, num_envs: int) -> np.ndarray:
    """Gymnasium and ale-py give env i `seed + i`, so runs with nearby seeds share episodes."""
    return np.random.default_rng(seed).integers(2**31, size=num_envs)
