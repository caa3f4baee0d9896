"""The preprocessing of `AleVectorEnv`, as Gymnasium wrappers around a single environment."""

from typing import Any

import ale_py.env
import gymnasium
import numpy as np
from gymnasium import wrappers

from atari_dqn.environments.checked_env import CheckedEnv
from atari_dqn.runtime.arrays import interleave_frames
from atari_dqn.runtime.errors import SettingError, UserError


def make_training_env(atari: Any, max_frames: int) -> gymnasium.Env:
    """Returns one environment of the `Atari` task `atari`, for modes and the user's wrappers."""
    env = ale_py.env.AtariEnv(
        atari.rom,
        obs_type="ram",  # The cheapest. `AtariScreens` reads the screen itself.
        frameskip=1,
        repeat_action_probability=atari.sticky_action_probability,
        full_action_space=atari.all_actions,
        render_mode="rgb_array",
    )
    for name, choices in (
        ("mode", env.ale.getAvailableModes()),
        ("difficulty", env.ale.getAvailableDifficulties()),
    ):
        if (value := getattr(atari, name)) not in (None, *choices):
            message = (
                f"{atari.game} has no {name} {value}. Choose from {', '.join(map(str, choices))}."
            )
            raise SettingError(message, f"Atari.{name}", f"Evaluation.{name}")
    env._game_mode, env._game_difficulty = atari.mode, atari.difficulty  # Set at the first reset.
    return RawScoreEnv(CheckedEnv(wrap_ale_env(env, atari, max_frames), "Atari.wrappers", []))


def wrap_ale_env(env: gymnasium.Env, atari: Any, max_frames: int | None = None) -> gymnasium.Env:
    """The user's wrappers see single frames and raw rewards, before clipping and stacking."""
    screens = AtariScreens(env, atari, max_frames or atari.max_game_frames)
    env = wrappers.RecordEpisodeStatistics(screens)
    for wrapper in atari.wrappers:
        env = wrapper(env)
    space = env.observation_space
    if (
        space.dtype != np.uint8
        or len(space.shape or ()) != 2
        or env.action_space != screens.action_space
    ):
        raise SettingError(
            "Atari.wrappers must keep the action space, and give uint8 [height, width] frames, "
            f"but give {env.action_space} and {space}.",
            "Atari.wrappers",
        )
    if atari.clip_rewards:
        env = wrappers.ClipReward(env, -1, 1)
    env = wrappers.FrameStackObservation(env, atari.stacked_frames, padding_type="zero")
    stacks = gymnasium.spaces.Box(0, 255, (*(space.shape or ()), atari.stacked_frames), np.uint8)
    return wrappers.TransformObservation(env, interleave_frames, stacks)


class RawScoreEnv(gymnasium.Wrapper):
    """Returns the emulator's own reward, and that of the wrappers as `info["training_reward"]`."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._score = 0.0
        return self.env.reset(**kwargs)[0], {"life_lost": False, "training_reward": 0.0}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated and not self.get_wrapper_attr("is_game_over"):
            raise UserError(
                "Atari.wrappers ended an episode before the game was over, so its score would be "
                "partial. For lost lives, bind Atari.life_loss_ends_return."
            )
        previous_score, self._score = self._score, self.get_wrapper_attr("raw_score")
        info["training_reward"] = reward
        return observation, self._score - previous_score, terminated, truncated, info


class AtariScreens(gymnasium.Wrapper):
    """No-op starts, frame skip, max-pooling and resizing, to uint8 [height, width].

    Gymnasium's own wrapper needs OpenCV, always max-pools, and refuses a game with no NOOP action.
    """

    def __init__(self, env: gymnasium.Env, atari: Any, max_frames: int) -> None:
        super().__init__(env)
        unwrapped: Any = env.unwrapped
        if unwrapped._frameskip != 1:
            raise ValueError(
                f"env has frame-skip {unwrapped._frameskip}. Make it with frameskip=1."
            )
        available, expected = unwrapped.get_action_meanings(), atari.get_action_names()
        if env.action_space != gymnasium.spaces.Discrete(len(available)) or (
            not set(expected) <= set(available)
        ):
            raise ValueError(
                f"env must take the actions {', '.join(expected)}. Make it with "
                "full_action_space=True, and with no wrapper that changes the action space."
            )
        self._env_actions = [available.index(name) for name in expected]
        self._atari, self._ale, self._max_frames = atari, unwrapped.ale, max_frames
        height, width = self._ale.getScreenDims()
        # The last frame, and the one before.
        self._screens = np.zeros((2, height, width), np.uint8)
        self._row_weights = _compute_area_weights(height, atari.screen_height)
        self._column_weights = _compute_area_weights(width, atari.screen_width).T
        self.action_space = gymnasium.spaces.Discrete(len(expected))
        shape = atari.screen_height, atari.screen_width
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)

    def reset(self, **kwargs: Any) -> tuple[np.ndarray, dict[str, Any]]:
        _, info = self.env.reset(**kwargs)
        for _ in range(self.np_random.integers(max(self._atari.max_noop_frames, 1))):
            self._ale.act(ale_py.Action.NOOP)
        self._lives, self.raw_score, self.is_game_over = self._ale.lives(), 0.0, False
        self._ale.getScreenGrayscale(self._screens[0])
        self._screens[1] = 0
        return self._get_observation(), info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        atari, total_reward = self._atari, 0.0
        for frames_left in reversed(range(atari.frame_skip)):
            _, reward, terminated, truncated, info = self.env.step(self._env_actions[action])
            total_reward += float(reward)
            truncated |= self._ale.getEpisodeFrameNumber() >= self._max_frames
            if terminated or truncated:
                break
            if frames_left <= atari.max_pool:
                self._ale.getScreenGrayscale(self._screens[frames_left])
        if atari.life_loss_ends_return:
            info["life_lost"] = info["lives"] < self._lives
        self._lives, self.is_game_over = info["lives"], terminated
        self.raw_score += total_reward
        return self._get_observation(), total_reward, terminated, truncated, info

    def _get_observation(self) -> np.ndarray:
        screen = np.maximum(self._screens[0], self._screens[1], out=self._screens[0])
        resized = self._row_weights @ screen @ self._column_weights
        return np.rint(resized).astype(np.uint8)


def _compute_area_weights(input_size: int, output_size: int) -> np.ndarray:
    """Returns [output_size, input_size]: the fraction of each output pixel that an input covers."""
    edges = np.arange(input_size + 1) * output_size / input_size
    return np.diff(np.clip(edges - np.arange(output_size)[:, None], 0, 1)).astype(np.float32)
