"""The off-policy algorithm: DQN and its variants.

    main thread      act, sample A | act, sample B | act, sample C |
    learner thread                 | train on A    | train on B    | train on C
                                   ^ the actor takes the online weights

The threads share nothing within an iteration, so one seed gives one result.
"""

import concurrent.futures
import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path

import gin
import numpy as np

from atari_dqn.agents.dqn import Dqn, DqnLearner
from atari_dqn.agents.exploration import EpsilonGreedyPyPolicy, Exploration
from atari_dqn.agents.learner import TrainResult
from atari_dqn.algorithms.base import AlgorithmConfig, IterationResult, RunConfig
from atari_dqn.algorithms.environment_algorithm import EnvironmentAlgorithm
from atari_dqn.config.schedule import PiecewiseLinear, get_next_multiple
from atari_dqn.networks.architecture import to_architecture
from atari_dqn.policies.policy import Policy
from atari_dqn.replay.buffer import ReplayBatch
from atari_dqn.replay.replay import Replay
from atari_dqn.replay.store import MapFunction
from atari_dqn.runs.checkpoints import AlgorithmState
from atari_dqn.runs.formats import WeightOrigin
from atari_dqn.runtime.seeds import SeedStream, derive_seed

_WEIGHT_COPY_COUNT = 10  # Networks, optimizer, gradients, and a checkpoint that is being written.


@gin.configurable(denylist=["dqn", "replay"])
@dataclasses.dataclass(frozen=True)
class QLearning(AlgorithmConfig):
    dqn: Dqn = dataclasses.field(default_factory=Dqn)
    exploration: Exploration = dataclasses.field(default_factory=Exploration)
    replay: Replay = dataclasses.field(default_factory=Replay)

    def create_algorithm(self, config: RunConfig) -> QLearningAlgorithm:
        return QLearningAlgorithm(self, config)

    def estimate_memory_bytes(self, config: RunConfig) -> dict[str, int]:
        task, schedule, batch_size = config.task, config.schedule, self.dqn.batch_size
        observation = task.observation_space.low
        architecture = to_architecture(self.dqn.model, task.image_format)
        weights, activations = architecture.estimate_size(observation.shape)
        iteration_steps = schedule.round_steps + config.parallel_games
        samples = batch_size * math.ceil(iteration_steps / schedule.steps_per_update)
        return {
            "Replay.capacity_steps": self.replay.estimate_bytes(
                observation, task.stacks_frames, schedule.total_steps
            ),
            "QModel.dense_units": weights * 4 * _WEIGHT_COPY_COUNT,
            # Two observations a sample, for two iterations, in NumPy and in TensorFlow.
            "Dqn.batch_size": 6 * samples * observation.nbytes + 3 * 4 * batch_size * activations,
        }


class QLearningAlgorithm(EnvironmentAlgorithm):
    learner: DqnLearner

    def __init__(self, settings: QLearning, config: RunConfig) -> None:
        super().__init__(config)
        dqn, schedule, task = settings.dqn, config.schedule, config.task
        self._dqn, self._schedule = dqn, schedule
        self._exploration, self._is_pretrained = settings.exploration, False
        self._epsilon = settings.exploration.create_epsilon_schedule(schedule.warmup_steps)
        self._learning_rate_factor = PiecewiseLinear(
            sorted(dqn.learning_rate_factors, key=lambda x: x[0])
        )
        self._return_steps = PiecewiseLinear.from_stages(dqn.return_steps, dqn.later_return_steps)
        self.learner = DqnLearner(
            dqn,
            *self.specs,
            schedule.is_target_update_due,
            config.hardware.dtype,
            task.image_format,
        )
        self.model, self.dtype = self.learner.weights.master, self.learner.weights.dtype
        self._update_learning_rate()
        self.collect_policy = EpsilonGreedyPyPolicy(
            *self.specs,
            self._select_actions,
            self._get_epsilon,
            settings.exploration.max_repeat_steps,
            derive_seed(config.seed, SeedStream.EXPLORATION),
        )
        self.replay_buffer = settings.replay.create_buffer(
            self.learner.agent.collect_data_spec,
            config.parallel_games,
            task.stacks_frames,
            max_return_steps=int(max(length for _, length in self._return_steps.points)),
            seed=derive_seed(config.seed, SeedStream.REPLAY),
        )

    def train_until(self, stop_step: int) -> Iterator[IterationResult]:
        """Acts, stores, samples and updates. The learner copies the target within its updates."""
        batch, sampling_threads = None, self.config.hardware.count_sampling_threads()
        with (
            concurrent.futures.ThreadPoolExecutor(1, "learner") as learner_thread,
            concurrent.futures.ThreadPoolExecutor(sampling_threads, "sampling") as sampling_pool,
        ):
            map_chunks: MapFunction = sampling_pool.map if sampling_threads > 1 else map
            while self.steps < stop_step:
                training = learner_thread.submit(self._train, batch)
                iteration_end = get_next_multiple(self.steps, self._schedule.round_steps)
                episodes = self.collect_until(min(iteration_end, stop_step))
                trained_batch, batch = batch, self._sample_due_updates(batch, map_chunks)
                losses = self._record_updates(trained_batch, training.result())
                if self.steps >= stop_step:  # Callbacks see every update that is due.
                    losses += self._record_updates(batch, self._train(batch))
                self.learner.weights.sync_actor()
                yield IterationResult(episodes, losses)

    def _sample_due_updates(
        self, in_flight: ReplayBatch | None, map_chunks: MapFunction
    ) -> ReplayBatch | None:
        batch_size, return_steps = self._dqn.batch_size, int(self._return_steps(self.steps))
        sampled = self.updates + (len(in_flight.info.weights) // batch_size if in_flight else 0)
        batch_count = self._schedule.count_updates(self.steps) - sampled
        if not batch_count or not self.replay_buffer.can_sample():
            return None
        return self.replay_buffer.sample_batch(
            batch_count, batch_size, return_steps, self._dqn.gamma, self.steps, map_chunks
        )

    def _train(self, batch: ReplayBatch | None) -> TrainResult | None:
        return self.learner.train(batch.transitions, batch.info.weights) if batch else None

    def _record_updates(self, batch: ReplayBatch | None, result: TrainResult | None) -> list[float]:
        if result is None:
            return []
        self.replay_buffer.update_priorities(batch, result.td_errors)
        self.updates += len(result.losses)
        self._update_learning_rate()
        return result.losses.tolist()

    def _update_learning_rate(self) -> None:
        if self._dqn.learning_rate_factors:
            step = (
                self._schedule.warmup_steps + (self.updates + 1) * self._schedule.steps_per_update
            )
            self.learner.weights.optimizer.scale_learning_rate(self._learning_rate_factor(step))

    def _select_actions(self, observations: np.ndarray) -> np.ndarray:
        q_values = self.learner.compute_q_values(observations)
        return self._exploration.select_actions(q_values, self.steps, self.collect_policy.rng)

    def _get_epsilon(self) -> float:
        """A policy that was trained on this game needs no random warm-up, and no decay."""
        return self._exploration.final_epsilon if self._is_pretrained else self._epsilon(self.steps)

    def load_weights(self, policy: Policy) -> WeightOrigin:
        origin = super().load_weights(policy)
        self._is_pretrained = origin.is_same_game
        return origin

    def initialize(self) -> None:
        self.replay_buffer.initialize(self.held_out_observations)
        super().initialize()

    def compute_metrics(self) -> dict[str, float | np.ndarray]:
        q_values = self.learner.compute_q_values(self.held_out_observations)
        return super().compute_metrics() | {
            "epsilon": self._get_epsilon(),
            "mean_max_q": float(q_values.max(axis=-1).mean()),
            "q_values": q_values,
        }

    def save(self, directory: Path) -> AlgorithmState:
        self.replay_buffer.save(directory, state := super().save(directory))
        state.values["is_pretrained"] = self._is_pretrained
        return state

    def restore(self, directory: Path, state: AlgorithmState, steps: int, updates: int) -> None:
        self.replay_buffer.restore(directory, state)
        self._is_pretrained = state.values["is_pretrained"]
        super().restore(directory, state, steps, updates)
