"""ale-py's threaded vector environment, with validated actions and independent seeds."""

from typing import Any, cast

import gymnasium
import numpy as np
from ale_py.vector_env import AtariVectorEnv

from atari_dqn.runtime.arrays import interleave_frames
from atari_dqn.runtime.seeds import derive_env_seeds

StepResult = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]


class AleVectorEnv(gymnasium.vector.VectorEnv):
    """`num_envs` emulators of `rom`, with `AtariVectorEnv`'s `options`.

    Observations are [num_envs, height, width, stack], and `info` has "life_lost".
    """

    def __init__(self, rom: str, num_envs: int, **options: Any) -> None:
        self._env = cast(Any, AtariVectorEnv(rom, num_envs, **options))
        self._lives = np.zeros(num_envs, np.int32)
        self.num_envs = num_envs
        self.metadata = self._env.metadata
        self.single_action_space = self._env.single_action_space
        self.action_space = self._env.action_space
        self._num_actions = int(self._env.single_action_space.n)
        shape = self._to_observations(self._env.observation_space.low).shape
        self.single_observation_space = gymnasium.spaces.Box(0, 255, shape[1:], np.uint8)
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        seeds = None if seed is None else derive_env_seeds(seed, self.num_envs)
        frames, info = self._env.reset(seed=seeds)
        self._lives = info["lives"]
        return self._to_observations(frames), info

    def step(self, actions: np.ndarray) -> StepResult:
        self.send(actions)
        return self.recv()

    def send(self, actions: np.ndarray) -> None:
        """Starts a step on the emulator's own threads."""
        actions = np.asarray(actions)
        # ale-py hangs on an action that is out of range.
        if actions.min() < 0 or actions.max() >= self._num_actions:
            raise ValueError(f"Actions must be in 0..{self._num_actions - 1}, but got {actions}.")
        self._env.send(actions)

    def recv(self) -> StepResult:
        frames, rewards, terminated, truncated, info = self._env.recv()
        info["life_lost"] = info["lives"] < self._lives
        self._lives = info["lives"]
        return self._to_observations(frames), rewards, terminated, truncated, info

    def close_extras(self, **kwargs: Any) -> None:
        # Stops the C++ threads now. At exit, they would be reported as leaks.
        del self._env.ale

    def _to_observations(self, frames: np.ndarray) -> np.ndarray:
        return interleave_frames(frames.swapaxes(0, 1)) if self._env.grayscale else frames[:, -1]
