"""Starts a learner from the weights of a saved policy."""

import numpy as np

from atari_dqn.agents.learner import Learner
from atari_dqn.agents.weights import copy_weights
from atari_dqn.environments.task import Task
from atari_dqn.networks.export import convert_to_builtin_layers
from atari_dqn.networks.transfer import transfer_weights
from atari_dqn.policies.policy import Policy, call_model, get_action_scores
from atari_dqn.runs.formats import WeightOrigin
from atari_dqn.runtime.errors import UserError


def load_policy_weights(
    learner: Learner, policy: Policy, task: Task, observations: np.ndarray
) -> WeightOrigin:
    """On the game of `policy`, takes all its weights. On another `task`, takes its encoder."""
    card = policy.card
    is_same_game = (card.game, card.actions) == (task.name, task.get_action_names())
    try:
        layers = transfer_weights(policy.keras_model, learner.export_model, keep_head=is_same_game)
        if is_same_game:
            _check_same_outputs(learner, policy, observations[:16])
    except UserError as error:
        raise UserError(
            f"--init_from={policy.directory} does not fit this config. {error} Use the network and "
            "screen settings of the config that trained it."
        ) from error
    copy_weights(learner.weights.average.weights, learner.weights.master.weights)
    return WeightOrigin(
        str(policy.directory.resolve()), card.game, card.steps, is_same_game, layers
    )


def _check_same_outputs(learner: Learner, policy: Policy, observations: np.ndarray) -> None:
    """Weights of equal shapes can still mean something else, under another crop or support."""
    state = {k: np.stack([v] * len(observations)) for k, v in policy.initial_state().items()}
    expected = get_action_scores(policy.run(observations, state))
    model = convert_to_builtin_layers(learner.export_model)
    actual = get_action_scores(call_model(model, observations.astype(np.float32), state))
    if not np.allclose(actual, expected, rtol=1e-2, atol=1e-3 * (1 + np.abs(expected).max())):
        raise UserError(
            "The weights have the same shapes, but the outputs differ. A setting without weights, "
            "such as a crop, an activation or a distribution's support, is not the same."
        )
