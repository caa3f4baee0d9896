"""Catch: a ball falls, and a paddle must get under it. A catch has reward 1."""

import dataclasses
import functools
from typing import Annotated, Any

import gin
import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space
from msgspec import Meta

from atari_dqn.environments.task import Task, create_image_space
from atari_dqn.runtime.errors import SettingError

ScreenSize = Annotated[int, Meta(ge=2, le=256)]


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Catch(Task):
    """Observations are uint8 [rows, columns, 1]. The default size can be solved exactly."""

    rows: ScreenSize = 5
    columns: ScreenSize = 5
    paddle_width: Annotated[int, Meta(ge=1, le=256)] = 1
    # The ball drops a row each step, and drifts by up to this many columns.
    max_drift: Annotated[float, Meta(ge=0, le=16)] = 0.0
    centred_start: bool = False  # Of the paddle.

    name = "Catch"
    frames_per_second = 10

    def __post_init__(self) -> None:
        if self.paddle_width > self.columns:
            raise SettingError(
                f"paddle_width ({self.paddle_width}) must not exceed columns ({self.columns}).",
                "Catch.paddle_width",
                "Catch.columns",
            )

    @property
    def observation_space(self) -> gymnasium.spaces.Box:
        return create_image_space(self.rows, self.columns, 1)

    def get_action_names(self) -> list[str]:
        return ["LEFT", "NOOP", "RIGHT"]

    def describe_dynamics(self) -> str:
        return f"{self.rows} rows, {self.columns} columns"

    def make_env(
        self, num_envs: int, *, num_threads: int = 1, max_frames: int | None = None
    ) -> CatchVectorEnv:
        return CatchVectorEnv(self, num_envs, max_frames or self.rows)

    def make_render_env(self, max_frames: int) -> gymnasium.vector.VectorEnv:
        to_rgb = functools.partial(np.repeat, repeats=3, axis=-1)
        return gymnasium.wrappers.vector.TransformObservation(
            self.make_env(1, max_frames=max_frames), to_rgb
        )


class CatchVectorEnv(gymnasium.vector.VectorEnv):
    """All episodes have one length, so the balls of all `num_envs` share a row."""

    def __init__(self, task: Catch, num_envs: int, max_frames: int) -> None:
        self._task = task
        self._last_row = min(task.rows - 1, max_frames)
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}
        self.single_observation_space = task.observation_space
        self.single_action_space = gymnasium.spaces.Discrete(3)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        task, rng, num_envs = self._task, self.np_random, self.num_envs
        self.ball_row = 0
        self._first_columns = rng.integers(task.columns, size=num_envs)
        self._drifts = rng.uniform(-task.max_drift, task.max_drift, num_envs)
        max_paddle_column = task.columns - task.paddle_width
        self._paddles = rng.integers(max_paddle_column + 1, size=num_envs)
        if task.centred_start:
            self._paddles[:] = max_paddle_column // 2
        return self._render(), {}

    def step(
        self, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        task = self._task
        if self.ball_row == self._last_row:
            self.reset()
        else:
            self.ball_row += 1
            self._paddles = np.clip(
                self._paddles + actions - 1, 0, task.columns - task.paddle_width
            )
        terminated = np.full(self.num_envs, self.ball_row == task.rows - 1)
        ball_offsets = self.ball_columns - self._paddles
        caught = terminated & (ball_offsets >= 0) & (ball_offsets < task.paddle_width)
        truncated = ~terminated & (self.ball_row == self._last_row)
        return self._render(), caught.astype(float), terminated, truncated, {}

    @property
    def ball_columns(self) -> np.ndarray:
        # A bounce is a straight line, folded at the walls.
        last_column = self._task.columns - 1
        straight = np.rint(self._first_columns + self._drifts * self.ball_row).astype(int)
        return last_column - np.abs(straight % (2 * last_column) - last_column)

    def _render(self) -> np.ndarray:
        screens = np.zeros((self.num_envs, self._task.rows, self._task.columns, 1), np.uint8)
        env_indices = np.arange(self.num_envs)
        screens[env_indices, self.ball_row, self.ball_columns] = 255
        screens[env_indices, -1, self._paddles + np.arange(self._task.paddle_width)[:, None]] = 255
        return screens
