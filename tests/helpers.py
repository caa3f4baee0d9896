import contextlib
import json
import subprocess
from pathlib import Path

import numpy as np

from atari_dqn import api
from atari_dqn.training.request import TrainRequest
from tools.commands import build_command

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
CATCH = DATA / "catch.gin"
# With cartpole.gin: a few updates on any Gymnasium environment.
SHORT_GYMNASIUM_RUN = [
    "Experiment.parallel_games = 4",
    "QModel.dense_units = [8]",
    "Dqn.batch_size = 8",
    "Dqn.return_steps = 1",
    "Schedule.total_steps = 64",
    "Schedule.warmup_steps = 32",
    "Evaluation.episodes = 3",
]


def train_catch(root, *bindings, **options):
    return api.train(CATCH, root_dir=root, gin_params=bindings, **options)


def train_gymnasium(root, env_id, *bindings, **options):
    bindings = [*SHORT_GYMNASIUM_RUN, f"Gymnasium.id = {env_id!r}", *bindings]
    return api.train("cartpole", root_dir=root, gin_params=bindings, **options)


@contextlib.contextmanager
def build_algorithm(gin_file, *bindings):
    from atari_dqn.training.experiment import build_run  # Slow, and conftest imports this module.

    with build_run(TrainRequest((str(gin_file),), bindings)) as (_, algorithm, _, _):
        yield algorithm


def run_command(name, *arguments, **options):
    arguments = build_command(name, *arguments)
    return subprocess.run(arguments, capture_output=True, text=True, **options)


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def read_latest_checkpoint(root):
    with np.load(max((root / "checkpoints").glob("step-0*.npz"))) as archive:
        return dict(archive)


def read_json(path):
    return json.loads(path.read_text())


def edit_json(path, **changes):
    path.write_text(json.dumps(read_json(path) | changes))


def create_random_frames(count, shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, *shape), dtype=np.uint8)
