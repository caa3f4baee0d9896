import numpy as np
import pytest

from atari_dqn.replay.sampling import Prioritized, SampleInfo
from atari_dqn.replay.sum_tree import SumTree
from tests.replay.trajectories import LENGTH, NUM_ENVS, create_buffer, create_numbered_steps
from tools.full_replay import fill_store


@pytest.mark.parametrize("size", [1, 32, 33, 5000])
def test_sum_tree_matches_a_cumulative_sum(size):
    rng, tree, weights = np.random.default_rng(0), SumTree(size), np.zeros(size)
    for _ in range(20):
        changed = rng.permutation(size)[:50]
        weights[changed] = rng.random(len(changed)) * (changed % 3 == 0)
        tree.update(changed, weights[changed])
        quantiles = rng.random(100)
        expected = weights.cumsum().searchsorted(quantiles * weights.sum(), "right")
        np.testing.assert_array_equal(tree.find_leaves(quantiles), expected)
        assert weights[tree.find_leaves(np.array([0, 1 - 1e-16]))].all()


def test_frequencies_and_weights_match_the_paper_on_a_million_steps():
    buffer = create_buffer(create_numbered_steps(200), length=1_000_000 // NUM_ENVS)
    fill_store(buffer.store, 1_100_000)
    store = buffer.store
    sampler = Prioritized(0.6, 0.4, anneal_steps=2000).create_sampler(store, 1, buffer.rng)
    sampler.sample_indices(1, 1, 0)
    rows, envs = np.divmod(np.arange(store.start * NUM_ENVS, (store.end - 1) * NUM_ENVS), NUM_ENVS)
    valid = ~store.is_episode_start(rows + 1, envs)
    rows, envs, errors = rows[valid], envs[valid], np.array([0.1, -1, 3, 10])
    sampler.update_priorities(SampleInfo(rows, envs, None), errors[rows % 4])

    info = sampler.sample_indices(5000, 32, step=1000)
    probabilities = np.abs(errors) ** 0.6 / np.sum(np.abs(errors[rows % 4]) ** 0.6)
    expected = probabilities * np.bincount(rows % 4)
    np.testing.assert_allclose(np.bincount(info.rows % 4) / len(info.rows), expected, atol=0.005)
    weights = (len(rows) * probabilities[info.rows % 4].reshape(-1, 32)) ** -0.7
    np.testing.assert_allclose(info.weights, (weights.T / weights.max(axis=1)).T.ravel(), rtol=1e-4)


def test_only_valid_transitions_are_sampled_and_new_ones_have_priority():
    steps = create_numbered_steps(5 * LENGTH)
    buffer = create_buffer(steps[:10])
    store, sampler = buffer.store, Prioritized(alpha=1).create_sampler(buffer.store, 3, buffer.rng)
    earlier = sampler.sample_indices(1, 50, 0)
    for step in steps[10:]:
        buffer.add_batch(step)
        info = sampler.sample_indices(1, 1000, 0)
        assert store.start <= info.rows.min() and info.rows.max() + 3 < store.end
        assert not store.is_episode_start(info.rows + 1, info.env_indices).any()
        # An iteration late, as in training.
        sampler.update_priorities(earlier, np.full(len(earlier.rows), 1e-3))
        earlier = info
    assert np.mean(info.rows >= store.end - 5) > 0.9


def test_priorities_continue_from_a_checkpoint():
    one, other = (
        create_buffer(create_numbered_steps(50), sampling=Prioritized()).sampler for _ in range(2)
    )
    for sampler in (one, other):
        info = sampler.sample_indices(1, 32, 0)
    one.update_priorities(info, np.arange(32.0))
    other.set_state(one.get_state())
    np.testing.assert_array_equal(one.sample_indices(4, 32, 0), other.sample_indices(4, 32, 0))
