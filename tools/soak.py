"""Trains for a million steps and prints memory, disk use and speed by tenths of the run.

python tools/run.py tools.soak --game=Breakout --root_dir=runs/soak
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
from pathlib import Path

import psutil

from tools.commands import build_train_command, read_metrics


def measure_disk_bytes(directory: Path) -> int:
    total = 0
    for path in directory.rglob("*.npz"):
        with contextlib.suppress(FileNotFoundError):  # The run deletes old files as it goes.
            total += path.stat().st_size
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gin_file", default="quick")
    parser.add_argument("--gin_param", action="append", default=[])
    parser.add_argument("--game", default="Breakout")
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--root_dir", type=Path, required=True)
    flags = parser.parse_args()

    root = flags.root_dir
    arguments = build_train_command(flags.gin_file, flags.game, root, flags.steps, *flags.gin_param)
    process = psutil.Popen(arguments, stdout=subprocess.PIPE, text=True)
    usage = []  # At each row of metrics.
    for line in process.stdout:
        if "steps/s" in line:
            usage.append((process.memory_info().rss, measure_disk_bytes(root / "checkpoints")))
    if process.wait():
        sys.exit("Training failed.")

    rows = read_metrics(root)
    tenth = max(len(rows) // 10, 1)
    print("| Steps | Memory, MB | Checkpoints, MB | Steps/s |\n|---|---|---|---|")
    for end in range(tenth, len(rows) + 1, tenth):
        memory, disk = (
            statistics.median(x) / 1e6 for x in zip(*usage[end - tenth : end], strict=True)
        )
        speed = statistics.median(row["steps_per_second"] for row in rows[end - tenth : end])
        print(f"| {rows[end - 1]['steps']:,.0f} | {memory:.0f} | {disk:.0f} | {speed:.0f} |")


if __name__ == "__main__":
    main()
