"""The fraction of a run's time that the default logging takes.

python tools/run.py tools.benchmark_callbacks

Catch is the worst case: its steps are the cheapest, and an episode ends every 4 steps.
"""

import argparse
import contextlib
import io
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

from atari_dqn import api
from atari_dqn.runtime import imports

_METHOD_NAMES = ("on_iteration_end", "on_interval", "on_checkpoint")


def measure_logging_fraction(config: str, steps: int) -> float:
    imports.import_quietly("tf_agents")
    from atari_dqn.callbacks.episode_logger import EpisodeLogger
    from atari_dqn.callbacks.metrics_logger import MetricsLogger
    from atari_dqn.callbacks.progress import ProgressCallback

    durations = []

    def add_timer(method: Callable) -> Callable:
        def call_timed(*arguments: Any) -> None:
            start = time.perf_counter()
            method(*arguments)
            durations.append(time.perf_counter() - start)

        return call_timed

    with contextlib.ExitStack() as stack:
        root = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        for logger in (EpisodeLogger, MetricsLogger, ProgressCallback):
            for name in _METHOD_NAMES:  # `on_log` runs inside `on_interval`.
                timed_method = add_timer(getattr(logger, name))
                stack.enter_context(mock.patch.object(logger, name, timed_method))
        api.train(config, root_dir=root, steps=steps, gin_params="Schedule.eval_every_steps = 0")
        return sum(durations) / api.load_run(root).metrics[-1]["seconds"]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    for config, steps in (("reinforce_catch", 300_000), ("cartpole", 50_000), ("quick", 20_000)):
        print(f"| `{config}` | {measure_logging_fraction(config, steps):.2%} |", flush=True)


if __name__ == "__main__":
    main()
