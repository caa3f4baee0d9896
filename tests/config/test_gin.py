import re

import gin
import pytest

from atari_dqn import api
from atari_dqn.config import parsing
from atari_dqn.config.resolution import apply_statements
from atari_dqn.config.schedule import PiecewiseLinear
from atari_dqn.training.experiment import Experiment
from atari_dqn.training.request import TrainRequest
from tests.helpers import CATCH
from tools.commands import list_shipped_configs

BUILTIN_BUFFER = "Replay.buffer = @TFUniformReplayBuffer"
Q_LEARNING = "Experiment.method = @QLearning()"


def load_config(name, *bindings):
    request = TrainRequest((str(parsing.find_gin_file(str(name)).absolute()),), bindings)
    with apply_statements(request.parse_statements()[0]) as config:
        return Experiment(), config.get_operative_config().values


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_encodings_and_spellings_give_the_same_settings(tmp_path, encoding, newline):
    directory = tmp_path / "my configs"
    directory.mkdir()
    texts = {
        "base.gin": "include 'nature.gin'\nDqn.gamma = 1  # Café\nSchedule.warmup_steps = 1_000",
        "main.gin": "include 'base.gin'\nSTEPS = 1e6\nSchedule.total_steps = %STEPS\n"
        "  QModel.padding = ' Same'\nAtari.game = 'ms pacman'  \n",
    }
    for name, text in texts.items():
        (directory / name).write_text(text, encoding, newline=newline)
    _, values = load_config(directory / "main.gin")
    changes = {name: v for name, v in values.items() if v != load_config("nature")[1][name]}
    assert changes == {
        "Dqn.gamma": "1.0",
        "Schedule.warmup_steps": "1000",
        "Schedule.total_steps": "1000000",
        "QModel.padding": "'same'",
        "Atari.game": "'MsPacman'",
    }


def test_defaults_match_nature(tmp_path):
    (tmp_path / "empty.gin").touch()
    defaults, nature = load_config(tmp_path / "empty.gin")[1], load_config("Nature")[1]
    assert defaults == nature


def test_overriding_the_optimizer_supersedes_its_settings():
    experiment, values = load_config("adam_sticky")
    assert type(experiment.method.dqn.optimizer).__name__ == "Adam"
    assert not any(name.startswith("RMSprop") for name in values)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Schedule.total_steps 5", "not gin syntax"),
        ("Schedule.total_steps = 1,000", "not gin syntax"),
        ("Atari.game = Pong", "text in quotes"),
        ("Atari.game = 'Pong", "not gin syntax"),
        ("QModel.dense_units = [512", "not gin syntax"),
        ("Schedul.total_steps = 5", "Did you mean Schedule.total_steps"),
        ("schedule.total_steps = 5", "Did you mean Schedule.total_steps"),
        ("Schedule.warmup = 5", "Did you mean Schedule.warmup_steps"),
        ("total_steps = 5", "Did you mean Schedule.total_steps"),
        ("Schedule.total_steps = 'many'", "expected int, got str"),
        ("Schedule.total_steps = 1.5", "expected int, got float"),
        ("Schedule.total_steps = 100.000", "expected 100 or 100_000"),
        ("from __gin__ import dynamic_registration", "Dynamic registration"),
        ("Schedule.total_steps = True", "expected int, got bool"),
        ("Schedule.total_steps = %LENGTH", "%LENGTH is not defined"),
        ("Schedule.steps_per_update = 0", "expected int >= 1"),
        ("Dqn.gamma = 1.5", "expected float <= 1"),
        ("QModel.convolutions = [(32, 8)]", "length 3"),
        ("Hardware.precision = 'half'", "'auto' or 'float32' or 'bfloat16'"),
        ("Dqn.optimizer = 'adam'", "@RMSprop() or @Adam()"),
        ("Dqn.optimizer = @Adma()", "Did you mean Adam"),
        ("Dqn.loss = @Adam", "@huber_loss or @squared_loss"),
        ("Atari.game = 'Pung'", "Did you mean Pong"),
        ("include 'natur.gin'", "Did you mean nature"),
        ("import no_such_module", "No module named 'no_such_module'"),
        ("RMSprop.rho = 0.9", "no effect"),
        ("Atari.frame_skip = 2", "no effect"),
        (
            "DqnAgent.gamma = 0.5",
            "no effect on this run, because nothing reads it. Did you mean Dqn",
        ),
        ("DqnAgent.n_step_update = 3", "no effect"),
        ("TFUniformReplayBuffer.max_length = 5", "no effect"),
        ("eval/Dqn.gamma = 0.5", "no effect"),
        ("QModel.convolutions = [(8, 9, 1)]", "reduce a 5x5 image to an empty output"),
        ("QModel.separate_streams = True", "needs dueling = True"),
        ("Catch.paddle_width = 6", "(6) must not exceed columns (5)"),
        ("Dqn.target = @Quantiles()", "@MaxQ() or @DoubleQ() or @Munchausen()"),
        ("Prioritized.alpha = 0.5", "no effect"),
        ("Reinforce.gamma = 0.5", "no effect"),
        ("Replay.capacity_steps = 10", "at least 24"),
        ("Replay.capacity_steps = 1e12", "GB of memory"),
        ("QModel.dense_units = [1e5, 1e5, 1e5, 1e5, 1e5]", "GB of memory"),
    ],
)
def test_invalid_binding_cites_its_line_and_writes_nothing(tmp_path, line, message):
    config = tmp_path / "mine.gin"
    config.write_text(f"include {str(CATCH)!r}\n# A comment\n{line}\nExperiment.seed = 3\n")
    with pytest.raises(api.UserError, match=re.escape(message)) as caught:
        api.train(config, root_dir=tmp_path / "run")
    assert f"{config}, line 3" in str(caught.value)
    assert len(str(caught.value).splitlines()) <= 3
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"include 'mine.gin'", "includes itself"),
        ("Dqn.gamma = 1".encode("utf-16"), "Save it as UTF-8"),
        (b"#" * 1_000_001, "too large"),
    ],
    ids=["cycle", "utf-16", "huge"],
)
def test_unreadable_files_raise_user_error(tmp_path, content, message):
    (tmp_path / "mine.gin").write_bytes(content)
    with pytest.raises(api.UserError, match=message):
        load_config(tmp_path / "mine.gin")


@pytest.mark.parametrize(
    ("config", "bindings", "message"),
    [
        (
            "cartpole",
            ["Dqn.values = @Quantiles()", "Dqn.loss = @huber_loss"],
            "Dqn.loss has no effect",
        ),
        (
            "c51",
            ["Categorical.min_value = 10"],
            "min_value (10.0) must be less than max_value (10.0)",
        ),
        ("cartpole", ["QModel.convolutions = [(8, 2, 1)]"], "are vectors"),
        ("cartpole", ["Gymnasium.id = 'Pendulum-v1'"], "Box(-2.0, 2.0"),
        ("cartpole", ["Gymnasium.id = 'CartPole'"], "Did you mean CartPole-v"),
        ("cartpole", ["Gymnasium.id = 'this:CartPole-v1'"], "has no environment"),
        ("cartpole", ["Gymnasium.options = {'mass': 1}"], "mass"),
        (
            "cartpole",
            ["Dqn.return_steps = 1", "Replay.sampling = @Prioritized()", BUILTIN_BUFFER],
            "samples uniformly",
        ),
        (
            "cartpole",
            ["Dqn.return_steps = 1", "Dqn.later_return_steps = [(1e3, 2)]", BUILTIN_BUFFER],
            "one-step returns only",
        ),
        ("reinforce_cartpole", ["Reinforce.model = @AttentionModel()"], "needs images"),
        ("reinforce_catch", ["Dqn.model = @AttentionModel()", Q_LEARNING], "and no state"),
        ("reinforce_catch", ["Schedule.warmup_steps = 5"], "no effect"),
    ],
)
def test_incompatible_bindings_raise_user_error(tmp_path, config, bindings, message):
    with pytest.raises(api.UserError, match=re.escape(message)) as caught:
        api.train(config, root_dir=tmp_path / "run", gin_params=bindings)
    assert "(--gin_param)" in str(caught.value)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("path", list_shipped_configs(is_digit_run=False), ids=lambda x: x.stem)
def test_shipped_config_uses_each_of_its_own_lines(path):
    own = [x.name for x in parsing.parse_file(path) if x.origin.startswith(f"{path},")]
    assert set(own) <= set(load_config(path)[1])


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("rainbow", {"QModel.noise": 0.1, "QModel.dense_initializer": "fan_in_uniform"}),
        ("rainbow", {"Prioritized.initial_beta": 0.5, "Prioritized.final_beta": 0.5}),
        ("data_efficient_rainbow", {"Atari.max_noop_frames": 30}),
        ("prioritized", {"RMSprop.epsilon": 0.01 / 32**2 / 16}),
        ("c51", {"Adam.global_clipnorm": 10, "Evaluation.max_game_frames": 108_000}),
        ("qr", {"Adam.global_clipnorm": 10, "Evaluation.max_game_frames": 108_000}),
        ("nips2013", {"Dqn.loss": parsing.Reference("half_squared_loss", is_called=False)}),
    ],
)
def test_shipped_config_matches_its_source(config, expected):
    _, values = load_config(config)
    assert {name: parsing.parse_value(values[name]) for name in expected} == expected


def test_writing_out_a_default_reference_changes_no_setting():
    bindings = ["Dqn.target = @MaxQ()", "Dqn.values = @Mean()", "Replay.sampling = @Uniform"]
    assert load_config("nature", *bindings)[1] == load_config("nature")[1]
    assert load_config("nature")[1]["Dqn.target"] == "@MaxQ()"


def test_gin_constant_is_recorded_by_value():
    gin.constant("test_project.DISCOUNT", 0.5)
    experiment, values = load_config("nature", "Dqn.gamma = %DISCOUNT")
    assert (experiment.method.dqn.gamma, values["Dqn.gamma"]) == (0.5, "0.5")


def test_local_file_with_a_shipped_name_is_never_ignored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("quick", "mine"):
        (tmp_path / f"{name}.gin").write_text("include 'gin_configs/quick.gin'\nDqn.gamma = 0.5")
    with pytest.raises(api.UserError, match=r"ambiguous. Write quick.gin for"):
        load_config("quick")
    names = "quick.gin", "mine", "gin_configs/quick.gin"
    assert [load_config(name)[1]["Dqn.gamma"] for name in names] == ["0.5", "0.5", "0.99"]


def test_piecewise_linear_interpolates_and_jumps():
    ramp = PiecewiseLinear([(10, 1.0), (20, 3.0), (20, 0.0)])
    assert list(map(ramp, (0, 10, 15, 19, 20, 99))) == [1, 1, 2, 2.8, 0, 0]
    stages = PiecewiseLinear.from_stages(3, [(20, 4), (15, 1)])
    assert list(map(stages, (0, 14, 15, 19, 20))) == [3, 3, 1, 1, 4]
