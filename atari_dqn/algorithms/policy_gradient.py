"""The on-policy algorithm: REINFORCE, with one update from each batch of whole episodes."""

import dataclasses
from collections.abc import Iterator
from typing import Annotated

import gin
import keras
import numpy as np
import scipy.special
from msgspec import Meta
from tf_agents.specs import tensor_spec

from atari_dqn.agents.optimizers import create_adam
from atari_dqn.agents.reinforce import ReinforceLearner, SamplingPyPolicy
from atari_dqn.agents.weights import WeightCopies
from atari_dqn.algorithms.base import AlgorithmConfig, IterationResult, RunConfig
from atari_dqn.algorithms.environment_algorithm import EnvironmentAlgorithm
from atari_dqn.config.ranges import Probability, Size, Steps
from atari_dqn.networks.architecture import ModelBuilder, to_architecture
from atari_dqn.networks.models import QModel
from atari_dqn.networks.policy_models import build_policy_model
from atari_dqn.replay.episodes import EpisodeBuffer
from atari_dqn.runtime.seeds import SeedStream, derive_seed

LossWeight = Annotated[float, Meta(ge=0, le=1000)]

_TYPICAL_EPISODE_STEPS = 1000


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Reinforce(AlgorithmConfig):
    model: ModelBuilder = dataclasses.field(default_factory=QModel)
    optimizer: keras.optimizers.Optimizer = dataclasses.field(default_factory=create_adam)
    batch_games: Size = 16  # Episodes per update.
    gamma: Probability = 0.99
    baseline_weight: LossWeight = 0.5
    entropy_bonus: LossWeight = 0.01
    # Above 0, the exported weights are a moving average over about this many updates.
    average_updates: Steps = 0

    def create_algorithm(self, config: RunConfig) -> ReinforceAlgorithm:
        return ReinforceAlgorithm(self, config)

    def estimate_memory_bytes(self, config: RunConfig) -> dict[str, int]:
        observation = config.task.observation_space.low
        architecture = to_architecture(self.model, config.task.image_format)
        weights, activations = architecture.estimate_size(observation.shape)
        steps = max(self.batch_games, config.parallel_games) * _TYPICAL_EPISODE_STEPS
        return {
            "QModel.dense_units": 2 * weights * 4 * 6,  # With the baseline's, and Adam's.
            "Reinforce.batch_games": steps * (3 * observation.nbytes + 2 * 4 * activations),
        }


class ReinforceAlgorithm(EnvironmentAlgorithm):
    learner: ReinforceLearner

    def __init__(self, settings: Reinforce, config: RunConfig) -> None:
        super().__init__(config)
        architecture = to_architecture(settings.model, config.task.image_format)
        observation_spec = tensor_spec.from_spec(self.env.observation_spec())
        num_actions = int(self.env.action_spec().maximum) + 1
        weights = WeightCopies(
            lambda dtype: build_policy_model(architecture, observation_spec, num_actions),
            settings.optimizer,
            average_updates=settings.average_updates,
        )
        self.model, self._batch_episodes = weights.master, settings.batch_games
        self.learner = ReinforceLearner(
            weights,
            *self.specs,
            gamma=settings.gamma,
            value_estimation_loss_coef=settings.baseline_weight,
            entropy_regularization=settings.entropy_bonus,
        )
        seed = derive_seed(config.seed, SeedStream.EXPLORATION)
        self.collect_policy = SamplingPyPolicy(*self.specs, self.learner, seed)
        self.replay_buffer = EpisodeBuffer(config.parallel_games)

    def train_until(self, stop_step: int) -> Iterator[IterationResult]:
        """Acts with the current weights, and updates them as soon as a batch is complete."""
        while self.steps < stop_step:
            episodes, losses = self.collect_until(self.steps + 1), []
            if self.replay_buffer.episode_count >= self._batch_episodes:
                losses = self.learner.train(self.replay_buffer.pop_episodes()).losses.tolist()
                self.updates += 1
            yield IterationResult(episodes, losses)

    def compute_metrics(self) -> dict[str, float | np.ndarray]:
        policy_state = self.learner.create_initial_state(len(self.held_out_observations))
        outputs = self.learner.compute_outputs(self.held_out_observations, policy_state)
        log_policy = scipy.special.log_softmax(outputs["logits"], axis=-1)
        entropy = float(-(np.exp(log_policy) * log_policy).sum(axis=-1).mean())
        return super().compute_metrics() | {"entropy": entropy, "baselines": outputs["baseline"]}
