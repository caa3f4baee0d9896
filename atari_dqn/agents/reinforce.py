"""REINFORCE (Williams 1992) with a learned baseline: its agent, learner and collect policy."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tf_agents.agents.reinforce import reinforce_agent
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.policies import py_policy
from tf_agents.specs import BoundedArraySpec, tensor_spec
from tf_agents.trajectories import PolicyStep, StepType, TimeStep, Trajectory
from tf_agents.trajectories.time_step import time_step_spec as create_time_step_spec

from atari_dqn.agents.learner import Learner, TrainResult, get_seed_variables
from atari_dqn.agents.weights import WeightCopies
from atari_dqn.networks.policy_models import PolicyNetwork, add_probabilities
from atari_dqn.runtime import graphs

Arrays = dict[str, np.ndarray]


class PolicyGradientAgent(reinforce_agent.ReinforceAgent):
    """Learns from one episode per row, padded with LAST steps.

    The baseline is an output of the actor, and no second network. So the layers that they share
    run once and are updated once.
    """

    def __init__(self, network: PolicyNetwork, optimizer: Any, **kwargs: Any) -> None:
        super().__init__(
            create_time_step_spec(network.input_tensor_spec),
            network.create_variables(),
            network,
            optimizer,
            **kwargs,
        )

    def total_loss(
        self, experience: Trajectory, returns: tf.Tensor, weights: Any, training: bool = False
    ) -> LossInfo:
        """Each term is a sum over an episode's steps, and a mean over the episodes."""
        outputs = self._actor_network.unroll(experience.observation, training)
        distributions = self._actor_network.create_distributions(outputs)
        baseline = outputs["baseline"][..., 0]
        padding = experience.is_boundary()
        weights = tf.cast(~padding, tf.float32) * (1.0 if weights is None else weights)
        episode_count = tf.cast(tf.shape(returns)[0], tf.float32)

        # The base class lets the policy's loss train the baseline.
        advantages = tf.stop_gradient(returns - baseline)
        entropy = tf.reduce_sum(weights * distributions["action"].entropy()) / episode_count
        terms = reinforce_agent.ReinforceAgentLossInfo(
            self.policy_gradient_loss(
                distributions, experience.action, padding, advantages, episode_count, weights
            ),
            tf.reduce_sum(self._actor_network.losses),
            -(self._entropy_regularization or 0.0) * entropy,
            self.value_estimation_loss(baseline, returns, episode_count, weights),
            0.0,
        )
        return LossInfo(tf.add_n(list(terms)), terms)


class ReinforceLearner(Learner):
    """A `PolicyGradientAgent` with `agent_options`. It acts with the `weights` that it trains."""

    def __init__(
        self,
        weights: WeightCopies,
        time_step_spec: TimeStep,
        action_spec: BoundedArraySpec,
        **agent_options: Any,
    ) -> None:
        self.weights = weights
        self.export_model = add_probabilities(weights.average)
        observation, action = tensor_spec.from_spec((time_step_spec.observation, action_spec))
        network = PolicyNetwork(weights.working, observation, action)
        self.agent = PolicyGradientAgent(
            network, weights.optimizer, train_step_counter=weights.update_counter, **agent_options
        )
        self._input_specs = {**network.input_tensor_spec, **network.state_spec}
        self._actor_graph = graphs.trace_numpy_function(
            graphs.pad_single_example_batch(weights.actor),
            graphs.add_outer_dims(self._input_specs),
            single_threaded=True,
        )
        sampled = {name: self._input_specs[name] for name in network.sampled_state_names}
        step_spec = self.agent.collect_data_spec.replace(
            observation=observation,
            action=action,
            policy_info={"state": sampled, "next_state": sampled},
        )
        self._trace_train_graph(self._train, graphs.add_outer_dims(step_spec, 2))

    def create_initial_state(self, batch_size: int) -> Arrays:
        return {
            name: np.zeros((batch_size, *spec.shape), np.float32)
            for name, spec in self._input_specs.items()
            if name != "frames"
        }

    def compute_outputs(self, observations: np.ndarray, policy_state: Arrays) -> Arrays:
        return self._actor_graph({"frames": observations, **policy_state})

    def _get_variable_groups(self) -> dict[str, list[keras.Variable]]:
        return {"seeds": get_seed_variables(self.weights.working)}

    def _train(self, episodes: Trajectory) -> TrainResult:
        """Makes one update from `episodes`, shaped [episodes, steps]."""
        experience = episodes.replace(
            observation={"frames": episodes.observation, **episodes.policy_info["state"]},
            action={"action": episodes.action, **episodes.policy_info["next_state"]},
            policy_info=(),
        )
        loss = self.agent.train(experience).loss
        self.weights.update_average(1)
        return TrainResult(loss[None], tf.zeros(0))


class SamplingPyPolicy(py_policy.PyPolicy):
    """Samples the actions and Gaussian states of `learner`'s model, with NumPy's `rng`.

    Its info has each Gaussian state as the model read it, "state", and as sampled, "next_state".
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: BoundedArraySpec,
        learner: ReinforceLearner,
        seed: int | None = None,
    ) -> None:
        super().__init__(time_step_spec, action_spec)
        self.rng = np.random.default_rng(seed)
        self._learner = learner

    def _get_initial_state(self, batch_size: int) -> Arrays:
        return self._learner.create_initial_state(batch_size)

    def _action(self, time_step: TimeStep, policy_state: Arrays, seed: Any = None) -> PolicyStep:
        keep_mask = time_step.step_type != StepType.FIRST
        state = {name: (values.T * keep_mask).T for name, values in policy_state.items()}
        outputs = self._learner.compute_outputs(time_step.observation, state)
        logits = outputs["logits"]
        action = (logits + self.rng.gumbel(size=logits.shape)).argmax(axis=-1)
        sampled = {
            name: self.rng.normal(outputs[name], outputs[f"{name}_std"]).astype(np.float32)
            for name in state
            if f"{name}_std" in outputs
        }
        info = {"state": {name: state[name] for name in sampled}, "next_state": sampled}
        return PolicyStep(action, {name: outputs[name] for name in state} | sampled, info)
