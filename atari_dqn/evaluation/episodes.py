"""Runs a policy's evaluation episodes. Scoring and rendering both use it."""

import contextlib
import dataclasses
from collections.abc import Generator, Iterable

import numpy as np

from atari_dqn.environments.protocol import Evaluation
from atari_dqn.policies.policy import Arrays, Policy
from atari_dqn.runtime.seeds import SeedStream, derive_seed


@dataclasses.dataclass(frozen=True)
class EpisodeStep:
    episode_index: int
    observation: np.ndarray
    policy_state: Arrays
    outputs: Arrays
    action: int
    reward: float
    terminated: bool
    truncated: bool


class _EvaluationWorker:
    """One environment that runs the fixed `episodes` in turn, so that none is chosen by length."""

    def __init__(self, policy: Policy, protocol: Evaluation, seed: int, episodes: range) -> None:
        self._task = protocol.apply_to_task(policy.task)
        self._epsilon, self.episodes = protocol.epsilon, episodes
        self._env = self._task.make_env(1, max_frames=protocol.max_game_frames)
        self._num_actions = int(self._env.single_action_space.n)  # type: ignore[attr-defined]
        action_seed = derive_seed(seed, SeedStream.EVALUATION_ACTIONS, episodes[0])
        self._rng = np.random.default_rng(action_seed)
        self.policy_state = self._initial_state = policy.initial_state()
        self.outputs: Arrays = {}  # For `observation` and `policy_state`, once they are computed.
        self.observation = self._env.reset(seed=derive_env_seed(seed, episodes[0]))[0][0]

    def step_async(self) -> None:
        is_random = self._rng.random() < self._epsilon
        action = self._rng.integers(self._num_actions) if is_random else self.outputs["action"]
        self._action = int(action)
        self._wait_for_step = self._task.step_async(self._env, np.array([action]))

    def step_wait(self) -> EpisodeStep:
        observations, rewards, terminated, truncated, _ = self._wait_for_step()
        step = EpisodeStep(
            self.episodes[0],
            self.observation,
            self.policy_state,
            self.outputs,
            self._action,
            float(rewards[0]),
            bool(terminated[0]),
            bool(truncated[0]),
        )
        self.policy_state = {name: self.outputs[name] for name in self.policy_state}
        if step.terminated or step.truncated:
            self.policy_state = self._initial_state
            self.episodes = self.episodes[1:]
            observations, _ = self._env.reset()
        # A game that waits for FIRE can show one screen for thousands of steps.
        if self.policy_state or not np.array_equal(self.observation, observations[0]):
            self.observation, self.outputs = observations[0], {}
        return step

    def close(self) -> None:
        self._env.close()


def run_episodes(
    policy: Policy, protocol: Evaluation, seed: int, episodes_by_worker: Iterable[range]
) -> Generator[EpisodeStep]:
    """Yields the steps of all episodes. The workers step together, and share each forward pass."""
    with contextlib.ExitStack() as stack:
        workers = [
            stack.enter_context(contextlib.closing(_EvaluationWorker(policy, protocol, seed, each)))
            for each in episodes_by_worker
        ]
        while workers := [worker for worker in workers if worker.episodes]:
            if changed := [worker for worker in workers if not worker.outputs]:
                _run_policy_batch(policy, changed)
            for worker in workers:
                worker.step_async()
            # All finish before any is yielded, so no emulator is closed in the middle of a step.
            yield from [worker.step_wait() for worker in workers]


def derive_env_seed(seed: int, first_episode: int) -> int:
    return derive_seed(seed, SeedStream.EVALUATION_ENVS, first_episode)


def _run_policy_batch(policy: Policy, workers: list[_EvaluationWorker]) -> None:
    names = workers[0].policy_state
    state = {name: np.stack([worker.policy_state[name] for worker in workers]) for name in names}
    outputs = policy.run(np.stack([worker.observation for worker in workers]), state)
    for index, worker in enumerate(workers):
        worker.outputs = {name: batch[index] for name, batch in outputs.items()}
