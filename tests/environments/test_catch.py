import numpy as np

from atari_dqn.environments.catch import Catch


def test_ball_drifts_and_bounces_and_a_catch_has_reward_one():
    env, rng = Catch(24, 24, paddle_width=2, max_drift=1).make_env(500), np.random.default_rng(0)
    screens, _ = env.reset(seed=0)
    columns = []
    for row in range(23):
        assert (np.count_nonzero(screens, axis=(1, 2, 3)) == 3).all()
        assert screens[:, row].any(axis=(1, 2)).all()
        columns.append(screens[:, row, :, 0].argmax(axis=1))
        screens, rewards, terminated, truncated, _ = env.step(rng.integers(3, size=500))
        assert (terminated == (row == 22)).all() and not truncated.any()
        assert row == 22 or not rewards.any()
    # A caught ball is hidden in the paddle.
    np.testing.assert_array_equal(rewards, np.count_nonzero(screens, axis=(1, 2, 3)) == 2)
    assert 0.04 < rewards.mean() < 0.13
    moves, columns = np.diff(columns, axis=0), np.array(columns)
    turned = (moves > 0).any(axis=0) & (moves < 0).any(axis=0)
    assert np.abs(moves).max() == 1 and turned.sum() > 100
    assert np.isin(columns[:, turned], (0, 23)).any(axis=0).all()
