"""The interface between an environment with its preprocessing, and training and evaluation."""

import abc
import dataclasses
import math
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

import gymnasium
import numpy as np

from atari_dqn.runtime.errors import UserError

EPISODE_DTYPE = np.dtype([("score", float), ("length", int), ("truncated", bool)])


class RenderUnavailableError(UserError):
    """The environment cannot render itself."""


@dataclasses.dataclass(frozen=True)
class ImageFormat:
    """How to read an observation as a [height, width, channels] image with values in 0..255."""

    shape: tuple[int, ...]  # In the environment, before any flattening.
    axes: tuple[int, ...] = (0, 1, 2)  # Height, width, and the axes that join into the channels.
    low: float = 0
    high: float = 255
    is_ambiguous: bool = False  # The shape does not tell which axis holds the channels.

    @property
    def image_shape(self) -> tuple[int, int, int]:
        height, width, *channels = (self.shape[axis] for axis in self.axes)
        return height, width, math.prod(channels)

    def to_image(self, observation: np.ndarray) -> np.ndarray:
        """Rearranges one `observation`, and leaves its values as they are."""
        return observation.reshape(self.shape).transpose(self.axes).reshape(self.image_shape)


class Task(abc.ABC):
    """An environment with its preprocessing. A subclass is a dataclass, which policies store."""

    frame_skip: int = 1
    clip_rewards: bool = False
    life_loss_ends_return: bool = False
    # Whether an observation's last axis is a frame stack, of which the replay stores one frame.
    stacks_frames: bool = False
    # In a loaded policy's task, the run's gin settings of the user's code.
    gin_settings: Mapping[str, str] = MappingProxyType({})

    @property
    @abc.abstractmethod
    def name(self) -> str: ...

    @property
    @abc.abstractmethod
    def observation_space(self) -> gymnasium.spaces.Box:
        """A uint8 image of three axes, or a float32 vector."""

    @property
    def image_format(self) -> ImageFormat | None:
        """None if the observation cannot be read as an image."""
        return ImageFormat(self.observation_space.shape)

    @property
    @abc.abstractmethod
    def frames_per_second(self) -> int:
        """The frame rate of real-time playback."""

    @abc.abstractmethod
    def get_action_names(self) -> list[str]: ...

    @abc.abstractmethod
    def describe_dynamics(self) -> str: ...

    @abc.abstractmethod
    def make_env(
        self, num_envs: int, *, num_threads: int = 1, max_frames: int | None = None
    ) -> gymnasium.vector.VectorEnv:
        """Returns `num_envs` environments with raw rewards and next-step autoreset.

        `max_frames` truncates each episode, in place of the task's own limit.
        """

    @abc.abstractmethod
    def make_render_env(self, max_frames: int) -> gymnasium.vector.VectorEnv:
        """Returns one environment whose observations show `make_env`'s episode in RGB."""

    def list_user_definitions(self) -> list[Any]:
        """Returns the classes that make up the environment, whose code the run records."""
        return []

    def step_async(self, env: Any, actions: np.ndarray) -> Callable[[], tuple]:
        """Starts a step of `env`, from `make_env`, and returns a function that waits for it."""
        result = env.step(actions)
        return lambda: result


def create_image_space(height: int, width: int, channels: int) -> gymnasium.spaces.Box:
    return gymnasium.spaces.Box(0, 255, (height, width, channels), np.uint8)
