import gc
import importlib
import os
import shutil

import pytest

from atari_dqn import api
from atari_dqn.runtime import imports
from tests.helpers import train_catch


def pytest_sessionstart(session):
    if session.config.pluginmanager.has_plugin("dsession"):
        return  # xdist's controller runs no test, and need not import TensorFlow.
    # Each test compiles its optimizer and runs it only briefly.
    os.environ["XLA_FLAGS"] += " --xla_backend_optimization_level=0"
    imports.import_quietly("tf_agents")
    # For speed alone. Tests of the thread counts start processes of their own.
    importlib.import_module("atari_dqn.runtime.hardware").configure_threads()
    gc.freeze()  # Or each collection would visit every object of the libraries.


def pytest_runtest_setup(item):
    if item.get_closest_marker("posix") and os.name != "posix":
        pytest.skip("needs POSIX")


@pytest.fixture(scope="session")
def finished_catch_run(tmp_path_factory):
    return train_catch(tmp_path_factory.mktemp("catch") / "run")


@pytest.fixture
def catch_run(finished_catch_run, tmp_path):
    """A copy that a test may change: 1,000 steps, with checkpoints near 500 and at 1,000."""
    return shutil.copytree(finished_catch_run, tmp_path / "run")


@pytest.fixture(scope="session")
def breakout_run(tmp_path_factory):
    return api.train(
        "quick",
        game="breakout",
        root_dir=tmp_path_factory.mktemp("breakout") / "run",
        steps=1200,
        gin_params=[
            "Experiment.parallel_games = 2",
            "Schedule.warmup_steps = 400",
            "Schedule.log_every_steps = 400",
            "Schedule.eval_every_steps = 800",
            "Evaluation.episodes = 2",
            "Evaluation.epsilon = 0.5",
            "Evaluation.max_game_frames = 600",
        ],
    )
