"""The protocol under which a policy is scored."""

import copy
import dataclasses

import gin

from atari_dqn.config.ranges import FrameLimit, GameVariant, Probability, Size
from atari_dqn.environments.atari import Atari
from atari_dqn.environments.task import Task
from atari_dqn.runtime.errors import SettingError


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The defaults are those of Mnih et al. 2015. None means the same as in training."""

    episodes: Size = 30
    epsilon: Probability = 0.05
    max_game_frames: FrameLimit = 18_000
    sticky_action_probability: Probability | None = None
    mode: GameVariant = None
    difficulty: GameVariant = None

    def apply_to_task(self, task: Task) -> Task:
        """Returns the training `task` with the dynamics of this protocol."""
        names = ("sticky_action_probability", "mode", "difficulty")
        changes = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        if changes and not isinstance(task, Atari):
            message = f"{' and '.join(changes)} can be set only for Atari, and not for {task.name}."
            raise SettingError(message, *(f"Evaluation.{name}" for name in changes))
        vars(task := copy.copy(task)).update(changes)
        return task
