"""A policy's preprocessing, for the user's own Gymnasium loop."""

import gymnasium

from atari_dqn.environments.atari import Atari
from atari_dqn.environments.atari_pipeline import wrap_ale_env


def preprocess(env: gymnasium.Env, atari: Atari) -> gymnasium.Env:
    """Applies the preprocessing and action set of `atari` to `env`, an ALE env of `frameskip=1`.

    The mode, difficulty and sticky actions stay those of `env`. A lost life sets
    `info["life_lost"]`, and an episode's last step has its raw score in `info["episode"]["r"]`.
    """
    return wrap_ale_env(env, atari)
