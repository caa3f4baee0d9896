import itertools

import keras
import numpy as np
import tensorflow as tf
from tf_agents.specs import BoundedArraySpec
from tf_agents.trajectories import StepType, TimeStep, Trajectory, time_step

from atari_dqn.agents.reinforce import ReinforceLearner, SamplingPyPolicy
from atari_dqn.agents.weights import WeightCopies
from atari_dqn.replay.episodes import EpisodeBuffer

# An episode of two steps. Action 0 in the first ends it, with reward 0.3. Otherwise the second
# has reward 1 if its action is 1, and that reward grows with the location chosen in the first.
STD, EPISODE_COUNT = 0.5, 200_000
SPECS = (
    time_step.time_step_spec(BoundedArraySpec((1,), np.float32, 0, 1)),
    BoundedArraySpec((), np.int64, 0, 1),
)


def compute_last_reward(action, location):
    return action + np.sin(location)


def make_learner(**options):
    keras.utils.set_random_seed(1)
    inputs = {name: keras.Input((1,), name=name) for name in ("frames", "core", "location")}
    joined = keras.ops.concatenate(list(inputs.values()), axis=-1)
    core = keras.layers.Dense(1, "tanh", bias_initializer="ones")(joined)
    outputs = {
        "core": core,
        "logits": keras.layers.Dense(2)(core),
        "baseline": keras.layers.Dense(1, name="critic")(core),
        "location": keras.layers.Dense(1)(core),
        "location_std": core * 0 + STD,
    }
    weights = WeightCopies(lambda dtype: keras.Model(inputs, outputs), keras.optimizers.SGD(1.0))
    return ReinforceLearner(weights, *SPECS, **options)


def compute_exact_gradient(model):
    """Enumerates the actions, and integrates over the location by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    zero, one = tf.zeros((1, 1)), tf.ones((1, 1))
    with tf.GradientTape() as tape:
        first = model({"frames": zero, "core": zero, "location": zero})
        stop, go_on = tf.nn.softmax(first["logits"])[0]
        expected = 0.3 * stop
        for (node, weight), action in itertools.product(zip(nodes, weights, strict=True), (0, 1)):
            location = first["location"] + STD * node
            second = model({"frames": one, "core": first["core"], "location": location})
            probability = (
                go_on * weight / weights.sum() * tf.nn.softmax(second["logits"])[0, action]
            )
            expected += probability * (action + tf.sin(location[0, 0]))
    return tape.gradient(expected, [x.value for x in model.weights], unconnected_gradients="zero")


def collect_episodes(learner):
    policy = SamplingPyPolicy(*SPECS, learner, seed=0)
    ones, state, steps = (
        np.ones(EPISODE_COUNT, np.float32),
        policy.get_initial_state(EPISODE_COUNT),
        [],
    )
    for step_index in (0, 1):
        frames, step_types = (
            step_index * ones[:, None],
            np.full(EPISODE_COUNT, step_index, np.int32),
        )
        action, state, info = policy.action(TimeStep(step_types, ones, ones, frames), state)
        if step_index == 0:
            reward, following = 0.3 * (action == 0), np.where(action, StepType.MID, StepType.LAST)
        else:
            step_types = steps[0].next_step_type
            following = np.where(step_types == StepType.LAST, StepType.FIRST, StepType.LAST)
            reward = compute_last_reward(action, info["state"]["location"][:, 0])
        steps.append(
            Trajectory(step_types, frames, action, info, following, np.float32(reward), ones)
        )
    episodes = EpisodeBuffer(EPISODE_COUNT)
    for step in steps:
        assert episodes.episode_count < EPISODE_COUNT
        episodes.add_batch(step)
    return episodes.pop_episodes()


def test_policy_gradient_matches_exact_gradient_and_skips_the_baseline():
    learner = make_learner(value_estimation_loss_coef=0.0)
    exact, before = (
        compute_exact_gradient(learner.weights.master),
        learner.weights.master.get_weights(),
    )
    learner.train(collect_episodes(learner))
    assert max(np.abs(gradient).max() for gradient in exact) > 0.2
    for gradient, old, new in zip(exact, before, learner.weights.master.weights, strict=True):
        np.testing.assert_allclose(new - old, gradient, atol=0 if "critic" in new.path else 0.01)


def test_baseline_loss_and_entropy_match_hand_computation():
    learner = make_learner(value_estimation_loss_coef=0.5, entropy_regularization=0.1, gamma=0.9)
    episodes = tf.nest.map_structure(lambda field: field[:50], collect_episodes(learner))
    first = learner.compute_outputs(episodes.observation[:, 0], learner.create_initial_state(50))
    state = {
        "core": first["core"],
        "location": episodes.policy_info["next_state"]["location"][:, 0],
    }
    second = learner.compute_outputs(episodes.observation[:, 1], state)
    returns = episodes.reward @ [1, 0.9], episodes.reward[:, 1]
    expected = 0
    for step, outputs in enumerate((first, second)):
        log_policy = tf.nn.log_softmax(outputs["logits"]).numpy()
        advantage = returns[step] - outputs["baseline"][:, 0]
        noise = (episodes.policy_info["next_state"]["location"][:, step] - outputs["location"])[
            :, 0
        ] / STD
        log_density = -0.5 * noise**2 - np.log(STD * np.sqrt(2 * np.pi))
        terms = -advantage * (log_policy[range(50), episodes.action[:, step]] + log_density)
        terms += 0.5 * advantage**2 + 0.1 * (np.exp(log_policy) * log_policy).sum(axis=1)
        expected += np.mean(terms * (episodes.step_type[:, step] != StepType.LAST))
    np.testing.assert_allclose(learner.train(episodes).losses, [expected], rtol=1e-4)
