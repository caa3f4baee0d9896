import numpy as np
import pytest

from atari_dqn import api
from tests.helpers import DATA, build_algorithm, create_random_frames, train_catch

SHORT = ["Experiment.parallel_games = 2", "Schedule.eval_every_steps = 0"]


def test_same_game_starts_at_the_policys_skill_also_after_a_resume(tmp_path):
    for steps in (100, 1500):
        api.train(
            "quick",
            root_dir=tmp_path,
            steps=steps,
            gin_params=SHORT,
            init_from="pong" if steps == 100 else None,
        )
    run, frames = api.load_run(tmp_path), create_random_frames(3, (42, 42, 4))
    expected = api.load_policy("pong").q_values(frames)
    np.testing.assert_allclose(api.load_policy(tmp_path).q_values(frames), expected, atol=1e-3)
    assert [row["epsilon"] for row in run.metrics] == [0.005, 0.005]
    assert run.load_replay().gather_all().reward.sum() > 5  # A random policy gets about -30.
    assert (run.record.init_from.game, run.record.init_from.steps) == ("Pong", 280_000)
    with pytest.raises(api.UserError, match=r"started from .*pong, and not from"):
        api.train("quick", root_dir=tmp_path, steps=2000, gin_params=SHORT, init_from=tmp_path)


def test_other_game_keeps_the_encoder_and_renews_the_head_and_the_background():
    source = api.load_policy("pong")
    with build_algorithm("quick.gin", *SHORT, "Atari.game = 'Breakout'") as algorithm:
        algorithm.initialize()
        background = algorithm.model.get_layer("foreground").background.numpy()
        origin = algorithm.load_weights(source)
        assert algorithm.compute_metrics()["epsilon"] == 1
    assert origin.layers == ["convolution_1", "convolution_2", "dense_1", "norm_1"]
    for model in (algorithm.model, algorithm.learner.target.model):
        kernel = model.get_layer("convolution_1").get_builtin_weights()[0]
        expected = source.keras_model.get_layer("convolution_1").kernel
        np.testing.assert_allclose(kernel, expected, rtol=1e-2, atol=1e-3)
        assert not model.get_layer("head").kernel.numpy().any()
    np.testing.assert_array_equal(algorithm.model.get_layer("foreground").background, background)


@pytest.mark.parametrize("name", ["variants", "reinforce"])
def test_any_variant_can_be_the_source(name):
    source = api.load_policy(run := DATA / f"run_format_1_{name}")
    with build_algorithm(run / "config.gin", "Experiment.seed = 2") as algorithm:
        algorithm.initialize()
        assert algorithm.load_weights(source).is_same_game
    last_layer = "head" if name == "variants" else "action_head"
    actual, expected = (x.get_layer(last_layer).bias for x in (algorithm.model, source.keras_model))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("QModel.dense_units = [8]", r"layer dense_1 has weights of shapes \[\(128, 8\)"),
        ("Catch.rows = 6", r"input has shape \(5, 5, 1\) there"),
        ("QModel.subtract_background = True", "layer foreground"),
    ],
)
def test_mismatch_names_the_layer_before_anything_is_written(
    finished_catch_run, tmp_path, binding, message
):
    with pytest.raises(api.UserError, match=message):
        train_catch(tmp_path / "run", binding, init_from=finished_catch_run)
    assert not (tmp_path / "run").exists()


def test_equal_shapes_with_another_meaning_are_rejected():
    source = api.load_policy(run := DATA / "run_format_1_variants")
    with build_algorithm(run / "config.gin", "Categorical.max_value = 100") as algorithm:
        algorithm.initialize()
        with pytest.raises(api.UserError, match="the outputs differ"):
            algorithm.load_weights(source)
