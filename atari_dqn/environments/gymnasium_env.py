"""A task for any environment in Gymnasium's registry that has discrete actions."""

import copy
import dataclasses
import functools
import os
from typing import Any, Literal

import gin
import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.envs.registration import load_env_creator

from atari_dqn.config.scopes import bind_in_scope
from atari_dqn.environments.checked_env import CheckedEnv, SeededVectorEnv, describe_exception
from atari_dqn.environments.task import ImageFormat, RenderUnavailableError, Task
from atari_dqn.runtime.errors import SettingError, format_suggestions


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Gymnasium(Task):
    """A uint8 image keeps its shape. Any other observation is flattened to a float32 vector."""

    id: str = "CartPole-v1"
    options: dict[str, Any] | None = None  # For `gymnasium.make`.
    # How the built-in models read an image.
    data_format: Literal["auto", "channels_first", "channels_last"] = "auto"
    rescale_pixels: bool = True  # From the observation space's bounds.

    @property
    def name(self) -> str:
        return self.id

    @property
    def observation_space(self) -> Any:
        return self._example_env.observation_space

    @property
    def image_format(self) -> ImageFormat | None:
        space = self._example_env.env.observation_space
        if not isinstance(space, spaces.Box | spaces.MultiBinary) or len(space.shape) < 2:
            return None
        low = float(np.min(getattr(space, "low", 0)))
        high = float(np.max(getattr(space, "high", 1)))
        if not self.rescale_pixels or not 0 < high - low < 1e30:
            low, high = 0, 255 if space.dtype == np.uint8 else 1
        if len(space.shape) > 3:  # A stack of images.
            *stack_axes, height, width, channels = range(len(space.shape))
            is_first = _infer_data_format(space.shape[-3:]) == "channels_first"
            axes = (width, channels, *stack_axes, height) if is_first else None
            return ImageFormat(
                space.shape, axes or (height, width, *stack_axes, channels), low, high
            )
        shape = (*space.shape, 1)[:3]
        data_format = _infer_data_format(shape) if self.data_format == "auto" else self.data_format
        axes = (1, 2, 0) if data_format == "channels_first" else (0, 1, 2)
        return ImageFormat(shape, axes, low, high, is_ambiguous=data_format is None)

    @property
    def frames_per_second(self) -> int:
        return max(round(self._example_env.metadata.get("render_fps") or 30), 1)

    def get_action_names(self) -> list[str]:
        actions = self._example_env.env.action_space
        return [str(actions.start + index) for index in range(actions.n)]

    def describe_dynamics(self) -> str:
        return f"observations of shape {self.observation_space.shape}"

    def make_env(
        self, num_envs: int, *, num_threads: int = 1, max_frames: int | None = None
    ) -> gymnasium.vector.VectorEnv:
        return SeededVectorEnv([lambda: self._make_single_env(max_frames)] * num_envs)

    def make_render_env(self, max_frames: int) -> gymnasium.vector.VectorEnv:
        if "rgb_array" not in self._example_env.metadata.get("render_modes", ()):
            raise RenderUnavailableError(f"{self.id} has no render mode 'rgb_array'.")
        # Gymnasium renders with pygame, which prints a banner and opens an audio device.
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
        try:
            env = self._make_single_env(max_frames, render_mode="rgb_array")
        except SettingError as error:
            raise RenderUnavailableError(error.message) from error
        return SeededVectorEnv([lambda: wrappers.AddRenderObservation(env)])

    def list_user_definitions(self) -> list[Any]:
        envs = [self._example_env]
        while isinstance(envs[-1], gymnasium.Wrapper):
            envs.append(envs[-1].env)
        return [type(env) for env in envs]

    @functools.cached_property
    def _example_env(self) -> Any:
        """A closed environment, for its spaces and metadata."""
        with self._make_single_env(None) as env:
            return env

    def _make_single_env(self, max_frames: int | None, **options: Any) -> gymnasium.Env:
        spec = _find_spec(self.id)
        options = copy.deepcopy(self.options or {}) | {"disable_env_checker": True, **options}
        try:
            if isinstance(spec.entry_point, str):
                load_env_creator(spec.entry_point)  # Its module may register gin configurables.
            with gin.config_scope(scope := bind_in_scope(self.gin_settings)):
                env = gymnasium.make(spec, **options)
        except Exception as error:
            message = f"Cannot make {spec.id}: {describe_exception(error)}"
            raise SettingError(message, "Gymnasium.id", "Gymnasium.options") from error
        env = CheckedEnv(env, spec.id, scope)
        return wrappers.TimeLimit(env, max_frames) if max_frames else env


def _find_spec(env_id: str) -> gymnasium.envs.registration.EnvSpec:
    """Given an id such as "module:Name", `gymnasium.make` would import what a policy names."""
    ids = {name.lower(): name for name in gymnasium.registry}
    if (
        found := env_id if env_id in gymnasium.registry else ids.get(env_id.strip().lower())
    ) is None:
        raise SettingError(
            f"Gymnasium has no environment {env_id!r}.{format_suggestions(env_id, ids.values())} "
            "If a module of yours registers it, name that with `import` in the gin file, or "
            "with --import for evaluate and play.",
            "Gymnasium.id",
        )
    return gymnasium.spec(found)


def _infer_data_format(shape: tuple[int, ...]) -> str | None:
    """The channels are 1 or 3 at the end, or beside a square, or else at most 4 and the fewest."""
    first, middle, last = shape
    if last in (1, 3) or first == middle:
        return "channels_last"
    if middle == last and (first < last or last > 4):
        return "channels_first"
    if min(first, last) > 4 or first == last or middle == last:
        return None
    return "channels_first" if first < last else "channels_last"
