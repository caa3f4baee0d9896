import numpy as np
import pytest
from tf_agents.specs import ArraySpec, BoundedArraySpec
from tf_agents.trajectories import TimeStep, time_step

from atari_dqn.agents.exploration import EpsilonGreedyPyPolicy, Exploration

NUM_ENVS, ACTIONS = 400, 100


def sample_actions(epsilon, max_repeat_steps, steps, step_type=1):
    """Returns [steps, envs]. The greedy action is 0."""
    specs = time_step.time_step_spec(ArraySpec((), np.uint8)), BoundedArraySpec((), np.int64, 0, 99)
    q_values = np.tile(-np.arange(ACTIONS), (NUM_ENVS, 1))
    policy = EpsilonGreedyPyPolicy(
        *specs, lambda _: q_values.argmax(axis=-1), epsilon, max_repeat_steps, seed=0
    )
    step, state, actions = TimeStep(np.full(NUM_ENVS, step_type), None, None, None), (), []
    for _ in range(steps):
        action, state, _ = policy.action(step, state)
        actions.append(action)
    return np.array(actions)


def test_epsilon_schedule():
    exploration = Exploration(initial_epsilon=0.9, final_epsilon=0.1, decay_steps=100)
    epsilons = list(map(exploration.create_epsilon_schedule(10), (9, 10, 60, 110, 10**9)))
    assert epsilons == pytest.approx([1, 0.9, 0.5, 0.1, 0.1])


@pytest.mark.parametrize("max_repeat_steps", [1, 20])
def test_random_action_fraction_follows_epsilon(max_repeat_steps):
    schedule = iter(np.repeat([1.0, 0.5, 0.1, 0.0], 300))
    actions = sample_actions(lambda: next(schedule), max_repeat_steps, 1200).reshape(
        4, 300, NUM_ENVS
    )
    fractions = (actions[:, 50:] != 0).mean(axis=(1, 2)) * ACTIONS / (ACTIONS - 1)
    np.testing.assert_allclose(fractions, [1, 0.5, 0.1, 0], atol=0.01)


def test_random_actions_repeat_within_an_episode_only():
    def measure_repeat_rate(actions):
        return (actions[1:] == actions[:-1]).mean()

    # A repeat of at most 2 steps lasts 2 - 6/pi^2 on average.
    repeat_rate = 1 - 1 / (2 - 6 / np.pi**2)
    assert measure_repeat_rate(sample_actions(lambda: 1, 2, 200)) == pytest.approx(
        repeat_rate, abs=0.02
    )
    assert measure_repeat_rate(sample_actions(lambda: 1, 1, 200)) < 0.02
    assert measure_repeat_rate(sample_actions(lambda: 1, 100, 200, step_type=0)) < 0.02
