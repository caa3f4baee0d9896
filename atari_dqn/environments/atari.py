"""The settings of an Atari game and its preprocessing."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import ale_py
import gin
import gymnasium
import numpy as np
from msgspec import Meta

from atari_dqn.config.ranges import FrameLimit, GameVariant, Probability
from atari_dqn.environments import names
from atari_dqn.environments.ale_vector_env import AleVectorEnv
from atari_dqn.environments.atari_pipeline import make_training_env
from atari_dqn.environments.checked_env import SeededVectorEnv
from atari_dqn.environments.task import Task, create_image_space

SCREEN_HEIGHT, SCREEN_WIDTH = 210, 160


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Atari(Task):
    """Observations are uint8 [screen_height, screen_width, stacked_frames], the newest last.

    The defaults are those of Mnih et al. 2015.
    """

    game: str = "Pong"
    frame_skip: Annotated[int, Meta(ge=1, le=60)] = 4
    max_pool: bool = True
    screen_height: Annotated[int, Meta(ge=8, le=SCREEN_HEIGHT)] = 84
    screen_width: Annotated[int, Meta(ge=8, le=SCREEN_WIDTH)] = 84
    stacked_frames: Annotated[int, Meta(ge=1, le=32)] = 4
    max_noop_frames: Annotated[int, Meta(ge=0, le=1000)] = 30
    sticky_action_probability: Probability = 0.0
    all_actions: bool = False
    max_game_frames: FrameLimit = 108_000
    clip_rewards: bool = True
    life_loss_ends_return: bool = True
    mode: GameVariant = None
    difficulty: GameVariant = None
    wrappers: Sequence[Callable[..., gymnasium.Env]] = ()  # Innermost first.

    stacks_frames = True
    frames_per_second = 60

    def __post_init__(self) -> None:
        object.__setattr__(self, "game", names.resolve_game(self.game))

    @property
    def rom(self) -> str:
        return names.get_roms()[self.game]

    @property
    def name(self) -> str:
        return self.game

    @functools.cached_property
    def observation_space(self) -> Any:
        if self.wrappers:
            return make_training_env(self, self.max_game_frames).observation_space
        return create_image_space(self.screen_height, self.screen_width, self.stacked_frames)

    def get_action_names(self) -> list[str]:
        return list(_load_action_names(self.rom, self.all_actions))

    def describe_dynamics(self) -> str:
        return (
            f"frame skip {self.frame_skip}, sticky actions {self.sticky_action_probability:g}, "
            f"up to {self.max_noop_frames} no-ops{format_variant(self.mode, self.difficulty)}"
        )

    def make_env(
        self, num_envs: int, *, num_threads: int = 1, max_frames: int | None = None
    ) -> gymnasium.vector.VectorEnv:
        if self._needs_python_pipeline:
            frames = max_frames or self.max_game_frames
            return SeededVectorEnv([lambda: make_training_env(self, frames)] * num_envs)
        return self._make_ale_env(
            num_envs,
            max_frames,
            num_threads=min(num_threads, num_envs),
            img_height=self.screen_height,
            img_width=self.screen_width,
            stack_num=self.stacked_frames,
        )

    def make_render_env(self, max_frames: int) -> gymnasium.vector.VectorEnv:
        if self._needs_python_pipeline:
            env = gymnasium.wrappers.AddRenderObservation(make_training_env(self, max_frames))
            return SeededVectorEnv([lambda: env])
        screen = {"img_height": SCREEN_HEIGHT, "img_width": SCREEN_WIDTH, "grayscale": False}
        return self._make_ale_env(1, max_frames, num_threads=1, stack_num=1, **screen)

    def step_async(self, env: Any, actions: np.ndarray) -> Callable[[], tuple]:
        if not isinstance(env, AleVectorEnv):
            return super().step_async(env, actions)
        env.send(actions)
        return env.recv

    @property
    def _needs_python_pipeline(self) -> bool:
        """ale-py's vector environment takes no mode, difficulty or wrappers."""
        return bool(self.wrappers) or (self.mode, self.difficulty) != (None, None)

    def _make_ale_env(self, num_envs: int, max_frames: int | None, **options: Any) -> AleVectorEnv:
        return AleVectorEnv(
            self.rom,
            num_envs,
            frameskip=self.frame_skip,
            maxpool=self.max_pool,
            noop_max=self.max_noop_frames,
            repeat_action_probability=self.sticky_action_probability,
            full_action_space=self.all_actions,
            max_num_frames_per_episode=max_frames or self.max_game_frames,
            reward_clipping=False,  # It would hide the score.
            use_fire_reset=False,  # The papers' agent has to learn to take FIRE.
            **options,
        )


def format_variant(mode: int | None, difficulty: int | None) -> str:
    return f", mode {mode}" * (mode is not None) + f", difficulty {difficulty}" * (
        difficulty is not None
    )


@functools.cache  # Loading a ROM takes a tenth of a second.
def _load_action_names(rom: str, all_actions: bool) -> tuple[str, ...]:
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    ale: Any = ale_py.ALEInterface()
    ale.loadROM(ale_py.roms.get_rom_path(rom))  # A str would have to be ASCII on Windows.
    actions = ale.getLegalActionSet() if all_actions else ale.getMinimalActionSet()
    return tuple(action.name for action in actions)
