"""TF-Agents' DqnAgent, with a replaceable value head, target rule and target update."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.agents.dqn import dqn_agent
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.utils import common

from atari_dqn.agents.targets import MaxQ, QEstimates, Target
from atari_dqn.agents.values import BellmanBackup, Mean, Values
from atari_dqn.runtime.errors import SettingError


class DeepQAgent(dqn_agent.DqnAgent):
    """Takes DqnAgent's arguments, except action masks and recurrent networks, and four more.

    Any `values` combine with any `target`. `update_target(update)`, if given, is called after each
    update, counted from 1, in place of DqnAgent's periodic copy. Each of
    `auxiliary_losses` maps a `Transition` and the Q-network's model to [batch] extra losses.
    """

    def __init__(
        self,
        *args: Any,
        values: Values | None = None,
        target: Target | None = None,
        update_target: Callable[[tf.Tensor], Any] | None = None,
        auxiliary_losses: Sequence[Callable[..., tf.Tensor]] = (),
        **kwargs: Any,
    ) -> None:
        self._auxiliary_losses = tuple(auxiliary_losses)
        self._custom_target_update = update_target
        # The default counter is global, and so shared by all agents in a process.
        kwargs.setdefault("train_step_counter", tf.Variable(0, dtype=tf.int64, trainable=False))
        super().__init__(*args, **kwargs)
        if self._observation_and_action_constraint_splitter or self._q_network.state_spec:
            raise ValueError("DeepQAgent takes no action masks and no recurrent networks.")
        self._values = values or Mean().with_loss(self._td_errors_loss_fn)
        self._target = target or MaxQ()
        self._predict_online = self._values.create_predictor(self._q_network)
        self._predict_target = self._values.create_predictor(self._target_q_network)

    def _get_target_updater(self, tau: float = 1.0, period: int = 1) -> Callable[[], Any]:
        if (update_target := self._custom_target_update) is None:
            return super()._get_target_updater(tau, period)
        return lambda: update_target(self.train_step_counter)

    def _loss(
        self,
        experience: Any,
        weights: tf.Tensor | None = None,
        training: bool = False,
        **_: Any,  # The constructor's gamma, reward scale and loss hold in every call.
    ) -> LossInfo:
        time_step, (action, _, _), next_time_step = transition = self._as_transition(experience)
        observation, next_observation = time_step.observation, next_time_step.observation
        to_q_values = self._values.compute_q_values
        discount = self._gamma * next_time_step.discount
        next_predictions = self._predict_target(next_observation, False)
        predict_online = functools.cache(lambda: self._predict_online(observation, training))
        estimates = QEstimates(
            action,
            discount,
            next_target_q=to_q_values(next_predictions),
            compute_next_online_q=lambda: to_q_values(
                self._predict_online(next_observation, False)
            ),
            compute_target_q=lambda: to_q_values(self._predict_target(observation, False)),
            compute_online_q=lambda: to_q_values(tf.stop_gradient(predict_online())),
        )
        next_policy, reward_bonus = self._target.compute_next_policy(estimates)
        reward = self._reward_scale_factor * next_time_step.reward + reward_bonus
        backup = map(tf.stop_gradient, (reward, discount, next_predictions, next_policy))

        predictions = predict_online()
        action_mask = tf.one_hot(action, predictions.shape[1])[..., None]
        losses, td_errors = self._values.compute_loss(
            tf.reduce_sum(action_mask * predictions, axis=1), BellmanBackup(*backup)
        )
        for compute_auxiliary_loss in self._auxiliary_losses:
            auxiliary_loss = tf.cast(
                compute_auxiliary_loss(transition, self._q_network.model), tf.float32
            )
            if auxiliary_loss.shape.rank != 1:
                message = (
                    f"An auxiliary loss must have shape [batch], but has {auxiliary_loss.shape}."
                )
                raise SettingError(message, "Dqn.auxiliary_losses")
            losses += auxiliary_loss
        valid_mask = tf.cast(~time_step.is_last(), tf.float32)
        losses, td_errors = valid_mask * losses, valid_mask * td_errors
        total = common.aggregate_losses(losses, weights, regularization_loss=self._q_network.losses)
        return LossInfo(total.total_loss, dqn_agent.DqnLossInfo(losses, td_errors))
