import contextlib

import gymnasium
import numpy as np
import pytest
from tf_agents.environments.utils import validate_py_environment
from tf_agents.trajectories import StepType

from atari_dqn.environments.adapters import BatchedEnvironment, GymnasiumEnvironment
from atari_dqn.environments.atari import Atari
from atari_dqn.environments.wrappers import preprocess


def make_gymnasium(atari, **options):
    env = gymnasium.make(
        f"ALE/{atari.game}-v5", frameskip=1, repeat_action_probability=0, **options
    )
    return preprocess(env, atari)


def run_episode(env, select_action):
    steps = [env.reset()]
    while not steps[-1].is_last():
        steps.append(env.step(np.array([select_action()])))
    return steps


@pytest.mark.parametrize(("game", "skip"), [("ALE/Pong-v5", 4), ("PongDeterministic-v4", 3)])
def test_step_advances_exactly_the_frame_skip(game, skip):
    with BatchedEnvironment(Atari(game, frame_skip=skip), 2, seed=1) as env:
        env.reset()
        before = env.get_info()["episode_frame_number"]
        env.step(np.array([0, 1]))
        assert (env.get_info()["episode_frame_number"] - before).tolist() == [skip, skip]


def test_scores_are_raw_and_rewards_are_clipped():
    atari, rng = Atari("SpaceInvaders", max_noop_frames=0), np.random.default_rng(0)
    actions = []

    def select_action():
        actions.append(rng.integers(6))
        return actions[-1]

    with BatchedEnvironment(atari, seed=1) as env:
        rewards = [step.reward[0] for step in run_episode(env, select_action)]
        [(score, length, truncated)] = env.get_info()["episodes"]
    assert (length, truncated) == (len(actions), False)
    with gymnasium.make("ALE/SpaceInvaders-v5", repeat_action_probability=0) as raw_env:
        raw_env.reset(seed=1)
        assert score == sum(raw_env.step(action)[1] for action in actions) > sum(rewards)
    assert set(rewards) == {0, 1}


@pytest.mark.parametrize(("life_loss", "zero_discounts"), [(True, 5), (False, 1)])
def test_life_loss_zeroes_the_discount_and_continues_the_episode(life_loss, zero_discounts):
    lives = []
    with BatchedEnvironment(Atari("Breakout", life_loss_ends_return=life_loss), seed=1) as env:
        steps = run_episode(env, lambda: lives.append(env.get_info()["lives"][0]) or 1)
        assert env.get_info()["lives"] == 0
        restart = env.step(np.array([0]))
    assert list(dict.fromkeys(lives)) == [5, 4, 3, 2, 1]
    assert sum(step.discount[0] == 0 for step in steps) == zero_discounts
    assert (restart.step_type, restart.reward, restart.discount) == (StepType.FIRST, 0, 1)


def test_truncation_keeps_the_discount():
    with BatchedEnvironment(Atari(max_game_frames=40), seed=1) as env:
        steps = run_episode(env, lambda: 0)
    assert (len(steps), steps[-1].discount) == (11, 1)


@pytest.mark.parametrize(
    "options",
    [
        {"game": "Breakout"},
        {"game": "Backgammon", "max_game_frames": 200},  # It has no NOOP action.
        {"game": "SpaceInvaders", "max_pool": False, "screen_height": 110, "max_game_frames": 802},
        {"game": "Pong", "all_actions": True, "stacked_frames": 2, "max_game_frames": 400},
    ],
)
def test_vector_env_matches_the_wrappers(options):
    # The two draw their no-ops from different generators.
    atari, rng = Atari(max_noop_frames=0, **options), np.random.default_rng(0)
    with (
        BatchedEnvironment(atari, seed=1) as batched,
        GymnasiumEnvironment(make_gymnasium(atari, full_action_space=True), seed=1) as single,
    ):
        assert batched.time_step_spec() == single.time_step_spec()
        assert batched.action_spec().maximum == len(atari.get_action_names()) - 1
        ours, theirs = batched.reset(), single.reset()
        while not theirs.is_last():
            action = rng.integers(single.action_spec().maximum + 1)
            ours, theirs = batched.step(np.array([action])), single.step(action)
            assert [field[0] for field in ours[:3]] == list(theirs[:3])
            np.testing.assert_allclose(ours.observation[0], theirs.observation.astype(int), atol=1)
        assert batched.get_info()["episodes"]["score"].tolist() == [
            single.get_info()["episode"]["r"]
        ]


def test_preprocess_rejects_a_second_frame_skip():
    with gymnasium.make("ALE/Pong-v5") as env, pytest.raises(ValueError, match="frame-skip"):
        preprocess(env, Atari())


def test_noops_and_sticky_actions_make_episodes_differ():
    def count_distinct_episodes(**options):
        with BatchedEnvironment(Atari("Boxing", **options), 3, seed=1) as env:
            env.reset()
            for action in [2, 3, 4, 5] * 10:
                step = env.step(np.full(3, action))
            return len({stack.tobytes() for stack in step.observation})

    assert count_distinct_episodes(max_noop_frames=0) == 1
    assert count_distinct_episodes(max_noop_frames=30) > 1
    assert count_distinct_episodes(max_noop_frames=0, sticky_action_probability=0.25) > 1


def test_nearby_seeds_share_no_episodes():
    def list_start_frames(seed):
        with BatchedEnvironment(Atari(max_noop_frames=1000), 4, seed=seed) as env:
            env.reset()
            return env.get_info()["episode_frame_number"].tolist()

    assert set(list_start_frames(1)).isdisjoint(list_start_frames(2))


def test_preprocess_rejects_an_env_that_lacks_the_actions():
    with pytest.raises(ValueError, match="full_action_space=True"):
        make_gymnasium(Atari(all_actions=True))


@pytest.mark.parametrize("action", [-1, 6])
def test_out_of_range_action_raises(action):
    with contextlib.closing(Atari().make_env(1)) as env, pytest.raises(ValueError, match=r"0\.\.5"):
        env.step(np.array([action]))


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "Blackjack-v1"])
def test_gymnasium_adapter_passes_tf_agents_validation(name):
    with GymnasiumEnvironment(gymnasium.make(name), seed=1) as env:
        validate_py_environment(env, episodes=2)
        assert env.step(env.action_spec().minimum).is_first()
