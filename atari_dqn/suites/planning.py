"""Turns a suite's arguments into jobs. Every config is validated before any job starts."""

import dataclasses
import tempfile
from pathlib import Path

from atari_dqn.config import parsing
from atari_dqn.config.resolution import OperativeConfig
from atari_dqn.runtime.errors import UserError
from atari_dqn.suites.jobs import Job
from atari_dqn.suites.sweeps import SweepPoint, get_directory_name
from atari_dqn.training import resume
from atari_dqn.training.experiment import build_run
from atari_dqn.training.request import TrainRequest

_EVALUATE_AT_END = "Schedule.eval_every_steps = 1e12"


@dataclasses.dataclass(frozen=True)
class PlannedJob:
    job: Job
    point: SweepPoint
    task_name: str
    total_steps: int
    memory_bytes: int
    is_complete: bool


def plan_jobs(
    request: TrainRequest, points: list[SweepPoint], games: list[str], seeds: list[int]
) -> list[PlannedJob]:
    """Returns a job for each combination. No `games` or no `seeds` means the config's own."""
    flags = {"Atari.game": "--games" * bool(games), "Experiment.seed": "--seeds" * bool(seeds)}
    flags["Schedule.total_steps"] = "--steps" * bool(request.steps)
    for each in parsing.parse_text("\n".join(map(str.strip, (*request.gin_params, *points[0])))):
        if isinstance(each, parsing.Binding) and (flag := flags.get(each.name)):
            raise each.create_error(f"{each.name} has no effect, because {flag} overrides it.")
    by_point = [_plan_point(request, point, games, seeds) for point in points]
    # Every point and game gets a first seed before any gets a second.
    return [job for same_position in zip(*by_point, strict=True) for job in same_position]


def _plan_point(
    request: TrainRequest, point: SweepPoint, games: list[str], seeds: list[int]
) -> list[PlannedJob]:
    root = Path(request.root_dir or "", get_directory_name(point))
    request = dataclasses.replace(request, gin_params=(*request.gin_params, *point))
    with tempfile.TemporaryDirectory() as unused:
        example = dataclasses.replace(request, game=games[0] if games else None, root_dir=unused)
        with build_run(example) as (experiment, _, config, _):
            memory_bytes, schedule = experiment.estimate_memory_bytes(), experiment.schedule
            code = experiment.fingerprint_code(config)
    if not schedule.eval_every_steps:
        request = dataclasses.replace(request, gin_params=(*request.gin_params, _EVALUATE_AT_END))

    planned, game_settings = [], [name for name, x in config.origins.items() if x == "--game"]
    for seed in seeds or [experiment.seed]:
        for name in games or [experiment.task.name]:
            root_dir = str(root / name.replace("/", "_") / f"seed{seed}")
            own = dataclasses.replace(
                request, game=name if games else None, seed=seed, root_dir=root_dir
            )
            job = Job(", ".join([*point, name, f"seed {seed}"]), own)
            values = dict.fromkeys(game_settings, repr(name)) | {"Experiment.seed": repr(seed)}
            own_config = dataclasses.replace(config, values=config.values | values)
            is_done = _is_job_complete(job, own_config, code, schedule.total_steps)
            planned.append(
                PlannedJob(job, point, name, schedule.total_steps, memory_bytes, is_done)
            )
    return planned


def _is_job_complete(
    job: Job, config: OperativeConfig, code: dict[str, str], total_steps: int
) -> bool:
    try:
        job.directory.read_record()
    except UserError:
        return False  # The job will fail with this reason, and the others continue.
    stored = resume.check_same_run(job.directory, job.request, config, code)
    return stored is not None and resume.is_complete(job.directory, stored, total_steps)
