import os
import subprocess
import sys

import pytest

from atari_dqn import train
from atari_dqn.cli import parse_count
from tests.helpers import run_command
from tools.commands import build_command


@pytest.mark.parametrize(
    "name", ["train", "train_digits", "evaluate", "play", "export", "suite", "report"]
)
def test_help_imports_nothing_slow(name):
    arguments = [sys.executable, "-X", "importtime", "-m", f"atari_dqn.{name}", "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert done.stdout.startswith(f"usage: python -m atari_dqn.{name}")
    assert not any(slow in done.stderr for slow in ("tensorflow", "numpy", "ale_py"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--gin_file=natur"], "Did you mean nature?"),
        (["--gin_file=quick", "--game=Pung"], "Did you mean Pong?"),
        (["--gin_file=quick", "--step=5"], "Did you mean --steps"),
        (["--gin_file=quick", "--steps=1.5"], "not a whole number"),
        (["--gin_file=quick", "--gin_bindings=Dqn.gamma 2"], "Dqn.gamma 2 (--gin_param)"),
        (["--gin_file=quick", "--steps=100.000"], "is ambiguous"),
        (["--gin_file=quick", "--game", "Space", "Invaders"], "Put quotes"),
        ([], "--gin_file is required"),
    ],
)
def test_user_error_prints_at_most_two_lines(tmp_path, flags, message):
    done = run_command("train", *flags, f"--root_dir={tmp_path}")
    assert done.returncode != 0
    assert message in done.stderr
    assert len(done.stderr.splitlines()) <= 2
    assert not list(tmp_path.iterdir())


def test_parse_count_accepts_common_spellings():
    assert [parse_count(text) for text in ("1e6", "1_000_000", " 1000000 ", "1,000,000")] == [
        10**6
    ] * 4


def test_list_games(capsys):
    train.main(["--list_games"])
    assert {"Pong", "MsPacman"} < set(capsys.readouterr().out.split())


def test_gym_id_prints_a_note_on_dynamics(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    bindings = "--gin_param=Schedule.eval_every_steps=0\nExperiment.parallel_games=1"
    train.main(["--gin_file=quick", "--game=ALE/Pong-v5", "--steps=1", bindings])
    output = capsys.readouterr().out
    assert "the gin config's, not the id's" in output
    assert "sticky actions 0," in output
    assert "with no update: raise --steps" in output
    assert (tmp_path / "runs" / "pong_quick_seed1" / "policy" / "saved_model.pb").exists()


@pytest.mark.posix
def test_output_into_a_closed_pipe_is_not_an_error(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = build_command("export", "pong", "--format=Keras", f"--output={tmp_path}/a.keras")
    result = subprocess.run(arguments, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, b"")
