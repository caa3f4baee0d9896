"""One run of a suite, and the worker process that trains it.

`python -m atari_dqn.suites.jobs` reads a `Job` from stdin and writes a `JobResult` to stdout. It
saves and exits when stdin closes, which also works on Windows and when the suite is killed.
"""

import dataclasses
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterable
from pathlib import Path

import msgspec

from atari_dqn.environments import names
from atari_dqn.evaluation import reference_scores
from atari_dqn.runs.directory import RunDirectory
from atari_dqn.runtime import imports
from atari_dqn.runtime.errors import UserError
from atari_dqn.training.request import TrainRequest


@dataclasses.dataclass(frozen=True)
class Job:
    label: str
    request: TrainRequest

    @property
    def directory(self) -> RunDirectory:
        return RunDirectory(Path(self.request.root_dir or ""))

    @property
    def log_path(self) -> Path:
        return self.directory.root.with_suffix(".log")


@dataclasses.dataclass(frozen=True)
class JobResult:
    error: str | None = None


def resolve_games(texts: Iterable[str]) -> list[str]:
    """Returns each game once, given `texts` that name games or sets of games."""
    sets = reference_scores.load_game_sets()
    lists = (sets.get(names.normalize_name(text)) or [names.resolve_game(text)] for text in texts)
    return list(dict.fromkeys(game for games in lists for game in games))


def run_job(job: Job, environment: dict[str, str]) -> JobResult:
    """Trains in this process, with the variables in `environment`. All output goes to the log."""
    if not job.log_path.parent.is_dir():
        return JobResult(f"A worker cannot see {job.log_path.parent}. All machines must share it.")
    if job.log_path.is_symlink():
        return JobResult(f"{job.log_path} is a symlink, through which the log would be written.")
    os.environ.update(environment)
    with job.log_path.open("ab") as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
    sys.stdout, sys.stderr = (open(x, "w", 1, "utf-8", closefd=False) for x in (1, 2))  # noqa: SIM115
    try:
        imports.import_quietly("tf_agents")
        from atari_dqn.training.launch import train

        train(job.request)
    except KeyboardInterrupt:
        return JobResult("Interrupted.")
    except UserError as error:
        print(f"Error: {error}")
        return JobResult(str(error))
    except Exception as error:
        traceback.print_exc()
        return JobResult(f"{type(error).__name__}: {error}")
    return JobResult()


def main() -> None:
    imports.skip_garbage_collection_at_exit()
    # Private descriptors: on Windows, a blocked read of stdin itself would block imports.
    control, results = os.fdopen(os.dup(0), "rb", buffering=0), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    job, environment = msgspec.json.decode(control.readline(), type=tuple[Job, dict[str, str]])

    def stop_at_end_of_input() -> None:
        control.read()
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=stop_at_end_of_input, daemon=True).start()
    with results:
        results.write(msgspec.json.encode(run_job(job, environment)))


if __name__ == "__main__":
    main()
