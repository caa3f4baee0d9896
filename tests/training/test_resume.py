import concurrent.futures
import errno
import json
import os
import shlex
import shutil
import signal
import subprocess
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest

from atari_dqn import api, train
from atari_dqn.runs import checkpoints
from atari_dqn.runs.directory import RunDirectory
from atari_dqn.runtime.seeds import SeedStream, derive_seed
from tests.helpers import (
    CATCH,
    build_algorithm,
    edit_json,
    read_all_files,
    read_json,
    read_latest_checkpoint,
    train_catch,
)
from tools.commands import build_command, read_metrics
from tools.kill_test import check_counts, kill_repeatedly


def build_catch_command(root, steps):
    return build_command("train", f"--gin_file={CATCH}", f"--root_dir={root}", f"--steps={steps}")


def flip_byte(path):
    data = bytearray(path.read_bytes())
    member = max(zipfile.ZipFile(path).infolist(), key=lambda info: info.file_size)
    data[member.header_offset + member.file_size] ^= 1
    path.write_bytes(data)


def test_counters_and_logs_continue_over_five_resumes(catch_run):
    for steps in range(1200, 2001, 200):
        train_catch(catch_run, steps=steps)
    assert [row["replay_steps"] for row in read_metrics(catch_run)[-5:]] == [800] * 5
    check_counts(catch_run, 2000)
    for row in read_metrics(catch_run):
        assert row["epsilon"] == pytest.approx(1 - 0.9 * (row["steps"] - 100) / 2000)
    final = read_latest_checkpoint(catch_run)
    assert final["updates"] == final["optimizer/0"] == 475
    assert len(list(catch_run.glob("checkpoints/step-*"))) == 2


def test_restored_algorithm_trains_exactly_like_the_live_one(tmp_path):
    bindings = [
        "Experiment.parallel_games = 4",
        "Replay.capacity_steps = 600",
        "QModel.noise = 0.5",
    ]
    bindings += ["Schedule.warmup_steps = 200", "Schedule.target_update_steps = 160"]
    with build_algorithm("quick.gin", *bindings) as live:
        live.initialize()
        for steps in (500, 1000):
            list(live.train_until(steps))
            state = live.save(tmp_path)
        counters = live.steps, live.updates
        # Only the episodes in progress are dropped.
        live.env.seed(derive_seed(1, SeedStream.TRAINING_ENVS, live.steps))
        live._start_episodes()
        list(live.train_until(1500))
    with build_algorithm("quick.gin", *bindings) as restored:
        restored.restore(tmp_path, state, *counters)
        list(restored.train_until(1500))
    assert live.updates == restored.updates == (1500 - 200) // 16
    np.testing.assert_equal(restored.save(tmp_path).arrays, live.save(tmp_path).arrays)


def test_finished_run_is_left_unchanged(catch_run, capsys):
    before = read_all_files(catch_run)
    train_catch(catch_run)
    api.train(catch_run / "config.gin", root_dir=catch_run)
    assert capsys.readouterr().out.count("is finished, at 1,000 steps") == 2
    assert read_all_files(catch_run) == before


def test_other_settings_are_rejected_with_the_command_that_continues(catch_run):
    before = read_all_files(catch_run)
    with pytest.raises(
        api.UserError, match=r"Dqn.gamma: 0.9 there, 0.5 now\n.*seed: 1 there, 2"
    ) as caught:
        train_catch(catch_run, "Dqn.gamma = 0.5", seed=np.int64(2), steps=2000)
    assert read_all_files(catch_run) == before
    assert "if you trust the run" in str(caught.value)
    train.main([*shlex.split(str(caught.value).splitlines()[-1])[3:], "--steps=1200"])
    check_counts(catch_run, 1200)


@pytest.mark.parametrize("name", ["thesis.tex", "run.json", "metrics.csv"])
def test_directory_with_foreign_files_is_left_unchanged(tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(api.UserError, match=name):
        train_catch(tmp_path)
    assert read_all_files(tmp_path) == {tmp_path / name: b'{"mine": 1}'}


def test_second_process_is_rejected(catch_run):
    with RunDirectory(catch_run).lock(), pytest.raises(api.UserError, match="Another process"):
        train_catch(catch_run, steps=2000)


def test_unwritable_directory_raises_user_error(tmp_path):
    (tmp_path / "file").touch()  # Permissions would not stop root.
    with pytest.raises(api.UserError, match=r"Cannot write to .*: Not a directory"):
        train_catch(tmp_path / "file" / "run")


def test_full_disk_leaves_the_last_checkpoint_usable(catch_run, monkeypatch):
    def raise_disk_full(file, **arrays):
        file.write(b"PK half of it")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(api.UserError, match="No space left"):
        patch.setattr(checkpoints.np, "savez", raise_disk_full)
        train_catch(catch_run, steps=2000)
    assert read_metrics(catch_run)[-1]["steps"] > 1000
    train_catch(catch_run, steps=2000)
    check_counts(catch_run, 2000)


def test_corrupt_checkpoint_error_names_the_previous_one(catch_run):
    earlier, latest = sorted(catch_run.glob("checkpoints/step-*"))
    flip_byte(latest)
    before = read_all_files(catch_run)
    with pytest.raises(api.UserError, match=f"corrupt.*resumes from {earlier.name}"):
        train_catch(catch_run, steps=1200)
    assert read_all_files(catch_run) == before
    latest.unlink()
    train_catch(catch_run, steps=1200)
    check_counts(catch_run, 1200)


def test_corrupt_replay_chunk_is_dropped_only_on_request(catch_run):
    oldest = min(catch_run.glob("checkpoints/replay/*"))
    oldest.write_bytes(oldest.read_bytes()[:100])
    with pytest.raises(api.UserError, match=f"{oldest.name} is corrupt"):
        train_catch(catch_run, steps=1010)
    oldest.with_suffix(".lost").touch()
    train_catch(catch_run, steps=1010)
    assert 500 < read_metrics(catch_run)[-1]["replay_steps"] < 800


def test_run_without_checkpoints_is_not_restarted(catch_run):
    shutil.rmtree(catch_run / "checkpoints")
    with pytest.raises(api.UserError, match="checkpoints are gone"):
        train_catch(catch_run, steps=2000)


def test_non_finite_loss_stops_the_run(tmp_path):
    with pytest.raises(api.UserError, match="diverged"):
        train_catch(tmp_path, "Schedule.warmup_steps = 600", "Adam.learning_rate = 1e30")
    assert json.loads((tmp_path / "run.json").read_text())["status"] == "failed"
    assert np.isfinite(api.load_policy(tmp_path).q_values(np.ones((5, 5, 1), np.uint8))).all()


def test_newer_format_is_rejected(catch_run):
    edit_json(catch_run / "run.json", format_version=99, settings=None)
    with pytest.raises(api.UserError, match=r"format version 99.*Upgrade"):
        train_catch(catch_run)


def test_run_that_ends_at_its_last_checkpoint_logs_its_evaluation(catch_run):
    edit_json(catch_run / "run.json", status="running", total_steps=5000)
    rows = read_metrics(catch_run)
    train_catch(catch_run, "Schedule.eval_every_steps = 5000")
    assert read_metrics(catch_run) == [
        *rows[:-1],
        rows[-1] | {"eval_score": api.evaluate(catch_run).mean_score},
    ]
    check_counts(catch_run, 1000)


def test_files_with_other_names_are_neither_restored_nor_deleted(catch_run):
    [event_file] = (catch_run / "tensorboard").iterdir()
    copies = [
        shutil.copy(
            min(catch_run.glob("checkpoints/step-*")), catch_run / "checkpoints/step-best.npz"
        ),
        shutil.copy(
            min(catch_run.glob("checkpoints/replay/*")),
            catch_run / "checkpoints/replay/my-copy.npz",
        ),
        shutil.copy(event_file, str(event_file).replace(".atari_dqn", " copy.atari_dqn")),
    ]
    train_catch(catch_run, steps=1200)
    assert [path.stem for path in checkpoints.list_checkpoints(catch_run / "checkpoints")] == [
        "step-000000001000",
        "step-000000001200",
    ]
    assert all(Path(path).exists() for path in copies)


def test_finished_run_exports_its_deleted_policy_again(catch_run):
    frames = np.full((5, 5, 1), 255, np.uint8)
    expected, record = (
        api.load_policy(catch_run).q_values(frames),
        read_json(catch_run / "run.json"),
    )
    shutil.rmtree(catch_run / "policy")
    train_catch(catch_run)
    np.testing.assert_array_equal(api.load_policy(catch_run).q_values(frames), expected)
    assert read_json(catch_run / "run.json") == record


def test_locked_metrics_file_loses_no_row(catch_run, monkeypatch):
    def raise_if_metrics(function, path_index):
        def call(*arguments, **options):
            if Path(arguments[path_index]).name == "metrics.csv":
                raise PermissionError(errno.EACCES, "Permission denied", "metrics.csv")
            return function(*arguments, **options)

        return call

    # As on Windows while Excel has the file open: it can be read, but not appended to or replaced.
    with monkeypatch.context() as patch, pytest.raises(api.UserError, match=r"metrics\.csv"):
        open_file = Path.open
        locked_open = raise_if_metrics(open_file, 0)
        patch.setattr(
            Path, "open", lambda *a, **k: (locked_open if "ab" in a else open_file)(*a, **k)
        )
        patch.setattr(Path, "replace", raise_if_metrics(Path.replace, 1))
        train_catch(catch_run, steps=1600)
    assert api.load_policy(catch_run).card.steps == 1600
    train_catch(catch_run, steps=1600)
    check_counts(catch_run, 1600)


@pytest.mark.posix
@pytest.mark.parametrize("name", [".run.json.partial", "metrics.csv", ".lock", "tensorboard/link"])
def test_resume_never_writes_through_a_symlink(catch_run, tmp_path, name):
    (target := tmp_path / "thesis.txt").write_text("mine")
    (catch_run / name).unlink(missing_ok=True)
    (catch_run / name).symlink_to(target)
    if name.endswith(".partial"):
        train_catch(catch_run, steps=1010)
    else:
        with pytest.raises(api.UserError, match="is a symlink"):
            train_catch(catch_run, steps=1010)
    assert target.read_text() == "mine"


def test_concurrent_calls_keep_their_own_settings(tmp_path):
    def train_with_gamma(name, gamma):
        root = train_catch(tmp_path / name, f"Dqn.gamma = {gamma}", steps=200)
        gamma = read_json(root / "run.json")["settings"]["Dqn.gamma"]
        return gamma, read_latest_checkpoint(root)["online/0"].tobytes()

    with concurrent.futures.ThreadPoolExecutor(3) as executor:
        first, second, third = executor.map(train_with_gamma, "abc", (0.1, 0.5, 0.1))
    assert (first[0], second[0]) == ("0.1", "0.5")
    assert first == third and first[1] != second[1]


def start_training(arguments):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    process = subprocess.Popen(arguments, text=True, **pipes)
    while "steps/s" not in (line := process.stdout.readline()):
        assert line, process.stderr.read()
    return process


@pytest.mark.posix
def test_nohup_run_survives_sighup_and_a_closed_pipe_and_saves_on_sigterm(tmp_path):
    with start_training(["nohup", *build_catch_command(tmp_path, 10**9)]) as process:
        process.stdout.close()
        process.send_signal(signal.SIGHUP)
        row_count = len(read_metrics(tmp_path))
        while len(read_metrics(tmp_path)) < row_count + 3 and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGTERM)
        assert (process.stderr.read(), process.wait(60)) == ("", 128 + signal.SIGTERM)
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["status"] == "interrupted"
    assert record["steps"] == api.load_policy(tmp_path).card.steps
    steps = (record["steps"] // 200 + 2) * 200
    train_catch(tmp_path, steps=steps)
    check_counts(tmp_path, steps)


@pytest.mark.posix
def test_closed_terminal_saves_the_run(tmp_path):
    import termios

    terminal, child_end = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))  # With no room, the bar is not drawn.

    def attach_terminal():
        os.login_tty(child_end)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.

    with subprocess.Popen(
        build_catch_command(tmp_path, 10**9), preexec_fn=attach_terminal
    ) as process:
        os.close(child_end)
        while b"score" not in os.read(terminal, 4096):
            pass
        os.close(terminal)
        assert process.wait(60) == 128 + signal.SIGHUP
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["status"] == "interrupted"
    assert record["steps"] == api.load_policy(tmp_path).card.steps


def test_killed_run_finishes_with_the_right_counts(catch_run, capfd):
    kill_repeatedly(build_catch_command(catch_run, 10**9), catch_run, kills=1, max_lifetime=3)
    assert not capfd.readouterr().err
    steps = (json.loads((catch_run / "run.json").read_text())["steps"] // 200 + 5) * 200
    train_catch(catch_run, steps=steps)
    check_counts(catch_run, steps)
