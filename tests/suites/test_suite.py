import contextlib
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from atari_dqn import api
from atari_dqn.config.arguments import parse_seeds, split_items
from atari_dqn.suites.executors import create_worker_environments
from atari_dqn.suites.jobs import resolve_games
from atari_dqn.suites.planning import plan_jobs
from atari_dqn.training.request import TrainRequest
from tests.helpers import CATCH, read_all_files, read_json, train_catch
from tools.commands import build_command, read_metrics


@contextlib.contextmanager
def start_process(arguments, **options):
    with psutil.Popen(arguments, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def wait_until(condition, process=None, timeout=300):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline and (process is None or process.poll() is None)
        time.sleep(0.02)


def test_parse_seeds_accepts_lists_ranges_and_numpy():
    for seeds in ("1-3", ["1,2", "3"], " 1, 2, 3, 2,", np.arange(1, 4), range(1, 4)):
        assert parse_seeds(seeds) == [1, 2, 3]
    for seeds in ("3-1", "1;2", "1.5", [-1], "1-100000000"):
        with pytest.raises(api.UserError, match="with commas"):
            parse_seeds(seeds)


def test_workers_divide_the_cores_and_the_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    environments = create_worker_environments(workers=3, cores=8, gpus=2)
    assert [list(each.values()) for each in environments] == [["2", "5"], ["2", "7"], ["2", "5"]]


def test_resolve_games_accepts_sets_and_spellings():
    sizes = [len(resolve_games([name])) for name in ("nature49", " Atari-57", "atari100K")]
    assert sizes == [49, 57, 26]
    assert set(resolve_games(["atari100k"])) < set(resolve_games(["nature49"]))
    assert resolve_games(["pong", "Q*bert", "ALE/Pong-v5"]) == ["Pong", "Qbert"]


def test_failed_job_stops_no_other_and_finished_jobs_are_skipped(tmp_path, capsys):
    def run_suite(*bindings):
        api.suite(CATCH, seeds="1-2", root_dir=tmp_path, steps=50, gin_params=bindings)

    first, second = tmp_path / "Catch" / "seed1", tmp_path / "Catch" / "seed2"
    first.mkdir(parents=True)
    (first / "thesis.txt").touch()
    with pytest.raises(api.UserError, match=r"1 of 2 runs failed.*\n  Catch, seed 1: .*thesis.txt"):
        run_suite()
    assert "eval_score" in read_metrics(second)[-1]

    (first / "thesis.txt").unlink()
    train_catch(first, steps=50)
    before = read_all_files(tmp_path)
    run_suite()
    assert "2 of 2 runs are finished" in capsys.readouterr().out
    assert read_all_files(tmp_path) == before
    with pytest.raises(api.UserError, match=r"Dqn.gamma: 0.9 there, 0.5 now"):
        run_suite("Dqn.gamma=0.5")


def test_plan_has_a_first_seed_for_each_game_before_any_second(tmp_path):
    request = TrainRequest(
        ("quick.gin",), ("Experiment.parallel_games = 2",), root_dir=str(tmp_path)
    )
    plan = plan_jobs(request, [()], resolve_games(split_items("pong, Boxing")), [1, 2])
    paths = [each.job.directory.root.relative_to(tmp_path).as_posix() for each in plan]
    assert paths == ["Pong/seed1", "Boxing/seed1", "Pong/seed2", "Boxing/seed2"]


def test_invalid_binding_raises_before_any_job_starts(tmp_path):
    with pytest.raises(api.UserError, match=r"Did you mean Dqn\.gamma"):
        api.suite("quick", games="nature49", root_dir=tmp_path / "all", gin_params="Dqn.gama=1")
    with pytest.raises(api.UserError, match="--seeds overrides it"):
        api.suite(
            "quick",
            games="Pong",
            seeds=1,
            root_dir=tmp_path / "all",
            gin_params="Experiment.seed=7",
        )
    assert not (tmp_path / "all").exists()


@pytest.fixture
def ray_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block"]
        start += [f"--port={port}", "--node-ip-address=127.0.0.1", f"--temp-dir={directory}"]
        start += ["--num-cpus=1", "--object-store-memory=100000000"]
        start += ["--include-dashboard=false", "--disable-usage-stats"]
        # Loopback only. Without this file, Ray asks the clouds' metadata hosts where it is.
        Path(directory, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {**os.environ, "HOME": directory, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
        head = psutil.Popen(start, stdout=subprocess.PIPE, text=True, env=environment)
        try:
            assert any("Ray runtime started" in line for line in head.stdout)
            yield f"127.0.0.1:{port}", head, environment
        finally:
            for process in (*head.children(recursive=True), head):
                process.kill()
            head.communicate()


@pytest.mark.posix
@pytest.mark.slow
def test_ray_job_resumes_after_a_kill_and_saves_on_sigint(tmp_path, ray_address):
    address, head, environment = ray_address
    flags = [f"--gin_file={CATCH}", "--steps=1e9", f"--root_dir={tmp_path}"]
    run = tmp_path / "Catch" / "seed1"
    arguments = build_command("suite", *flags, f"--ray_address={address}")
    with start_process(arguments, env=environment) as suite:
        wait_until(lambda: list(run.glob("checkpoints/step-*.npz")), suite)
        [worker] = [x for x in head.children(recursive=True) if "run_job" in "".join(x.cmdline())]
        worker.kill()
        wait_until(
            lambda: "steps/s" in run.with_suffix(".log").read_text().partition("Resuming")[2], suite
        )
        suite.send_signal(signal.SIGINT)
        assert suite.wait(120) == 130
    assert read_json(run / "run.json")["status"] == "interrupted"


@pytest.mark.posix
def test_local_workers_save_when_the_suite_is_killed(tmp_path):
    flags = [f"--gin_file={CATCH}", "--gin_param=Experiment.seed=7", "--steps=1e9"]
    flags += [f"--root_dir={tmp_path}"]
    run = tmp_path / "Catch" / "seed7"
    with start_process(build_command("suite", *flags)) as suite:
        wait_until(lambda: read_metrics(run), suite)
        workers = suite.children()
        suite.kill()
    wait_until(lambda: read_json(run / "run.json")["status"] == "interrupted")
    assert len(workers) == 1
