"""The layout of a run directory, and who may write to it."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import filelock

from atari_dqn.runs import formats
from atari_dqn.runtime import files
from atari_dqn.runtime.errors import UserError

POLICY_METADATA_FILE = "policy.json"
# These change a run's length, monitoring or rounding, but not its algorithm.
CHANGEABLE_SETTINGS = {
    "Experiment.callbacks",
    "Hardware.emulator_threads",
    "Hardware.inter_op_threads",
    "Hardware.intra_op_threads",
    "Hardware.precision",
    "Hardware.sampling_threads",
    "Schedule.checkpoint_every_steps",
    "Schedule.eval_every_steps",
    "Schedule.log_every_steps",
    "Schedule.total_steps",
}

_IGNORED_NAMES = {".lock", f".run.json{files.PARTIAL_SUFFIX}", ".DS_Store", "lost+found"}


class RunDirectory:
    """The paths of the run in `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.record = root / "run.json"
        self.config = root / "config.gin"
        self.metrics = root / "metrics.csv"
        self.episodes = root / "episodes.csv"
        self.evaluations = root / "evaluations.csv"
        self.tensorboard = root / "tensorboard"
        self.checkpoints = root / "checkpoints"
        self.policy = root / "policy"
        self.best_policy = root / "best_policy"
        self.policies = root / "policies"
        self.lock_file = root / ".lock"

    @property
    def entries(self) -> list[Path]:
        """The files and directories that training writes."""
        return [path for path in vars(self).values() if path != self.root]

    def read_record(self) -> formats.RunRecord | None:
        """Returns None if a new run may use the directory. Changes nothing."""
        if self.record.exists():
            return formats.read_record(self.record, formats.RunRecord)
        if self.root.is_file():
            raise UserError(f"{self.root} is a file. --root_dir must name a directory.")
        if others := sorted({entry.name for entry in self.root.glob("*")} - _IGNORED_NAMES):
            raise UserError(
                f"{self.root} holds files that are not a run's, such as {others[0]}. "
                "Choose a new or empty --root_dir."
            )
        return None

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Gives the right to write. The operating system releases it however the process ends."""
        for entry in self.entries:
            for path in (entry, *entry.rglob("*")):
                if path.is_symlink() and not files.is_inside(path, self.root):
                    raise UserError(
                        f"{path} is a symlink, through which training would write outside the run. "
                        "Replace it with its target. The run directory itself may be a symlink."
                    )
        self.root.mkdir(parents=True, exist_ok=True)
        try:
            held_lock = filelock.FileLock(self.lock_file).acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(
                f"Another process is training in {self.root}. Stop it, or choose another "
                "--root_dir."
            ) from None
        with held_lock:
            yield


def find_runs(directory: Path) -> Iterator[Path]:
    """Yields each run in or below `directory` once, following symlinks."""
    visited = set()
    for parent, children, _ in os.walk(directory, followlinks=True):
        run, is_new = RunDirectory(Path(parent)), Path(parent).resolve() not in visited
        visited.add(run.root.resolve())
        is_run = os.path.lexists(run.record)
        own_names = {entry.name for entry in run.entries} if is_run else set()
        children[:] = sorted(set(children) - own_names) if is_new else []
        if is_run and is_new:
            yield run.root


def find_enclosing_run(path: Path) -> RunDirectory | None:
    runs = map(RunDirectory, (path.resolve(), *path.resolve().parents))
    return next((run for run in runs if run.record.is_file() and run.config.is_file()), None)


def prepare_output(path: Path, overwrite: bool, *, is_replaceable: bool) -> None:
    """Raises unless an output may be written to `path`, and creates its parent directory.

    `overwrite` replaces only what `is_replaceable`, and never a part of a run or of a policy.
    """
    if (run := find_enclosing_run(path)) and any(files.is_inside(path, x) for x in run.entries):
        raise UserError(f"{path} is a part of the run in {run.root}. Choose another path.")
    markers = POLICY_METADATA_FILE, "saved_model.pb"
    if any(all((parent / x).is_file() for x in markers) for parent in path.resolve().parents[:2]):
        raise UserError(f"{path} is inside a policy directory. Choose another path.")
    if path.exists() and not is_replaceable:
        raise UserError(f"{path} exists and is not only an earlier output. Choose another path.")
    if path.exists() and not overwrite:
        raise UserError(f"{path} exists. Add --overwrite to replace it.")
    path.parent.mkdir(parents=True, exist_ok=True)
