import json

import av
import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from atari_dqn import api
from atari_dqn.algorithms import environment_algorithm
from atari_dqn.policies.policy import call_model, get_action_scores
from tools.commands import list_shipped_configs, read_metrics

# Each of the rest varies one of these, and runs with -m slow.
BASE_CONFIGS = {"attention_catch", "cartpole", "efficient", "nature", "quick", "rainbow"}


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=[pytest.mark.slow] * (path.stem not in BASE_CONFIGS))
        for path in list_shipped_configs(is_digit_run=False)
    ],
)
def test_config_trains_resumes_evaluates_plays_and_exports(tmp_path, monkeypatch, path):
    monkeypatch.setattr(environment_algorithm, "_HELD_OUT_COUNT", 2)  # Saves 2,000 steps a start.
    is_reinforce, is_cartpole = "@Reinforce()" in path.read_text(), "cartpole" in path.stem
    bindings = ["Experiment.parallel_games = 1", "Evaluation.episodes = 1"]
    bindings += ["Evaluation.max_game_frames = 40", "Schedule.eval_every_steps = 0"]
    if "attention" not in path.stem:
        bindings += ["QModel.dense_units = [8]"]
    if is_reinforce:
        bindings += ["Reinforce.batch_games = 1"]
    else:
        bindings += [
            "Schedule.warmup_steps = 24",
            "Dqn.batch_size = 2",
            "Replay.capacity_steps = 100",
        ]
    for steps in (80, 160) if is_reinforce else (24, 56):
        run = api.train(path, root_dir=tmp_path / "run", steps=steps, gin_params=bindings)
    first, second = read_metrics(run)
    assert first["updates"] < second["updates"] and np.isfinite(second["loss"])

    policy = api.load_policy(run)
    result = api.evaluate(policy)
    if is_cartpole:
        with pytest.raises(api.UserError, match="observations are vectors"):
            api.play(policy, tmp_path / "game.mp4", saliency=True)
    else:
        api.play(policy, tmp_path / "game.mp4", saliency=True)
        with av.open(tmp_path / "game.mp4") as video:
            assert len(list(video.decode(video=0))) == result.steps

    frames = policy.task.observation_space.sample()[None].repeat(2, axis=0)
    state = {name: np.stack([zeros] * 2) for name, zeros in policy.initial_state().items()}
    paths = {"saved_model": "saved", "keras": "model.keras", "litert": "model.tflite"}
    for format, name in paths.items():
        api.export(run, format, tmp_path / name)
    saved_model = tf.saved_model.load(tmp_path / "saved")
    keras_model = keras.saving.load_model(tmp_path / "model.keras")
    assert "atari_dqn" not in json.dumps(keras.saving.serialize_keras_object(keras_model))
    for outputs in (
        saved_model.signatures["serving_default"](frames=frames, **state),
        call_model(keras_model, frames, state),
        Interpreter(str(tmp_path / "model.tflite")).get_signature_runner()(frames=frames, **state),
    ):
        expected = get_action_scores(policy.run(frames, state))
        np.testing.assert_allclose(get_action_scores(outputs), expected, atol=1e-4)
