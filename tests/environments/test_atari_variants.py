import gin
import gymnasium
import numpy as np
import pytest

from atari_dqn import api
from atari_dqn.environments.adapters import BatchedEnvironment
from atari_dqn.environments.atari import Atari


@gin.configurable
def crop_and_penalize(env, penalty=0.0):
    space = gymnasium.spaces.Box(0, 255, (30, 42), np.uint8)
    env = gymnasium.wrappers.TransformObservation(env, lambda frame: frame[12:], space)
    return gymnasium.wrappers.TransformReward(env, lambda reward: -penalty)


@pytest.mark.parametrize("variant", [{"mode": 1}, {"difficulty": 1}])
def test_variant_scores_match_gymnasium(variant):
    actions = np.random.default_rng(0).integers(6, size=300)
    scores = []
    for options in (variant, {}):
        atari = Atari("SpaceInvaders", max_noop_frames=0, clip_rewards=False, **options)
        with BatchedEnvironment(atari, seed=1) as env:
            env.reset()
            steps = [env.step(np.array([action])) for action in actions]
            scores.append((sum(step.reward[0] for step in steps), steps[-1].observation.sum()))
    with gymnasium.make("ALE/SpaceInvaders-v5", repeat_action_probability=0, **variant) as raw_env:
        raw_env.reset(seed=1)
        assert scores[0][0] == sum(raw_env.step(action)[1] for action in actions) > 0
    assert scores[0] != scores[1]


def test_wrappers_shape_the_rewards_and_frames_but_not_the_score(tmp_path):
    bindings = ["Atari.wrappers = [@crop_and_penalize]", "crop_and_penalize.penalty = 0.25"]
    bindings += ["Experiment.parallel_games = 2", "Atari.max_game_frames = 1000"]
    bindings += [
        "Evaluation.episodes = 1",
        "Evaluation.max_game_frames = 400",
        "Evaluation.mode = 1",
    ]
    path = api.train(
        "quick", game="SpaceInvaders", root_dir=tmp_path / "run", steps=520, gin_params=bindings
    )
    run = api.load_run(path)
    steps = run.load_replay().gather_all()
    assert steps.observation.shape[2:] == (30, 42, 4)
    assert set(steps.reward[steps.step_type != 2].tolist()) == {-0.25}
    assert run.metrics[-1]["replay_bytes"] < 520 * 30 * 42  # Under one frame a step.
    assert all(row["score"] >= 5 and row["truncated"] for row in run.episodes) and run.episodes

    result = api.evaluate(path)
    assert (result.mode, result.baseline, result.mean_score) == (1, None, run.eval_score)
    assert api.play(path, tmp_path / "game.mp4") == run.eval_score


def test_evaluation_protocol_overrides_change_the_episodes():
    policy = api.load_policy("pong")
    options = {"episodes": 1, "max_game_frames": 2400}
    plain = api.evaluate(policy, **options)
    assert (plain.lengths, plain.truncated) == ([plain.steps], [True]) and 590 < plain.steps <= 600
    for change in ({"epsilon": 1}, {"sticky_action_probability": 0.9}):
        result = api.evaluate(policy, **options, **change)
        assert result.mean_score < 0 < plain.mean_score
        assert {name: getattr(result, name) for name in change} == change


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": 99}, "Pong has no mode 99. Choose from 0, 1"),
        ({"epsilon": 2}, "epsilon is 2"),
        ({"epsilom": 0.1}, "Did you mean epsilon"),
    ],
)
def test_invalid_protocol_raises_user_error(options, message):
    with pytest.raises(api.UserError, match=message):
        api.evaluate("pong", episodes=1, **options)


def test_sticky_actions_need_atari(finished_catch_run):
    with pytest.raises(api.UserError, match="only for Atari"):
        api.evaluate(finished_catch_run, sticky_action_probability=0.25)
