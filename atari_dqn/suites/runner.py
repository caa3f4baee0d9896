"""Runs the unfinished jobs of a suite, and shows their progress."""

import collections
import concurrent.futures
import contextlib
import functools
import sys
from collections.abc import Callable
from pathlib import Path

from atari_dqn.runs.tables import Row, read_table
from atari_dqn.runtime import hardware
from atari_dqn.runtime.console import ProgressBar, format_score, print_message
from atari_dqn.runtime.errors import UserError
from atari_dqn.runtime.signals import defer_signals
from atari_dqn.suites import executors, sweeps
from atari_dqn.suites.jobs import Job, JobResult
from atari_dqn.suites.planning import PlannedJob

_MEMORY_FRACTION = 0.9


def run_suite(plan: list[PlannedJob], workers: int | None, ray_address: str | None) -> None:
    """Runs up to `workers` jobs at a time, on this machine or on the cluster at `ray_address`."""
    unfinished = [each for each in plan if not each.is_complete]
    print_message(f"{len(plan) - len(unfinished)} of {len(plan)} runs are finished.")
    failures = _run_jobs(unfinished, workers, ray_address) if unfinished else {}
    scores: dict = collections.defaultdict(lambda: collections.defaultdict(list))
    for each in plan:
        score = _read_last_row(each.job).get("eval_score")
        if each.point and each.job not in failures and score is not None:
            scores[each.point][each.task_name].append(score)
    if scores:
        print_message(sweeps.format_ranking(scores))
    if failures:
        summary = f"{len(failures)} of {len(plan)} runs failed. The same command tries them again."
        lines = [f"  {job.label}: {reason} ({job.log_path})" for job, reason in failures.items()]
        raise UserError("\n".join([summary, *lines]))


def _run_jobs(
    plan: list[PlannedJob], workers: int | None, ray_address: str | None
) -> dict[Job, str]:
    jobs, memory_bytes = [each.job for each in plan], max(each.memory_bytes for each in plan)
    for job in jobs:
        job.log_path.parent.mkdir(parents=True, exist_ok=True)
    if ray_address:
        executor = executors.run_on_ray(jobs, ray_address, memory_bytes, workers)
    else:
        cores, gpus = hardware.count_usable_cores(), len(hardware.list_gpus())
        memory_limit = max(int(_MEMORY_FRACTION * hardware.get_usable_memory() / memory_bytes), 1)
        workers = min(workers or cores, memory_limit, len(jobs))
        print_message(f"Running {len(jobs)}, {workers} at a time.")
        executor = executors.run_locally(
            jobs, executors.create_worker_environments(workers, cores, gpus)
        )
    with defer_signals() as raise_if_interrupted, executor as futures:
        return _wait_for_jobs(futures, sum(each.total_steps for each in plan), raise_if_interrupted)


def _wait_for_jobs(
    futures: executors.Futures, total_steps: int, raise_if_interrupted: Callable[[], None]
) -> dict[Job, str]:
    """Returns the reason for each job that failed."""
    failures, pending, finished_count = {}, set(futures), 0

    def count_steps() -> int:
        return sum(_read_last_row(job).get("steps", 0) for job in futures.values())

    options = {"unit": " steps", "unit_scale": True, "smoothing": 0, "disable": None}
    with ProgressBar(initial=count_steps(), total=total_steps, file=sys.stdout, **options) as bar:
        while pending:
            done, pending = concurrent.futures.wait(pending, 1, "FIRST_COMPLETED")
            raise_if_interrupted()
            for future in done:
                job, exception = futures[future], future.exception()
                result = JobResult(str(exception)) if exception else future.result()
                score = _read_last_row(job).get("eval_score")
                outcome = "finished" if score is None else f"score {format_score(score)}"
                if result.error:
                    outcome, failures[job] = "failed", result.error.strip().partition("\n")[0]
                finished_count += 1
                print_message(f"[{finished_count}/{len(futures)}] {job.label}: {outcome}")
            if not bar.disable:
                bar.update(count_steps() - bar.n)
    return failures


def _read_last_row(job: Job) -> Row:
    with contextlib.suppress(OSError, UserError, IndexError):
        return _read_last_row_cached(job.directory.metrics, job.directory.metrics.stat().st_size)
    return {}


@functools.lru_cache(maxsize=4096)
def _read_last_row_cached(path: Path, file_size: int) -> Row:
    return read_table(path)[-1]
