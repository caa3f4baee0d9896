import dataclasses
import re
import shutil
import sys

import gin
import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from atari_dqn import api
from atari_dqn.environments.atari import Atari
from atari_dqn.runtime import user_code
from tests.helpers import (
    CATCH,
    build_algorithm,
    create_random_frames,
    edit_json,
    read_json,
    read_latest_checkpoint,
    run_command,
    train_catch,
)
from tools.commands import read_metrics

MODULE = """
import gin, gymnasium, keras, numpy as np
import lights_constants

class Lights(gymnasium.Env):
    '''The reward is 1 for the action, from 5 to 7, that names the lit colour.'''
    observation_space = gymnasium.spaces.Box(0, 255, (4, 4, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(3, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.lit = self.np_random.integers(3)
        return np.full((4, 4, 3), 255 * (np.arange(3) == self.lit), np.uint8), {}

    def step(self, action):
        reward = compute_reward() * (action == 5 + self.lit)
        return np.zeros((4, 4, 3), np.uint8), reward, True, False, {}

gymnasium.register("Lights-v0", Lights)

@gin.configurable
def compute_reward(value=0.0):
    return value * lights_constants.SCALE

class LightsModel(keras.Model):
    def __init__(self, outputs, dropout):
        super().__init__()
        self.drop, self.head = keras.layers.Dropout(dropout), keras.layers.Dense(outputs)

    def get_config(self):
        return {"outputs": self.head.units, "dropout": self.drop.rate}

    def call(self, frames, training=False):
        return self.head(self.drop(keras.ops.mean(frames / 255, (1, 2)), training=training))

@gin.configurable
def build_lights_model(shape, outputs, dropout=0.0):
    return LightsModel(outputs, dropout)

@gin.configurable
def create_sgd(rate=0.1):
    return keras.optimizers.SGD(rate)
"""
CONFIG = """
import lights
include 'nature.gin'
Experiment.task = @Gymnasium()
Gymnasium.id = 'Lights-v0'
compute_reward.value = 2.0
Dqn.model = @build_lights_model
build_lights_model.dropout = 0.1
Dqn.optimizer = @create_sgd()
create_sgd.rate = 0.5
Schedule.warmup_steps = 100
Evaluation.epsilon = 0
"""


def test_user_module_trains_resumes_and_evaluates(tmp_path, monkeypatch):
    (code := tmp_path / "code").mkdir()
    (code / "lights.py").write_text(MODULE)
    (code / "lights_constants.py").write_text("SCALE = 1")
    (code / "lights.gin").write_text(CONFIG)
    run = api.train(code / "lights.gin", root_dir=tmp_path / "run", steps=1000)
    assert (run / "config.gin").read_text().startswith("import lights\n")
    assert read_metrics(run)[-1]["eval_score"] == 2
    with pytest.raises(api.UserError, match="no render mode"):
        api.play(run, tmp_path / "game.gif")

    # A policy never names code to import: its user does.
    monkeypatch.delitem(gymnasium.registry, "Lights-v0")
    with pytest.raises(api.UserError, match="--import"):
        api.evaluate(run)
    result = run_command("evaluate", run, f"--import={code}/lights.py")
    assert "mean score 2.0" in result.stdout and result.stderr == ""

    # In a new process, the run's config finds the module, and never the run's own files.
    (run / "lights.py").write_text("raise SystemExit('The run executed its own file.')")
    (code / "lights.py").write_text(MODULE + "\n# A comment is no change.\n")
    (code / "lights_constants.py").write_text("SCALE = 10")
    rejected = run_command(
        "train", f"--gin_file={run}/config.gin", f"--root_dir={run}", "--steps=2e3"
    )
    assert rejected.stderr.startswith("Error: The code of lights_constants has changed")


def test_code_change_resumes_on_request_and_is_recorded(tmp_path):
    binding = "Dqn.loss = @compute_zero_loss"
    train_catch(tmp_path, binding, steps=100)
    code = read_json(tmp_path / "run.json")["code"]
    edit_json(tmp_path / "run.json", code=code | {__name__: "another hash"})
    for steps in (100, 200):  # A finished run of other code is not this command's result.
        with pytest.raises(api.UserError, match="--allow_code_change"):
            train_catch(tmp_path, binding, steps=steps)
    train_catch(tmp_path, binding, steps=200, allow_code_change=True)
    record = read_json(tmp_path / "run.json")
    assert (record["code"], record["code_changes"]) == (code, [100])


def test_run_cannot_redirect_an_import_to_its_own_files(catch_run):
    (catch_run / "planted.py").write_text("raise SystemExit('The run executed its own file.')")
    (catch_run / "config.gin").write_text("import planted")
    for directory in (str(catch_run), ".", ""):
        edit_json(catch_run / "run.json", import_directories={"planted": directory})
        with pytest.raises(api.UserError, match="No module named 'planted'"):
            api.train(catch_run / "config.gin", root_dir=catch_run)


def test_module_shadowed_by_another_of_its_name_is_rejected(tmp_path, monkeypatch):
    (tmp_path / "first").mkdir()
    (tmp_path / "first" / "twice_named.py").touch()
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    user_code.import_user_module("twice_named", tmp_path / "first")
    with pytest.raises(api.UserError, match=r"already belongs to .*first"):
        user_code.import_user_module("twice_named", tmp_path / "second")
    del sys.modules["twice_named"]


@gin.configurable
@dataclasses.dataclass(frozen=True)
class TaggedAtari(Atari):
    tags: tuple[int, ...] = ()


def test_atari_subclass_inherits_bindings_and_loads_from_its_policy(tmp_path):
    bindings = ["Experiment.task = @TaggedAtari()", "TaggedAtari.tags = (1, 2)"]
    bindings += ["Experiment.parallel_games = 1", "Evaluation.episodes = 1"]
    bindings += ["Evaluation.max_game_frames = 40"]
    api.train("quick", game="Boxing", root_dir=tmp_path, steps=8, gin_params=bindings)
    expected = TaggedAtari("Boxing", screen_height=42, screen_width=42, tags=(1, 2))
    assert api.load_policy(tmp_path).task == expected


class UnserializableLayer(keras.Layer):
    def __init__(self, anything):
        super().__init__()

    def call(self, inputs):
        return inputs


@gin.configurable
def build_faulty_model(shape, outputs, fault=""):
    if fault == "type":
        return "a model"
    if fault == "config":
        return keras.Sequential([UnserializableLayer(object()), keras.layers.Dense(outputs)])
    first = keras.Input((7,) if fault == "input" else shape)
    return keras.Sequential([first, keras.layers.Dense(outputs + (fault == "output"))])


@gin.configurable
def compute_mean_loss(targets, q_values):
    return keras.ops.mean(targets - q_values)


@gin.configurable
def compute_zero_loss(targets, q_values):
    return 0 * q_values


@gin.configurable
def create_adamw(use_ema=False):
    optimizer = keras.optimizers.AdamW(0.1, weight_decay=0.1, use_ema=use_ema)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    return optimizer


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("build_faulty_model.fault = 'type'", "must return a Keras 3 model"),
        ("build_faulty_model.fault = 'input'", "cannot take observations of shape (4,)"),
        ("build_faulty_model.fault = 'output'", "must have shape (None, 2), but has (None, 3)"),
        ("build_faulty_model.fault = 'config'", "implement `get_config()`"),
        ("Dqn.loss = @compute_mean_loss", "one number per sample"),
        ("Dqn.optimizer = @create_adamw()\ncreate_adamw.use_ema = True", "Dqn.average_updates"),
    ],
)
def test_faulty_component_is_rejected_before_anything_is_written(tmp_path, binding, message):
    bindings = ["Dqn.model = @build_faulty_model", binding]
    with pytest.raises(api.UserError, match=re.escape(message)):
        api.train("cartpole", root_dir=tmp_path / "run", gin_params=bindings)
    assert not (tmp_path / "run").exists()


def test_weight_decay_exclusion_is_kept():
    bindings = "Dqn.loss = @compute_zero_loss", "Dqn.optimizer = @create_adamw()"
    with build_algorithm(CATCH, *bindings) as algorithm:
        algorithm.initialize()
        initial = algorithm.model.get_weights()
        list(algorithm.train_until(200))
    for old, new in zip(initial, algorithm.model.weights, strict=True):
        factor = 1 if new.name == "bias" else 0.99**algorithm.updates
        np.testing.assert_allclose(new, old * factor, rtol=1e-5)


@gin.configurable
def build_layer_zoo(shape, outputs, uses_tensorflow=False):
    layers = keras.layers
    scale = (lambda x: tf.divide(x, 255)) if uses_tensorflow else (lambda x: x / 255)
    return keras.Sequential(
        [
            keras.Input(shape),
            layers.Lambda(scale),
            layers.GaussianNoise(0.1),
            layers.Conv2D(4, 2, kernel_regularizer="l2", activity_regularizer="l2"),
            layers.BatchNormalization(),
            layers.PReLU(),
            layers.SeparableConv2D(4, 2, padding="same"),
            layers.MaxPooling2D(),
            layers.Reshape((4, 4)),
            layers.GRU(4, unroll=True),
            layers.Dropout(0.2),
            layers.Dense(outputs),
        ]
    )


@pytest.mark.parametrize("uses_tensorflow", [False, True])
def test_common_keras_layers_train_export_and_give_saliency(tmp_path, uses_tensorflow):
    bindings = ["Dqn.model = @build_layer_zoo", "Dqn.average_updates = 10"]
    bindings += [f"build_layer_zoo.uses_tensorflow = {uses_tensorflow}"]
    bindings += ["Experiment.task = @Catch()", "Schedule.warmup_steps = 100"]
    run = api.train("nature", root_dir=tmp_path / "run", steps=200, gin_params=bindings)
    trained, arrays = build_layer_zoo((5, 5, 1), 3), read_latest_checkpoint(run)
    trained.set_weights([arrays[f"average/{index}"] for index in range(len(trained.weights))])
    frames, policy = create_random_frames(3, (5, 5, 1)), api.load_policy(run)
    expected = trained(frames.astype(np.float32))
    np.testing.assert_allclose(policy.q_values(frames), expected, atol=1e-5)
    api.play(policy, tmp_path / "game.gif", saliency=True)
    api.export(policy, "litert", tmp_path / "model.tflite")
    outputs = Interpreter(str(tmp_path / "model.tflite")).get_signature_runner()(frames=frames)
    np.testing.assert_allclose(outputs["q_values"], expected, atol=1e-4)
    if uses_tensorflow:
        with pytest.raises(api.UserError, match="Lambda layer"):
            api.export(policy, "keras", tmp_path / "model.keras")
    else:
        api.export(policy, "keras", tmp_path / "model.keras")
        loaded = keras.saving.load_model(tmp_path / "model.keras")
        np.testing.assert_allclose(loaded(frames), expected, atol=1e-5)


def test_vector_observations_train_in_float32(tmp_path):
    api.train("cartpole", root_dir=tmp_path, steps=6000, gin_params="Evaluation.episodes = 5")
    assert read_json(tmp_path / "run.json")["precision"] == "float32"
    assert read_metrics(tmp_path)[-1]["eval_score"] > 50  # A random policy scores 22.
    assert api.load_policy(tmp_path).q_values(np.zeros(4)).shape == (2,)
