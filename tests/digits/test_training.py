import io
import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from atari_dqn import api, train_digits
from atari_dqn.callbacks import Callback
from atari_dqn.config import parsing
from atari_dqn.digits.algorithm import DigitAlgorithm, DigitConfig
from atari_dqn.digits.experiment import DigitExperiment
from atari_dqn.digits.mnist import Mnist
from atari_dqn.digits.models import Ram
from atari_dqn.training.experiment import build_run
from atari_dqn.training.request import TrainRequest
from tests.digits.files import draw_digits, write_house_numbers, write_mnist
from tests.helpers import CATCH, read_all_files, read_latest_checkpoint
from tools.commands import build_command, list_shipped_configs

SMALL_RUN = [
    "Ram.glimpses = 1",
    "Ram.patch_size = 16",
    "Ram.glimpse_units = 32",
    "Ram.core_units = 32",
    "DigitExperiment.batch_size = 16",
    "DigitExperiment.learning_rates = [(0, 0.02), (2400, 0.001)]",
    "DigitExperiment.location_samples = 0",
    "Schedule.total_steps = 2400",
    "Schedule.log_every_steps = 800",
    "Schedule.eval_every_steps = 1600",
]


def train_small_ram(root, data_dir, *bindings, **options):
    bindings = [*SMALL_RUN, *bindings]
    return api.train_digits(
        "ram_mnist", root_dir=root, data_dir=data_dir, gin_params=bindings, **options
    )


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    """The last two test labels are wrong, so a correct reader has a test error of 0.1."""
    images, labels = draw_digits(20)
    labels[-2:] = 0
    return write_mnist(tmp_path_factory.mktemp("mnist"), test=(images, labels))


@pytest.fixture(scope="module")
def run(tmp_path_factory, data_dir):
    return train_small_ram(tmp_path_factory.mktemp("digits") / "run", data_dir)


def test_run_learns_and_logs_the_test_error_only_at_the_end(run):
    loaded = api.load_run(run)
    errors = [(x["steps"], x["validation_error"], x["test_error"]) for x in loaded.metrics]
    assert errors == [(800, None, None), (1600, 0, None), (2400, 0, 0.1)]
    assert (loaded.eval_score, loaded.episodes) == (None, [])
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    assert [x.value for x in events.Scalars("1_error/test")] == [pytest.approx(0.1)]
    assert not any("episodes" in tag for tag in events.Tags()["scalars"])
    sheet = Image.open(io.BytesIO(events.Images("glimpses")[-1].encoded_image_string))
    assert (0x56, 0xB4, 0xE9) in {colour for _, colour in sheet.getcolors(10**6)}


def test_export_reads_the_digits(run):
    images, labels = draw_digits(10)
    signatures = tf.saved_model.load(run / "policy").signatures
    for name in ("serving_default", "single_pass"):
        assert signatures[name](images=images[..., None])["digits"].numpy().ravel().tolist() == [
            *labels
        ]


def test_interrupted_run_resumes_exactly(run, data_dir, tmp_path):
    class InterruptAtStep(Callback):
        def on_iteration_end(self, context, result):
            if context.steps == 1008:
                signal.raise_signal(signal.SIGINT)

    root = tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        train_small_ram(root, data_dir, callbacks=InterruptAtStep())
    other_data = write_mnist(tmp_path / "other", training=draw_digits(40, font_size=16))
    with pytest.raises(api.UserError, match="trained on other images or labels"):
        train_small_ram(root, other_data)
    flags = [f"--gin_file={root / 'config.gin'}", f"--root_dir={root}", f"--data_dir={data_dir}"]
    train_digits.main(flags)
    assert_same_result(root, run)


def assert_same_result(root, expected_root):
    actual, expected = map(read_latest_checkpoint, (root, expected_root))
    for name in expected.keys() - {"manifest"}:
        np.testing.assert_array_equal(actual[name], expected[name])
    losses = [[row["loss"] for row in api.load_run(x).metrics] for x in (root, expected_root)]
    assert losses[0] == losses[1]


def test_finished_run_is_left_unchanged(run, data_dir, capsys):
    files = read_all_files(run)
    train_small_ram(run, data_dir)
    assert "is finished, at 2,400 steps" in capsys.readouterr().out
    with pytest.raises(api.UserError, match=r"(?s)1 there, 2 now.*train_digits .* --data_dir="):
        train_small_ram(run, data_dir, seed=2)
    assert read_all_files(run) == files


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run, out: api.train("ram_mnist", root_dir=out), "with python -m .*train_digits"),
        (lambda run, out: api.suite(run / "config.gin", root_dir=out), "trains a digit model"),
        (lambda run, out: api.train_digits("quick", root_dir=out), "no setting of DigitExperiment"),
        (lambda run, out: api.train(CATCH, root_dir=run), "holds a run of .*train_digits"),
        (lambda run, out: api.train(CATCH, root_dir=out, init_from=run), "holds a digit model"),
        (lambda run, out: api.evaluate(run), "holds a digit model"),
        (lambda run, out: api.play(run / "policy", out), "holds a digit model"),
        (lambda run, out: api.export(run, "litert", out), "already a SavedModel"),
        (lambda run, out: api.report(run, out.with_suffix(".html")), "is a digit run"),
        (lambda run, out: api.load_run(run).load_replay(), "no checkpoint with a replay buffer"),
    ],
)
def test_command_of_the_other_kind_raises_user_error(run, tmp_path, call, message):
    with pytest.raises(api.UserError, match=message):
        call(run, tmp_path / "output")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("bindings", "message"),
    [
        (["Ram.glimpse = 2"], "Did you mean Ram.glimpses"),
        (["Mnist.max_digits = 2"], r"(?s)Mnist.width of at least 49.*--gin_param"),
        (["Mnist.jitter = 1"], "Mnist.height of at least 30"),
        (["Mnist.max_digits = 2", "Mnist.width = 49"], "Ram reads one digit"),
        (["Ram.convolutions = [(4, 9, 2), (4, 5, 1)]"], "kernel of 5 for an input of 4"),
        (["Dram.glimpses = 2"], "Dram.glimpses has no effect"),
        (["DigitExperiment.model = @Svhn()"], r"must be a reference such as .*@Dram\(\)"),
        (
            [
                "DigitExperiment.model=@ConvolutionalBaseline()",
                "DigitExperiment.location_samples=2",
            ],
            "no locations to sample",
        ),
    ],
)
def test_invalid_binding_raises_user_error(data_dir, tmp_path, bindings, message):
    with pytest.raises(api.UserError, match=message):
        train_small_ram(tmp_path / "run", data_dir, *bindings)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("path", list_shipped_configs(is_digit_run=True), ids=lambda x: x.stem)
def test_shipped_config_has_no_unused_binding(data_dir, tmp_path, path):
    for name in ("train", "test"):
        write_house_numbers(tmp_path / name, ["12"])
    directory = tmp_path if "svhn" in path.stem else data_dir
    request = TrainRequest(
        (path.name,), root_dir=str(tmp_path / "run"), is_digit_run=True, data_dir=str(directory)
    )
    own_names = {x.name for x in parsing.parse_file(path) if x.origin.startswith(str(path))}
    with build_run(request, DigitExperiment) as (experiment, _, config, _):
        assert own_names <= config.values.keys()
        assert experiment.learning_rates[-1][0] == experiment.schedule.total_steps


@pytest.mark.parametrize(("is_random", "expected"), [(False, [1, 0.6, 0.2, 0.2]), (True, [1] * 4)])
def test_location_noise_follows_its_factors_unless_locations_are_random(
    data_dir, is_random, expected
):
    config = DigitConfig(
        model=Ram(random_locations=is_random),
        batch_size=500,
        location_noise_factors=((0, 1.0), (1000, 0.2)),
    )
    algorithm, deviations = DigitAlgorithm(config, Mnist().load_dataset(data_dir)), []
    algorithm._train_graph = lambda images, symbols, noise: deviations.append(noise.std()) or 0.0
    list(algorithm.train_until(2000))
    assert deviations == pytest.approx(expected, rel=0.05)


def test_dram_has_at_most_a_quarter_of_the_baseline_arithmetic(data_dir, tmp_path):
    flop = {}
    for name in ("dram", "convolutional"):
        options = {"root_dir": str(tmp_path), "is_digit_run": True, "data_dir": str(data_dir)}
        request = TrainRequest((f"{name}_mnist_sequences.gin",), **options)
        with build_run(request, DigitExperiment) as (_, algorithm, _, _):
            flop[name] = algorithm.flop_per_image["serving_default"]
    assert 4 * flop["dram"] <= flop["convolutional"]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["Dram", "Baseline"])
def test_joined_forward_and_backward_models_memorize_house_numbers(tmp_path, model):
    for name in ("train", "test"):
        write_house_numbers(tmp_path / name, ["12", "7", "50"])
    bindings = {
        "Dram": ["Dram.glimpses = 1", "Dram.convolutions = []"],
        "Baseline": [
            "DigitExperiment.model = @ConvolutionalBaseline()",
            "ConvolutionalBaseline.convolutions = [(4, 8, 8)]",
            "ConvolutionalBaseline.dense_units = []",
            "DigitExperiment.location_samples = 0",
        ],
    }[model]
    bindings += ["Svhn.max_digits = 2", "DigitExperiment.batch_size = 16"]
    bindings += ["DigitExperiment.learning_rates = [(0, 0.01)]"]
    run = api.train_digits(
        "dram_svhn", root_dir=tmp_path / "run", data_dir=tmp_path, steps=2400, gin_params=bindings
    )
    row = api.load_run(run).metrics[-1]
    assert (row["test_error"], row["single_pass_test_error"]) == (0, 0)
    flop = json.loads((run / "policy" / "policy.json").read_text())["flop_per_image"]
    assert flop["serving_default"] >= 2 * flop["single_pass"]


@pytest.mark.slow
def test_learned_locations_beat_random_ones(tmp_path):
    data_dir, errors = write_mnist(tmp_path / "data", test=draw_digits(200)), []
    bindings = ["Mnist.height = 60", "Mnist.width = 60", "Ram.glimpses = 3", "Ram.patch_size = 12"]
    bindings += ["Ram.patches = 3", "Ram.location_std = 3", "DigitExperiment.batch_size = 64"]
    bindings += ["DigitExperiment.learning_rates = [(0, 0.01), (30_000, 0.001)]"]
    bindings += ["Schedule.eval_every_steps = 30_000"]
    for is_random in (False, True):
        own_bindings = [*bindings, f"Ram.random_locations = {is_random}"]
        run = train_small_ram(tmp_path / str(is_random), data_dir, *own_bindings, steps=30_000)
        errors.append(api.load_run(run).metrics[-1]["test_error"])
    assert errors[0] < 0.7 * errors[1]


@pytest.mark.slow
@pytest.mark.posix
def test_killed_run_resumes_and_its_export_needs_only_tensorflow(run, data_dir, tmp_path):
    root = tmp_path / "run"
    flags = [f"--gin_file={run / 'config.gin'}", f"--root_dir={root}", f"--data_dir={data_dir}"]
    command = build_command(
        "train_digits", *flags, "--gin_param=Schedule.checkpoint_every_steps=900"
    )
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("1,600/"))
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert "Resuming at" in subprocess.check_output(command, text=True)
    assert_same_result(root, run)

    shutil.move(root / "policy", tmp_path / "model")
    np.save(tmp_path / "images.npy", Mnist().load_dataset(data_dir).splits["test"].images)
    script = """
import sys, numpy, tensorflow
sys.modules["atari_dqn"] = None
model = tensorflow.saved_model.load("model")
print(model.signatures["serving_default"](images=numpy.load("images.npy"))["digits"].numpy().tolist())
"""
    output = subprocess.check_output([sys.executable, "-I", "-c", script], cwd=tmp_path)
    assert json.loads(output) == [[digit] for digit in range(10)] * 2
