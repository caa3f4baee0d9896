"""Runs an environment that holds the user's code, and attributes its faults to it."""

import math
import traceback
from collections.abc import Callable
from typing import Any

import gin
import gymnasium
import numpy as np
from gymnasium import spaces

from atari_dqn.environments.task import RenderUnavailableError
from atari_dqn.runtime.errors import SettingError, UserError
from atari_dqn.runtime.seeds import derive_env_seeds

_MAX_FLOAT32 = float(np.finfo(np.float32).max)


class CheckedEnv(gymnasium.Wrapper):
    """Gives `env` actions that start at 0, and validated uint8 images or float32 vectors.

    Every call runs in the gin scope `gin_scope`. Errors cite the environment as `name`.
    """

    def __init__(self, env: gymnasium.Env, name: str, gin_scope: list[str]) -> None:
        super().__init__(env)
        self._name, self._gin_scope = name, gin_scope
        actions, space = env.action_space, env.observation_space
        if not isinstance(actions, spaces.Discrete):
            raise SettingError(
                f"The action space of {name} must be Discrete, but is {actions}. Register it "
                "inside a wrapper that discretizes the actions.",
                "Gymnasium.id",
            )
        if not space.is_np_flattenable:
            raise SettingError(f"The observations, {space}, have no fixed size.", "Gymnasium.id")
        self._first_action = int(actions.start)
        self.action_space = spaces.Discrete(int(actions.n))
        if isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) in (2, 3):
            self.observation_space = spaces.Box(0, 255, (*space.shape, 1)[:3], np.uint8)
        else:
            self.observation_space = spaces.Box(-np.inf, np.inf, (spaces.flatdim(space),))

    def reset(self, **kwargs: Any) -> tuple[np.ndarray, dict[str, Any]]:
        def reset_env() -> tuple[np.ndarray, dict[str, Any]]:
            observation, _ = self.env.reset(**kwargs)
            return self._convert_observation(observation), {}

        return self._call_env("reset", reset_env)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        def step_env() -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
            result = self.env.step(self._first_action + int(action))
            observation, reward, terminated, truncated, info = result
            reward = reward if isinstance(reward, float) else float(np.asarray(reward).item())
            if not abs(reward) <= _MAX_FLOAT32:
                raise UserError(f"returned the reward {reward}, which is not a finite float32.")
            # A vector environment fails on other keys, if their types vary.
            info = {"life_lost": bool(info and info.get("life_lost"))}
            observation = self._convert_observation(observation)
            return observation, reward, bool(terminated), bool(truncated), info

        return self._call_env("step", step_env)

    def render(self) -> Any:
        try:
            return self._call_env("render", lambda: np.asarray(self.env.render(), np.uint8))
        except UserError as error:
            raise RenderUnavailableError(str(error)) from error

    def _call_env[Result](self, method_name: str, function: Callable[[], Result]) -> Result:
        try:
            if not self._gin_scope:
                return function()
            with gin.config_scope(self._gin_scope):
                return function()
        except UserError as error:
            raise UserError(f"{method_name}() of {self._name} {error}") from None
        except Exception as error:
            reason = describe_exception(error)
            raise UserError(f"{method_name}() of {self._name} failed: {reason}") from error

    def _convert_observation(self, observation: Any) -> np.ndarray:
        space, shape = self.env.observation_space, self.observation_space.shape or ()
        if isinstance(space, spaces.Box):
            values = np.asarray(observation)
            is_valid = values.shape == space.shape or values.size == math.prod(shape) == 1
        else:
            values = np.asarray(spaces.flatten(space, observation))
            is_valid = values.shape == shape
        if not is_valid:
            raise UserError(f"returned an observation of shape {values.shape} for {space}.")
        converted = values.astype(self.observation_space.dtype, order="C")
        if converted.dtype == np.uint8:
            is_valid = values.dtype == np.uint8 or np.array_equal(converted, values)
        else:
            is_valid = bool(np.isfinite(converted).all())
        if not is_valid:
            raise UserError(
                f"returned an observation with values from {values.min()} to {values.max()}, "
                f"which are not all finite {converted.dtype} values."
            )
        return converted.reshape(shape)


class SeededVectorEnv(gymnasium.vector.SyncVectorEnv):
    """Derives an independent seed for each environment."""

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        seeds = None if seed is None else derive_env_seeds(seed, self.num_envs).tolist()
        return super().reset(seed=seeds, options=options)


def describe_exception(error: Exception) -> str:
    """Returns the type and first line of `error`, and the line that raised it."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    message = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {message} ({frame.filename}, line {frame.lineno})"
