import numpy as np
import pytest
import scipy.stats
import tensorflow as tf

from atari_dqn.agents.values import BellmanBackup, Categorical, HlGauss, Quantiles


def create_backup(reward, discount, next_predictions, next_policy=(1,)):
    parts = reward, discount, next_predictions, next_policy
    return BellmanBackup(*(tf.constant(np.array([part], np.float32)) for part in parts))


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [
        (0, 1, [0.2, 0.5, 0.3]),  # Returns that land on atoms stay whole.
        (0.25, 0.5, [0.2 * 0.25, 0.2 * 0.75 + 0.5 * 0.75 + 0.3 * 0.25, 0.5 * 0.25 + 0.3 * 0.75]),
        (-0.5, 0, [0.5, 0.5, 0]),  # The episode has terminated.
        (1, 1, [0, 0.2, 0.8]),  # Past the last atom.
    ],
)
def test_categorical_projection_and_loss_match_hand_computation(reward, discount, expected):
    values, backup = (
        Categorical(3, -1, 1),
        create_backup(reward, discount, np.log([[0.2, 0.5, 0.3]])),
    )
    np.testing.assert_allclose(values.project_target(backup), [expected], atol=1e-6)
    loss, _ = values.compute_loss(tf.math.log([[0.1, 0.6, 0.3]]), backup)
    np.testing.assert_allclose(loss, [-np.dot(expected, np.log([0.1, 0.6, 0.3]))], rtol=1e-5)


def test_soft_policy_averages_probabilities_and_not_logits():
    backup = create_backup(0, 1, np.log([[0.9, 0.1], [0.3, 0.7]]), next_policy=[0.5, 0.5])
    np.testing.assert_allclose(Categorical(2, 0, 1).project_target(backup), [[0.6, 0.4]], atol=1e-6)


def test_quantile_loss_matches_hand_computation():
    # The targets are 0.5 and 3. The quantile 1 is at level 1/4, and the quantile 2 at level 3/4.
    loss, _ = Quantiles(2).compute_loss(tf.constant([[1.0, 2.0]]), create_backup(1, 0.5, [[-1, 4]]))
    first = (0.75 * 0.125 + 0.25 * 1.5) / 2
    second = (0.25 * 1.0 + 0.75 * 0.5) / 2
    np.testing.assert_allclose(loss, [first + second])


def test_q_values_are_expected_values():
    probabilities = tf.math.log([[[0.2, 0.5, 0.3]]])
    np.testing.assert_allclose(
        Categorical(3, -1, 3).compute_q_values(probabilities), [[1.2]], rtol=1e-6
    )
    np.testing.assert_allclose(Quantiles(2).compute_q_values(tf.constant([[[1.0, 4.0]]])), [[2.5]])


@pytest.mark.parametrize("atoms", [21, 32, 101])
def test_hl_gauss_histogram_has_the_clipped_target_as_its_mean(atoms):
    values, targets = HlGauss(atoms, 50), np.array([-80, -3, -0.01, 0, 0.03, 1, 9, 50], np.float32)
    logits = np.log(values.compute_histograms(targets) + 1e-20)
    np.testing.assert_allclose(
        values.compute_q_values(logits), targets.clip(-50, 50), rtol=1e-3, atol=1e-4
    )


def test_hl_gauss_loss_matches_hand_computation():
    values = HlGauss(12, np.sinh(3))  # The bins are 1 wide, from -6 to 6.
    next_logits = np.log(values.compute_histograms(np.array([4, -2], np.float32)) + 1e-20)
    backup = create_backup(1, 0.5, next_logits, next_policy=[0.75, 0.25])
    probabilities = np.arange(1, 13, dtype=np.float32) / 78
    loss, error = values.compute_loss(tf.math.log(probabilities[None]), backup)
    target = 1 + 0.5 * (0.75 * 4 - 0.25 * 2)
    histogram = np.diff(scipy.stats.norm(np.arcsinh(target), 0.75).cdf(np.arange(-6, 7)))
    np.testing.assert_allclose(loss, [-histogram @ np.log(probabilities)], rtol=1e-3)
    np.testing.assert_allclose(error, [target - probabilities @ values.support], rtol=1e-3)
