import av
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tf_agents.drivers.py_driver import PyDriver

from atari_dqn import api
from atari_dqn.environments.adapters import BatchedEnvironment
from atari_dqn.rendering.episode_frames import render_episode
from atari_dqn.rendering.screen import draw_screen
from tests.helpers import create_random_frames, read_latest_checkpoint
from tools.commands import read_metrics

SMALL = [
    "Catch.rows = 6",
    "Catch.columns = 6",
    "AttentionModel.patch_size = 3",
    "AttentionModel.glimpse_units = 64",
    "AttentionModel.core_units = 64",
    "Evaluation.episodes = 100",
]


@pytest.fixture(scope="module")
def attention_run(tmp_path_factory):
    root = tmp_path_factory.mktemp("attention")
    for steps in (20_000, 120_000):
        api.train("attention_catch", root_dir=root, steps=steps, gin_params=SMALL)
    return root


def test_reinforce_learns_catch_deterministically(tmp_path):
    for name in "ab":
        api.train(
            "reinforce_catch",
            root_dir=tmp_path / name,
            steps=40_000,
            gin_params="Evaluation.episodes = 100",
        )
    last = read_metrics(tmp_path / "a")[-1]
    assert (last["eval_score"], last["updates"]) == (1, 40_000 // (64 * 4))
    np.testing.assert_array_equal(*(read_latest_checkpoint(tmp_path / x)["online/0"] for x in "ab"))


@pytest.mark.slow
def test_reinforce_trains_on_atari(tmp_path):
    bindings = ["Experiment.method = @Reinforce()", "Experiment.parallel_games = 2"]
    bindings += ["Reinforce.batch_games = 2", "Schedule.eval_every_steps = 0"]
    api.train("quick", game="Breakout", root_dir=tmp_path, steps=900, gin_params=bindings)
    assert read_metrics(tmp_path)[-1]["updates"] >= 1
    outputs = api.load_policy(tmp_path).run(create_random_frames(1, (42, 42, 4))[0])
    assert outputs["probabilities"].sum() == pytest.approx(1)
    assert np.ptp(outputs["probabilities"]) > 0


def test_attention_learns_across_a_resume(attention_run):
    assert read_metrics(attention_run)[-1]["eval_score"] >= 0.65  # A random policy catches a third.
    events = EventAccumulator(str(attention_run / "tensorboard")).Reload()
    entropies = [event.value for event in events.Scalars("4_learning/entropy")]
    assert entropies[-1] < entropies[0] <= np.log(3)


def test_exported_policy_takes_and_returns_its_state(attention_run, tmp_path):
    policy = api.load_policy(attention_run)
    api.export(attention_run, "litert", tmp_path / "policy.tflite")
    litert = Interpreter(str(tmp_path / "policy.tflite")).get_signature_runner()
    saved = tf.saved_model.load(attention_run / "policy").signatures["serving_default"]
    state = {"core": np.zeros((1, 64), np.float32), "location": np.zeros((1, 2), np.float32)}
    for rendered in render_episode(policy, policy.card.protocol, seed=1):
        inputs = {"frames": rendered.step.observation[None], **state}
        for outputs in (saved(**inputs), policy.keras_model(inputs), litert(**inputs)):
            for name in ("probabilities", "core", "location"):
                np.testing.assert_allclose(outputs[name][0], rendered.step.outputs[name], atol=1e-4)
        state = {name: outputs[name] for name in state}
    with pytest.raises(ValueError, match="recurrent"):
        policy.act(rendered.step.observation)


@pytest.mark.parametrize("size", [1, 10])
def test_driver_resets_the_policy_state_at_each_episode(attention_run, size):
    policy, steps = api.load_policy(attention_run), []
    greedy = policy.as_tf_agents()
    with BatchedEnvironment(policy.task, size, seed=1) as env:
        driver = PyDriver(env, greedy, [steps.append], max_steps=40 * size)
        driver.run(env.reset(), greedy.get_initial_state(size))
    own = [(step.is_first()[-1], step.observation[-1], step.action[-1]) for step in steps]
    assert sum(is_first for is_first, *_ in own) > 3
    state = None
    for is_first, frames, action in own:
        state = policy.run(frames, policy.initial_state() if is_first else state)
        assert action == state["action"]


def test_play_outlines_the_glimpse(attention_run, tmp_path):
    policy = api.load_policy(attention_run)
    first = next(render_episode(policy, policy.card.protocol, seed=1))
    image = np.asarray(draw_screen(first.screen, first.step, policy.task, (60, 60)))
    rows, columns = np.nonzero((image == (0xFF, 0xC2, 0x33)).all(axis=-1))
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (20, 49, 20, 49)
    score = api.play(policy, tmp_path / "game.mp4", saliency=True)
    assert [score] == api.evaluate(policy, episodes=1).scores
    with av.open(tmp_path / "game.mp4") as video:
        assert len(list(video.decode(video=0))) == 5
