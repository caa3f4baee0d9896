import json
import shutil
import subprocess
import sys
import zlib

import numpy as np
import pytest
import tensorflow as tf

from atari_dqn import api
from atari_dqn.networks.models import QModel
from atari_dqn.runtime import files
from tests.helpers import (
    create_random_frames,
    edit_json,
    read_all_files,
    read_json,
    read_latest_checkpoint,
    train_catch,
)

# Loads each format where neither atari_dqn nor TF-Agents can be imported.
STANDALONE_SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(["atari_dqn", "tf_agents", "tensorflow_probability", "tf_keras"]))
import keras, numpy as np, tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

frames, expected = np.load("frames.npy"), np.load("expected.npy")
saved_model = tf.saved_model.load("saved").signatures["serving_default"]
litert = Interpreter("policy.tflite").get_signature_runner()
model = keras.saving.load_model("policy.keras")
for size in (1, 7, 32):
    for outputs in (saved_model(frames=tf.constant(frames[:size])), litert(frames=frames[:size])):
        np.testing.assert_allclose(outputs["q_values"], expected[:size], atol=1e-4)
        np.testing.assert_array_equal(outputs["action"], expected[:size].argmax(axis=1))
    np.testing.assert_allclose(model(frames[:size]), expected[:size], atol=1e-4)
"""


def test_each_format_gives_the_trained_q_values_without_the_package(breakout_run, tmp_path):
    trained = QModel(
        subtract_background=True,
        frame_differences=True,
        input_gain=4,
        convolutions=((32, 6, 3), (64, 3, 2)),
        convolution_biases=False,
        dense_units=(256,),
        layer_norm=True,
        dueling=True,
    )((42, 42, 4), 4)
    saved = read_latest_checkpoint(breakout_run)
    trained.set_weights([saved[f"average/{i}"] for i in range(len(trained.weights))])
    frames = create_random_frames(32, (42, 42, 4))
    np.save(tmp_path / "frames.npy", frames)
    np.save(tmp_path / "expected.npy", trained(frames))
    outputs = {"saved_model": "saved", "keras": "policy.keras", "litert": "policy.tflite"}
    for format, name in outputs.items():
        api.export(breakout_run, format, tmp_path / name)
    check = subprocess.run(
        [sys.executable, "-c", STANDALONE_SCRIPT],
        cwd=tmp_path,
        env={},
        capture_output=True,
        text=True,
    )
    assert check.returncode == 0, check.stderr


def test_overwrite_replaces_only_an_earlier_output(catch_run, tmp_path):
    output = tmp_path / "mine.keras"
    output.write_text("mine")
    shutil.copytree(catch_run / "policy", catch_run / "best_policy")
    api.export(catch_run, "saved_model", tmp_path / "annotated")
    (tmp_path / "annotated" / "notes.txt").write_text("mine")
    before = read_all_files(tmp_path)
    for format, path, overwrite, message in [
        ("keras", output, False, "--overwrite"),
        ("keras", tmp_path / "model.h5", False, "end in .keras"),
        ("saved_model", catch_run / "checkpoints", True, "is a part of the run"),
        ("saved_model", catch_run / "best_policy", True, "is a part of the run"),
        ("litert", catch_run / "run.json", True, "is a part of the run"),
        ("saved_model", tmp_path / "annotated", True, "not only an earlier output"),
        ("keras", tmp_path / "annotated" / "model.keras", True, "inside a policy directory"),
        ("saved_model", catch_run, True, "would overwrite the policy"),
        ("litert", catch_run / "policy" / "saved_model.pb", True, "would overwrite the policy"),
    ]:
        with pytest.raises(api.UserError, match=message):
            api.export(catch_run, format, path, overwrite=overwrite)
    assert read_all_files(tmp_path) == before
    api.export(catch_run, "keras", output, overwrite=True)
    assert output.read_bytes().startswith(b"PK")


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (shutil.rmtree, "is not a directory"),
        (lambda directory: (directory / "policy.json").unlink(), "holds no policy.json"),
        (lambda directory: (directory / "policy.json").write_text("{"), "corrupt"),
        (
            lambda directory: (directory / "policy.json").write_text('{"format_version": 9}'),
            "Upgrade",
        ),
        (lambda directory: (directory / "saved_model.pb").write_text(""), "saved_model.pb"),
        (lambda directory: shutil.rmtree(directory / "variables"), "variables"),
    ],
)
def test_missing_or_corrupt_policy_raises_user_error(catch_run, corrupt, message):
    corrupt(catch_run / "policy")
    with pytest.raises(api.UserError, match=message):
        api.load_policy(catch_run / "policy")


def test_evaluation_needs_no_checkpoint_and_no_gin_file(catch_run, tmp_path):
    expected = api.evaluate(catch_run, episodes=60).scores
    assert 0 < sum(expected) < 60
    shutil.rmtree(catch_run / "checkpoints")
    (catch_run / "config.gin").write_text("import no_such_module")
    assert api.evaluate(catch_run, episodes=60).scores == expected
    api.export(api.load_policy(catch_run), "saved_model", tmp_path / "exported")
    assert api.evaluate(tmp_path / "exported", episodes=np.int64(60)).scores == expected


def test_metadata_names_the_game_preprocessing_and_actions(breakout_run):
    card = json.loads((breakout_run / "policy" / "policy.json").read_text())
    assert (card["game"], card["actions"]) == ("Breakout", ["NOOP", "FIRE", "RIGHT", "LEFT"])
    assert card["preprocessing"]["screen_width"] == 42


def test_wrong_observation_shape_or_dtype_raises(finished_catch_run):
    policy = api.load_policy(finished_catch_run)
    for frames in (np.zeros((5, 5, 1)), np.zeros((1, 5, 5), np.uint8)):
        with pytest.raises(ValueError, match=r"uint8 frames of shape \(5, 5, 1\)"):
            policy.act(frames)


@pytest.mark.parametrize("is_compilable", [True, False])
def test_one_observation_gives_the_outputs_of_a_batch(finished_catch_run, is_compilable):
    policy, frames = api.load_policy(finished_catch_run), create_random_frames(3, (5, 5, 1))
    expected = policy.run(frames)
    if not is_compilable:
        policy._call_signature = lambda inputs: tf.strings.as_string(inputs["frames"])
    assert [policy.act(each) for each in frames] == expected["action"].tolist()
    np.testing.assert_allclose(list(map(policy.q_values, frames)), expected["q_values"], atol=1e-5)


def test_crash_between_the_renames_of_a_replacement_loses_nothing(catch_run):
    (catch_run / "policy").rename(catch_run / ".policy.replaced")
    assert api.load_policy(catch_run).card.steps == 1000
    with pytest.raises(RuntimeError), files.replace_directory(catch_run / "policy"):
        raise RuntimeError
    assert api.load_policy(catch_run / "policy").card.steps == 1000
    assert not list(catch_run.glob(".policy*"))


def test_directory_of_runs_takes_precedence_over_a_shipped_name(catch_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(catch_run, "Pong/seed1")
    assert api.load_policy("Pong").card.steps == 1000
    shutil.copytree(catch_run, "Pong/seed2")
    with pytest.raises(api.UserError, match="Pong holds 2 runs"):
        api.export("Pong", "keras", "pong.keras")


def test_run_path_with_glob_characters_evaluates(tmp_path):
    root = train_catch(
        tmp_path / "units=[64,64]" / "run", "Schedule.eval_every_steps = 200", steps=200
    )
    api.export(root, "litert", tmp_path / "policy.tflite")
    assert api.load_policy(root).as_tf_agents().get_train_step() == 25


def test_loaded_policy_does_not_follow_its_live_run(catch_run):
    policy, frames = api.load_policy(catch_run), create_random_frames(3, (5, 5, 1))
    train_catch(catch_run, steps=1200)
    np.testing.assert_allclose(policy.keras_model(frames), policy.q_values(frames), atol=1e-5)


@pytest.mark.posix
@pytest.mark.parametrize("name", ["link", "../secret", "{root}/secret"])
def test_policy_cannot_name_files_outside_it(catch_run, tmp_path, name):
    (secret := catch_run / "secret").write_text("secret")
    (catch_run / "policy" / "link").symlink_to(secret)
    api.export(catch_run, "saved_model", tmp_path / "first")
    assert not (tmp_path / "first" / "link").exists()

    path = catch_run / "policy" / "policy.json"
    extra = {name.format(root=catch_run): zlib.crc32(b"secret")}
    edit_json(path, checksums=read_json(path)["checksums"] | extra)
    with pytest.raises(api.UserError, match="leads outside it"):
        api.export(catch_run, "saved_model", tmp_path / "second")
