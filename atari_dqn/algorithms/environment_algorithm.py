"""What all algorithms that act in an environment share: collection, state and export."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.trajectories import StepType, Trajectory

from atari_dqn.agents.learner import Learner
from atari_dqn.algorithms.base import Algorithm, RunConfig
from atari_dqn.algorithms.fine_tuning import load_policy_weights
from atari_dqn.config.resolution import OperativeConfig
from atari_dqn.environments.adapters import BatchedEnvironment
from atari_dqn.policies.policy import Policy
from atari_dqn.policies.policy_saver import PolicySaver
from atari_dqn.policies.stored_task import create_metadata
from atari_dqn.runs.checkpoints import AlgorithmState
from atari_dqn.runs.formats import WeightOrigin
from atari_dqn.runtime.seeds import SeedStream, derive_seed

_HELD_OUT_COUNT = 256
_HELD_OUT_INTERVAL_STEPS = 8


class EnvironmentAlgorithm(Algorithm):
    """A subclass sets `learner`, `replay_buffer`, and `collect_policy`, which has an `rng`."""

    learner: Learner
    collect_policy: Any
    replay_buffer: Any
    _driver_state: tuple[Any, Any]  # The time step and the policy state.

    def __init__(self, config: RunConfig) -> None:
        self.config = config
        num_threads = config.hardware.count_emulator_threads()
        self.env = BatchedEnvironment(config.task, config.parallel_games, threads=num_threads)
        self.specs = self.env.time_step_spec(), self.env.action_spec()
        seed = derive_seed(config.seed, SeedStream.HELD_OUT_OBSERVATIONS)
        self.held_out_observations = collect_random_observations(self.env, seed)

    def prepare_export(self, config: OperativeConfig) -> None:
        task, protocol = self.config.task, self.config.evaluation
        self._metadata = create_metadata(task, protocol, config.values, config.user_values)

    def initialize(self) -> None:
        self.learner.initialize(self.held_out_observations)
        self._start_episodes()

    def load_weights(self, policy: Policy) -> WeightOrigin:
        origin = load_policy_weights(
            self.learner, policy, self.config.task, self.held_out_observations
        )
        self.learner.broadcast_master()
        return origin

    def collect_until(self, stop_step: int) -> list[tuple[int, np.ndarray]]:
        """Adds steps to the replay buffer, and returns the episodes that ended."""
        self._ended_episodes: list[tuple[int, np.ndarray]] = []
        while self.steps < stop_step:
            self._driver_state = self._run_driver(*self._driver_state)
        return self._ended_episodes

    def compute_metrics(self) -> dict[str, float | np.ndarray]:
        return {
            **self.learner.compute_metrics(),
            "frames": self.steps * self.config.task.frame_skip,
            "replay_steps": int(self.replay_buffer.num_frames()),
            "replay_bytes": self.replay_buffer.nbytes,
        }

    def save(self, directory: Path) -> AlgorithmState:
        rng_state = self.collect_policy.rng.bit_generator.state
        return AlgorithmState(self.learner.get_state(), {"exploration_rng": rng_state})

    def restore(self, directory: Path, state: AlgorithmState, steps: int, updates: int) -> None:
        self.steps, self.updates = steps, updates
        self.learner.set_state(state.arrays)
        self.collect_policy.rng.bit_generator.state = state.values["exploration_rng"]
        # The emulator cannot be saved, so the episodes that were in progress are dropped.
        self.env.seed(derive_seed(self.config.seed, SeedStream.TRAINING_ENVS, steps))
        self._start_episodes()

    def export_policy(self, directory: Path) -> None:
        self._policy_saver.save(directory, self.steps, self.updates)

    def close(self) -> None:
        self.env.close()

    @functools.cached_property
    def _policy_saver(self) -> PolicySaver:
        """Is created at the first export, since it copies the model's adapted background."""
        step_spec = self.collect_policy.trajectory_spec
        return PolicySaver(self.learner.export_model, step_spec, self._metadata)

    def _start_episodes(self) -> None:
        observers: list[Callable] = [self.replay_buffer.add_batch, self._record_step]
        # With max_steps=1, each call steps every environment once.
        self._run_driver = PyDriver(self.env, self.collect_policy, observers, max_steps=1).run
        policy_state = self.collect_policy.get_initial_state(self.env.batch_size)
        self._driver_state = self.env.reset(), policy_state

    def _record_step(self, step: Trajectory) -> None:
        # An environment that is being reset takes no action. The last batch may overshoot the end.
        action_count = int(np.count_nonzero(step.step_type != StepType.LAST))
        self.steps = min(self.steps + action_count, self.config.schedule.total_steps)
        if len(episodes := self.env.get_info()["episodes"]):
            self._ended_episodes.append((self.steps, episodes))


def collect_random_observations(env: BatchedEnvironment, seed: int) -> np.ndarray:
    """Returns observations of a random policy. Both papers hold such a set out from training."""
    rng, num_actions = np.random.default_rng(seed), env.action_spec().maximum + 1
    env.seed(seed)
    env.reset()
    observations: list[np.ndarray] = []
    while len(observations) < _HELD_OUT_COUNT:
        for _ in range(_HELD_OUT_INTERVAL_STEPS):
            time_step = env.step(rng.integers(num_actions, size=env.batch_size))
        observations.extend(time_step.observation)
    return np.stack(observations[:_HELD_OUT_COUNT])
