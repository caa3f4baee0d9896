"""Where a suite's jobs run. Each executor yields a future `JobResult` for each job."""

import concurrent.futures
import contextlib
import logging
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import Any

import msgspec

from atari_dqn.runtime.errors import UserError
from atari_dqn.suites.jobs import Job, JobResult, run_job

Futures = dict[concurrent.futures.Future, Job]

_CORE_COUNT_VARIABLE = "LOKY_MAX_CPU_COUNT"  # `hardware.count_usable_cores` honours it.
_MAX_RETRIES = 10
_MAX_RAY_JOBS = 1024


def create_worker_environments(workers: int, cores: int, gpus: int) -> list[dict[str, str]]:
    """Returns the variables that divide `cores` and `gpus` among `workers`."""
    environments = [{_CORE_COUNT_VARIABLE: str(max(cores // workers, 1))} for _ in range(workers)]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
    for index, environment in enumerate(environments if gpus else ()):
        environment["CUDA_VISIBLE_DEVICES"] = visible[index % gpus]
    return environments


@contextlib.contextmanager
def run_locally(jobs: list[Job], environments: list[dict[str, str]]) -> Iterator[Futures]:
    """Runs a process for each job, so that a crash affects no other, and one per environment."""
    free_environments: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
    for environment in environments:
        free_environments.put(environment)
    control_pipes: list[Any] = []
    start_lock, stop_event = threading.Lock(), threading.Event()

    def run_process(job: Job) -> JobResult:
        with start_lock:
            if stop_event.is_set():
                return JobResult("Interrupted.")
            command = [sys.executable, "-m", "atari_dqn.suites.jobs"]
            process: Any = subprocess.Popen(command, 0, None, subprocess.PIPE, subprocess.PIPE)
            process.stdin.write(msgspec.json.encode((job, own := free_environments.get())) + b"\n")
            control_pipes.append(process.stdin)
        with process:
            output, exit_code = process.stdout.read(), process.wait()
        free_environments.put(own)
        if not output:
            return JobResult(f"The worker was killed, with exit code {exit_code}.")
        return msgspec.json.decode(output, type=JobResult)

    with concurrent.futures.ThreadPoolExecutor(len(environments)) as executor:
        try:
            yield {executor.submit(run_process, job): job for job in jobs}
        finally:
            with start_lock:
                stop_event.set()
                for pipe in control_pipes:
                    pipe.close()


@contextlib.contextmanager
def run_on_ray(
    jobs: list[Job], address: str, memory_bytes: int, workers: int | None
) -> Iterator[Futures]:
    """Ray schedules the jobs, and restarts one whose worker dies. It then resumes."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_task_oom_retries", str(_MAX_RETRIES))
    try:
        import ray
    except ImportError:
        raise UserError("--ray_address needs Ray. In the clone: pip install '.[ray]'") from None
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise UserError(f"Cannot join a Ray cluster at {address}: {error}") from error
    references: list[Any] = []
    start_lock, stop_event = threading.Lock(), threading.Event()
    executor = concurrent.futures.ThreadPoolExecutor(min(workers or _MAX_RAY_JOBS, len(jobs)))
    try:
        resources = ray.cluster_resources()
        gpu_fraction = min(int(100 * resources.get("GPU", 0) / resources.get("CPU", 1)) / 100, 1)
        # A child process would outlive a killed worker. TensorFlow needs a new worker per job.
        remote: Any = ray.remote(
            num_cpus=1,
            num_gpus=gpu_fraction,
            memory=memory_bytes,
            max_retries=_MAX_RETRIES,
            max_calls=1,
        )(run_job)

        def run_remotely(job: Job) -> JobResult:
            with start_lock:
                if stop_event.is_set():
                    return JobResult("Interrupted.")
                references.append(reference := remote.remote(job, {_CORE_COUNT_VARIABLE: "1"}))
            return ray.get(reference)

        yield {executor.submit(run_remotely, job): job for job in jobs}
    finally:
        with start_lock:
            stop_event.set()
        for reference in reversed(references):  # The queued ones first.
            ray.cancel(reference)  # A running job gets SIGINT, and saves.
        executor.shutdown()
        ray.shutdown()
