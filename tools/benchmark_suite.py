"""Times a suite beside the same runs one after another, each of which then has every core.

python tools/run.py tools.benchmark_suite
"""

import argparse
import tempfile
from pathlib import Path

from atari_dqn.config.arguments import split_items
from tools.commands import build_command, build_train_command, capture_output, measure_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="quick")
    parser.add_argument("--games", type=split_items, default="Alien,Amidar,Assault,Asterix")
    parser.add_argument("--steps", type=int, default=50_000)
    flags = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:
        runs = [
            build_train_command(flags.config, x, Path(directory, x), flags.steps)
            for x in flags.games
        ]
        suite = build_command(
            "suite",
            f"--gin_file={flags.config}",
            f"--games={','.join(flags.games)}",
            f"--steps={flags.steps}",
            f"--root_dir={Path(directory, 'suite')}",
        )
        suite_seconds = measure_seconds(lambda: capture_output(suite))
        sequential_seconds = measure_seconds(lambda: [capture_output(run) for run in runs])
    print(f"Suite: {suite_seconds:.0f} s. One after another: {sequential_seconds:.0f} s.")
    print(f"The suite has {sequential_seconds / suite_seconds:.2f} times the throughput.")


if __name__ == "__main__":
    main()
