"""Annealed epsilon-greedy exploration, with random actions that may be repeated."""

import dataclasses
from collections.abc import Callable
from typing import Any

import gin
import numpy as np
from tf_agents.policies import py_policy
from tf_agents.specs import BoundedArraySpec
from tf_agents.trajectories import PolicyStep, StepType, TimeStep

from atari_dqn.config.ranges import Probability, Size, Steps
from atari_dqn.config.schedule import PiecewiseLinear


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Exploration:
    """Epsilon is the fraction of steps that take a random action."""

    initial_epsilon: Probability = 1.0
    final_epsilon: Probability = 0.1
    decay_steps: Steps = 1_000_000
    max_repeat_steps: Size = 1

    def select_actions(
        self, q_values: np.ndarray, step: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Maps [envs, actions] to [envs] at the run's `step`, where the action is not random."""
        return q_values.argmax(axis=-1)

    def create_epsilon_schedule(self, warmup_steps: int) -> PiecewiseLinear:
        """Epsilon is 1 for `warmup_steps`, and then decays."""
        end = warmup_steps + self.decay_steps, self.final_epsilon
        return PiecewiseLinear([(warmup_steps, 1.0), (warmup_steps, self.initial_epsilon), end])


class EpsilonGreedyPyPolicy(py_policy.PyPolicy):
    """Takes `select_actions(observations)`, or with probability `get_epsilon()` a random action.

    A random action repeats for n steps with probability proportional to 1 / n^2, up to
    `max_repeat_steps` (Dabney et al. 2021). `rng` is NumPy's, so a checkpoint can hold its state.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: BoundedArraySpec,
        select_actions: Callable[[np.ndarray], np.ndarray],
        get_epsilon: Callable[[], float],
        max_repeat_steps: int = 1,
        seed: int | None = None,
    ) -> None:
        super().__init__(time_step_spec, action_spec)
        self.rng = np.random.default_rng(seed)
        self._select_actions = select_actions
        self._get_epsilon = get_epsilon
        self._num_actions = int(action_spec.maximum) + 1
        repeat_probabilities = 6 / np.pi**2 / np.arange(1, max_repeat_steps) ** 2
        # The longest repeat takes the remaining probability.
        self._repeat_cdf = np.cumsum(repeat_probabilities)
        self._mean_repeat = 1 + np.sum(1 - self._repeat_cdf)

    def _get_initial_state(self, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns each environment's repeated action, and its remaining steps."""
        return np.zeros(batch_size, np.int64), np.zeros(batch_size, np.int64)

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        num_envs = len(time_step.step_type)
        repeated_action, steps_left = policy_state or self._get_initial_state(num_envs)
        start_sample, action_sample, repeat_sample = self.rng.random((3, num_envs))

        # Longer repeats start less often, so that the fraction of random steps is still epsilon.
        epsilon = self._get_epsilon()
        start_probability = epsilon / (epsilon + (1 - epsilon) * self._mean_repeat)
        steps_left = steps_left * (time_step.step_type != StepType.FIRST)
        starts = (steps_left == 0) & (start_sample < start_probability)
        random_action = (action_sample * self._num_actions).astype(np.int64)
        repeated_action = np.where(starts, random_action, repeated_action)
        steps_left = np.where(starts, 1 + self._repeat_cdf.searchsorted(repeat_sample), steps_left)

        is_random = steps_left > 0
        action = repeated_action
        if not is_random.all():
            greedy = self._select_actions(time_step.observation)
            action = np.where(is_random, repeated_action, greedy)
        return PolicyStep(action, (repeated_action, steps_left - is_random), ())
