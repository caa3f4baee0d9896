import json

import gymnasium
import numpy as np
import pytest

from atari_dqn import api, evaluate
from atari_dqn.environments.protocol import Evaluation
from atari_dqn.evaluation.episodes import derive_env_seed
from atari_dqn.evaluation.scoring import evaluate_policy
from atari_dqn.rendering.episode_frames import render_episode


def test_noop_policy_is_truncated_at_the_frame_limit(breakout_run):
    policy = api.load_policy(breakout_run)
    policy.run = lambda frames, state: {"action": np.zeros(len(frames), int)}
    result = evaluate_policy(policy, Evaluation(3, epsilon=0, max_game_frames=400), seed=1)
    assert (result.games_cut_short, result.steps, result.mean_score) == (3, 300, 0)
    assert result.human_normalized_score == pytest.approx(-1.7 / (31.8 - 1.7))


def test_episode_set_does_not_depend_on_episode_length(breakout_run):
    policy = api.load_policy(breakout_run)
    few, many = (evaluate_policy(policy, Evaluation(n, epsilon=1), seed=1) for n in (3, 12))
    assert many.scores[:3] == few.scores
    assert len(set(many.scores)) > 1
    assert many.games_cut_short == 0


def test_shipped_policy_wins_and_its_score_is_the_emulator_total():
    policy = api.load_policy("pong")
    episode = list(render_episode(policy, policy.card.protocol, seed=3))
    assert api.evaluate(policy, episodes=1, seed=3).scores == [episode[-1].score]
    assert episode[-1].score >= 18

    # Replays the actions on a raw emulator, after as many no-ops as the episode began with.
    start = policy.task.make_env(1)
    no_ops = start.reset(seed=derive_env_seed(3, 0))[1]["episode_frame_number"][0]
    start.close()
    with gymnasium.make("ALE/Pong-v5", frameskip=1, repeat_action_probability=0) as raw_env:
        raw_env.reset(seed=0)
        actions = [0] * no_ops + [rendered.step.action for rendered in episode for _ in range(4)]
        assert sum(raw_env.step(action)[1] for action in actions) == episode[-1].score


def test_shipped_breakout_policy_beats_the_human_score():
    result = api.evaluate("Breakout", episodes=1, epsilon=0.01, max_game_frames=5000)
    assert result.human_normalized_score > 1


def test_evaluate_json_prints_one_object(breakout_run, capsys):
    evaluate.main([str(breakout_run), "--episodes=3", "--seed=2", "--epsilon=0.5", "--json"])
    result = json.loads(capsys.readouterr().out)
    assert result["scores"] == api.evaluate(breakout_run, episodes=3, seed=2).scores
    assert result["mean_score"] == pytest.approx(np.mean(result["scores"]))


def test_zero_episodes_raises_user_error():
    with pytest.raises(api.UserError, match="episodes is 0"):
        api.evaluate("pong", episodes=0)
