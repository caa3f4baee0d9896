"""Gymnasium environments as TF-Agents environments."""

from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf
from tf_agents.environments import py_environment
from tf_agents.specs import BoundedArraySpec
from tf_agents.trajectories import StepType, TimeStep

from atari_dqn.environments.task import EPISODE_DTYPE, Task


class GymnasiumEnvironment(py_environment.PyEnvironment):
    """Adapts one `env`, whose first reset takes `seed`. `info["life_lost"]` zeroes the discount."""

    def __init__(self, env: gymnasium.Env, seed: int | None = None) -> None:
        super().__init__(handle_auto_reset=True)
        self._env = env
        self._observation_spec = _to_spec(env.observation_space, "observation")
        self._next_seed = seed
        self._info: dict[str, Any] = {}

    def observation_spec(self) -> Any:
        return self._observation_spec

    def action_spec(self) -> Any:
        return _to_spec(self._env.action_space, "action")

    def get_info(self) -> dict[str, Any]:
        return self._info

    def close(self) -> None:
        self._env.close()

    def _reset(self) -> TimeStep:
        observation, self._info = self._env.reset(seed=self._next_seed)
        self._next_seed = None
        return _create_time_step(
            self._to_arrays(observation), 0, first=True, last=False, is_terminal=False
        )

    def _step(self, action: Any) -> TimeStep:
        if isinstance(self._env.action_space, gymnasium.spaces.Discrete):
            action = int(action)
        observation, reward, terminated, truncated, self._info = self._env.step(action)
        is_terminal = terminated or self._info.get("life_lost", False)
        last = terminated or truncated
        return _create_time_step(self._to_arrays(observation), reward, False, last, is_terminal)

    def _to_arrays(self, observation: Any) -> Any:
        return tf.nest.map_structure(
            lambda spec, value: np.asarray(value, spec.dtype), self._observation_spec, observation
        )


class BatchedEnvironment(py_environment.PyEnvironment):
    """Steps `num_games` environments of `task` together, on `threads` threads.

    `get_info()["episodes"]` has an `EPISODE_DTYPE` record for each episode that has just ended.
    """

    def __init__(
        self, task: Task, num_games: int = 1, seed: int | None = None, threads: int = 1
    ) -> None:
        super().__init__()
        self._task = task
        self._env = task.make_env(num_games, num_threads=threads)
        self._next_seed = seed
        self._episodes = np.zeros(num_games, EPISODE_DTYPE)  # Those in progress.
        self._info: dict[str, Any] = {}

    @property
    def batched(self) -> bool:
        return True

    @property
    def batch_size(self) -> int:
        return self._env.num_envs

    def observation_spec(self) -> BoundedArraySpec:
        return _to_spec(self._env.single_observation_space, "observation")

    def action_spec(self) -> BoundedArraySpec:
        return _to_spec(self._env.single_action_space, "action")

    def get_info(self) -> dict[str, Any]:
        return self._info

    def seed(self, seed: int) -> None:
        """Sets the `seed` of the next reset."""
        self._next_seed = seed

    def close(self) -> None:
        self._env.close()

    def _reset(self) -> TimeStep:
        observation, info = self._env.reset(seed=self._next_seed)
        self._next_seed = None
        self._episodes[:] = 0
        self._info = {**info, "episodes": self._episodes[:0]}
        zeros = np.zeros(self.batch_size, bool)
        return _create_time_step(observation, zeros, first=~zeros, last=zeros, is_terminal=zeros)

    def _step(self, action: np.ndarray) -> TimeStep:
        first = self.current_time_step().step_type == StepType.LAST
        observation, reward, terminated, truncated, info = self._env.step(np.asarray(action))
        last = terminated | truncated
        self._episodes["score"] += reward
        self._episodes["length"] += ~first
        self._episodes["truncated"] = ~terminated
        self._info = {**info, "episodes": self._episodes[last]}
        self._episodes[last] = 0
        reward = info.get("training_reward", reward)
        if self._task.clip_rewards:
            reward = reward.clip(-1, 1)
        is_terminal = terminated
        if self._task.life_loss_ends_return:
            is_terminal = terminated | (info["life_lost"] & ~first)
        return _create_time_step(observation, reward, first, last, is_terminal)


def _create_time_step(
    observation: Any, reward: Any, first: Any, last: Any, is_terminal: Any
) -> TimeStep:
    """A truncation is `last` without `is_terminal`, so the agent bootstraps from it."""
    step_type = np.where(first, StepType.FIRST, np.where(last, StepType.LAST, StepType.MID))
    discount = np.asarray(np.logical_not(is_terminal), np.float32)
    return TimeStep(step_type, np.array(reward, np.float32), discount, observation)


def _to_spec(space: gymnasium.Space, name: str) -> Any:
    match space:
        case gymnasium.spaces.Discrete(start=start, n=n):
            return BoundedArraySpec((), np.int64, start, int(start) + int(n) - 1, name)
        case gymnasium.spaces.Box(low=low, high=high):
            if np.all(low == low.flat[0]) and np.all(high == high.flat[0]):
                low, high = low.flat[0], high.flat[0]
            return BoundedArraySpec(space.shape, space.dtype, low, high, name)
        case gymnasium.spaces.MultiDiscrete(start=start, nvec=n):
            return BoundedArraySpec(space.shape, space.dtype, start, np.add(start, n) - 1, name)
        case gymnasium.spaces.MultiBinary():
            return BoundedArraySpec(space.shape, space.dtype, 0, 1, name)
        case gymnasium.spaces.Tuple():
            return tuple(_to_spec(part, f"{name}/{i}") for i, part in enumerate(space.spaces))
        case gymnasium.spaces.Dict():
            return {key: _to_spec(part, f"{name}/{key}") for key, part in space.spaces.items()}
    raise TypeError(f"The {name} space {space} has no fixed shape, which TF-Agents needs.")
