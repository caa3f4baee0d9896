import keras
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.agents.dqn.dqn_agent import DdqnAgent, DqnAgent
from tf_agents.specs import BoundedArraySpec
from tf_agents.trajectories import PolicyStep, TimeStep, Transition, time_step

from atari_dqn.agents.dqn import Dqn, DqnLearner
from atari_dqn.agents.losses import half_squared_loss, huber_loss, squared_loss
from atari_dqn.agents.optimizers import create_adam, create_rmsprop
from atari_dqn.agents.targets import DoubleQ, Munchausen
from atari_dqn.agents.weights import MixedPrecisionOptimizer
from atari_dqn.networks.models import QModel
from atari_dqn.runtime.errors import DivergedError
from atari_dqn.runtime.hardware import supports_bfloat16
from tests.helpers import create_random_frames

SHAPE = (8, 8, 2)
SPECS = (
    time_step.time_step_spec(BoundedArraySpec(SHAPE, np.uint8, 0, 255)),
    BoundedArraySpec((), np.int64, 0, 2),
)


def make_learner(dtype="float32", noise=0, **settings):
    keras.utils.set_random_seed(0)
    model = QModel(convolutions=((4, 4, 2),), dense_units=(8,), noise=noise)
    dqn = Dqn(model, create_adam(1e-2), batch_size=4, gamma=0.9, **settings)
    learner = DqnLearner(dqn, *SPECS, lambda update: update % 3 == 0, dtype)
    learner.initialize(create_random_frames(4, SHAPE))
    return learner


def create_transitions(count, seed=0):
    rng = np.random.default_rng(seed)
    reward = rng.normal(0, 2, count).astype(np.float32)
    discount = rng.integers(2, size=count).astype(np.float32)
    current, following = (
        TimeStep(
            np.ones(count, np.int32), reward, discount, create_random_frames(count, SHAPE, seed + i)
        )
        for i in range(2)
    )
    return Transition(current, PolicyStep(rng.integers(3, size=count), (), ()), following)


def run_updates(learner, batches):
    return learner.train(
        batches, np.ones(len(batches.action_step.action), np.float32)
    ).losses.tolist()


def have_equal_weights(one, other):
    return all(map(np.array_equal, one.get_weights(), other.get_weights(), strict=True))


def test_losses_match_hand_computation():
    targets, q_values = tf.constant([0.5, 3.0, -2.0]), tf.zeros(3)
    np.testing.assert_allclose(huber_loss(targets, q_values), [0.125, 2.5, 1.5])
    np.testing.assert_allclose(squared_loss(targets, q_values), [0.25, 9, 4])
    np.testing.assert_allclose(half_squared_loss(targets, q_values), [0.125, 4.5, 2])


def test_loss_matches_dqn_agent_and_bellman_error():
    learner, batch = make_learner(), create_transitions(4, seed=5)
    run_updates(learner, create_transitions(4))  # Now the target differs from the online network.
    online = learner.weights.master(batch.time_step.observation).numpy()[
        range(4), batch.action_step.action
    ]
    following = batch.next_time_step
    best = learner.target.model(following.observation).numpy().max(axis=1)
    expected = np.mean(huber_loss(following.reward + 0.9 * following.discount * best, online))
    builtin = DqnAgent(*SPECS, learner.online, None, target_q_network=learner.target)
    builtin_loss = builtin.loss(tf.nest.map_structure(tf.constant, batch), gamma=0.9).loss.numpy()
    assert run_updates(learner, batch) == [pytest.approx(expected)] == [pytest.approx(builtin_loss)]


def test_target_and_actor_change_only_when_synced():
    learner, frames = make_learner(), create_random_frames(2, SHAPE)
    first_target, first_q = learner.target.model.get_weights(), learner.compute_q_values(frames)
    run_updates(learner, create_transitions(8))
    assert not have_equal_weights(learner.weights.master, learner.target.model)
    assert all(map(np.array_equal, first_target, learner.target.model.get_weights(), strict=True))
    run_updates(learner, create_transitions(4))
    assert have_equal_weights(learner.weights.master, learner.target.model)
    np.testing.assert_array_equal(learner.compute_q_values(frames), first_q)
    learner.weights.sync_actor()
    np.testing.assert_allclose(
        learner.compute_q_values(frames), learner.weights.master(frames), atol=1e-6
    )


def test_batched_updates_equal_sequential_updates():
    together, apart, batches = make_learner(), make_learner(), create_transitions(20)
    losses = run_updates(together, batches)
    for first, loss in zip(range(0, 20, 4), losses, strict=True):
        batch = tf.nest.map_structure(lambda x, first=first: x[first : first + 4], batches)
        assert run_updates(apart, batch) == [loss]
    assert have_equal_weights(together.weights.master, apart.weights.master)


def test_weight_average_is_a_mean_and_then_exponential():
    learner, history = make_learner(average_updates=2), []
    for seed in range(3):
        run_updates(learner, create_transitions(4, seed))
        history.append(learner.weights.master.get_weights()[0])
    expected = history[0] / 4 + history[1] / 4 + history[2] / 2
    np.testing.assert_allclose(learner.export_model.get_weights()[0], expected, atol=1e-6)


@pytest.mark.skipif(not supports_bfloat16(), reason="needs bfloat16 instructions")
def test_bfloat16_differs_from_float32_by_rounding_only():
    half, full = make_learner("bfloat16"), make_learner()
    np.testing.assert_allclose(
        run_updates(half, create_transitions(16)),
        run_updates(full, create_transitions(16)),
        rtol=0.02,
    )
    for master, working in zip(half.weights.master.weights, half.online.model.weights, strict=True):
        assert master.dtype == "float32"
        np.testing.assert_array_equal(tf.cast(master.value, working.dtype), working.value)


@pytest.mark.skipif(not supports_bfloat16(), reason="needs bfloat16 instructions")
@pytest.mark.parametrize("padding", ["valid", "same"])
def test_bfloat16_gradients_accumulate_over_a_large_batch(padding):
    model = QModel(convolutions=((8, 4, 2), (8, 2, 1)), dense_units=(16,), padding=padding)
    copies = tf.nest.map_structure(lambda x: np.repeat(x, 2048, axis=0), create_transitions(1))
    changes = []
    for dtype in ("bfloat16", "float32"):
        keras.utils.set_random_seed(0)
        dqn = Dqn(model, keras.optimizers.SGD(1.0), batch_size=2048)
        learner = DqnLearner(dqn, *SPECS, lambda update: update < 0, dtype)
        learner.initialize(create_random_frames(4, SHAPE))
        initial = learner.weights.master.get_weights()
        run_updates(learner, copies)
        changes.append(
            tf.nest.map_structure(np.subtract, learner.weights.master.get_weights(), initial)
        )
    for half, full in zip(*changes, strict=True):
        assert np.linalg.norm(half - full) < 0.1 * np.linalg.norm(full)


def test_update_under_xla_matches_dqn_agent_and_detects_divergence():
    keras.utils.set_random_seed(0)
    dqn = Dqn(QModel(convolutions=(), dense_units=(8,)), keras.optimizers.SGD(0.1), batch_size=4)
    learner, batch = DqnLearner(dqn, *SPECS, lambda update: update < 0), create_transitions(4)
    learner.initialize(create_random_frames(4, SHAPE))
    builtin = DqnAgent(*SPECS, learner.online, None, target_q_network=learner.target)
    weights = learner.online.trainable_weights
    with tf.GradientTape() as tape:
        loss = builtin.loss(tf.nest.map_structure(tf.constant, batch), gamma=0.99).loss
    expected = [x - 0.1 * g for x, g in zip(weights, tape.gradient(loss, weights), strict=True)]
    assert run_updates(learner, batch) == [pytest.approx(loss.numpy())]
    for actual, reference in zip(weights, expected, strict=True):
        np.testing.assert_allclose(actual, reference, atol=1e-6)
    batch.next_time_step.reward[0] = np.inf
    with pytest.raises(DivergedError):
        run_updates(learner, batch)


def test_rmsprop_matches_the_nature_update_rule():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3), keras.layers.Dense(5)])
    optimizer, rng = (
        MixedPrecisionOptimizer(create_rmsprop(), model, model),
        np.random.default_rng(0),
    )
    expected = [weight.astype(float) for weight in model.get_weights()]
    mean, square = ([np.zeros_like(weight) for weight in expected] for _ in range(2))
    for _ in range(6):
        sums = [rng.normal(0, 0.3, weight.shape) for weight in expected]
        optimizer.apply_gradients((tf.constant(g / 32, tf.float32), None) for g in sums)
        for i, g in enumerate(sums):
            mean[i] = 0.95 * mean[i] + 0.05 * g
            square[i] = 0.95 * square[i] + 0.05 * g**2
            expected[i] -= 2.5e-4 * g / np.sqrt(square[i] - mean[i] ** 2 + 0.01)
    for actual, reference in zip(model.get_weights(), expected, strict=True):
        np.testing.assert_allclose(actual, reference, atol=5e-7)


def test_adam_changes_its_rate_after_the_given_updates():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
    stages = ((3, 0.01), (2, 0.5), (10**12, 7.0))
    optimizer = MixedPrecisionOptimizer(
        create_adam(0.1, epsilon=1e-12, later_learning_rates=stages), model, model
    )
    weights = [model.get_weights()[0].item()]
    for _ in range(5):
        # With a constant gradient, Adam moves by its rate.
        optimizer.apply_gradients([(tf.ones((1, 1)), None)])
        weights.append(model.get_weights()[0].item())
    np.testing.assert_allclose(-np.diff(weights), [0.1, 0.1, 0.5, 0.01, 0.01], rtol=1e-3)


def test_double_q_matches_ddqn_agent():
    learner, batch = make_learner(target=DoubleQ()), create_transitions(64, seed=5)
    learner.target.model.set_weights([-weight for weight in learner.weights.master.get_weights()])
    batch = tf.nest.map_structure(tf.constant, batch)
    double, plain = (
        kind(*SPECS, learner.online, None, target_q_network=learner.target).loss(batch, gamma=0.9)
        for kind in (DdqnAgent, DqnAgent)
    )
    ours = learner.agent.loss(batch).extra.td_error
    np.testing.assert_allclose(ours, double.extra.td_error, atol=1e-6)
    assert np.abs(ours - plain.extra.td_error).max() > 1e-3


@pytest.mark.parametrize("network", ["target", "online"])
def test_munchausen_matches_equation_2(network):
    tau, alpha, floor = 0.5, 0.9, -0.55
    learner, batch = (
        make_learner(target=Munchausen(tau, alpha, floor, network)),
        create_transitions(32, seed=5),
    )
    run_updates(learner, create_transitions(8))
    current, (action, *_), following = batch
    q = getattr(learner, network).model(current.observation).numpy()
    next_q = learner.target.model(following.observation).numpy()
    pi, next_pi = (np.exp(x / tau) / np.exp(x / tau).sum(1, keepdims=True) for x in (q, next_q))
    bonus = tau * np.log(pi[range(32), action])
    assert bonus.min() < floor < bonus.max()
    soft_value = (next_pi * (next_q - tau * np.log(next_pi))).sum(1)
    targets = (
        following.reward + alpha * bonus.clip(floor, 0) + 0.9 * following.discount * soft_value
    )
    errors = targets - learner.weights.master(current.observation).numpy()[range(32), action]
    ours = learner.agent.loss(tf.nest.map_structure(tf.constant, batch)).extra.td_error
    np.testing.assert_allclose(ours, errors, atol=1e-5)


def test_sample_weights_scale_the_loss_and_not_the_td_error():
    weights = np.array([1, 0.5, 0, 0.25], np.float32)
    result = make_learner().train(create_transitions(4), weights)
    assert result.td_errors.all()
    assert result.losses.tolist() == [
        pytest.approx(np.mean(weights * huber_loss(result.td_errors, 0.0)))
    ]


@pytest.mark.parametrize("dtype", ["float32", *["bfloat16"] * supports_bfloat16()])
def test_soft_update_below_bfloat16_resolution_is_kept(dtype):
    learner = make_learner(dtype, target_tau=1e-3)
    initial = learner.get_state()["target/0"]
    run_updates(learner, create_transitions(12))
    state = learner.get_state()
    step = 1e-3 * (state["online/0"] - initial)
    np.testing.assert_allclose(state["target/0"] - initial, step, atol=3e-8)
    assert np.abs(step).max() > 1e-5


def test_noise_continues_from_a_checkpoint():
    one, other, frames = (
        make_learner(noise=0.5),
        make_learner(noise=0.5),
        create_random_frames(2, SHAPE),
    )
    run_updates(one, create_transitions(8))
    assert not np.array_equal(one.compute_q_values(frames), one.compute_q_values(frames))
    other.set_state(one.get_state())
    one.weights.sync_actor()
    assert run_updates(one, create_transitions(8)) == run_updates(other, create_transitions(8))
    np.testing.assert_array_equal(one.compute_q_values(frames), other.compute_q_values(frames))
