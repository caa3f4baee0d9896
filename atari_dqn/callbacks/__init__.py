"""Callbacks: the base class, and those for evaluation, logging and checkpoints."""

from atari_dqn.runtime import imports

imports.import_quietly("tensorflow")

from atari_dqn.callbacks.base import Callback, Context, Episode  # noqa: E402
from atari_dqn.callbacks.optional import KeepPolicies, StopAtScore  # noqa: E402

__all__ = ["Callback", "Context", "Episode", "KeepPolicies", "StopAtScore"]
