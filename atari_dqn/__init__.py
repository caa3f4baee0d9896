"""Learn Atari games from pixels with DQN. `atari_dqn.api` is the Python entry point."""

from atari_dqn.runtime import imports

__version__ = "0.2.0"

imports.prepare_process()
