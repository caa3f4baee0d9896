"""Training speed by the number of cores, and the serial work that limits it. Linux only.

python tools/run.py tools.benchmark_cores

The GIL's fraction is py-spy's samples in which a thread holds it, over the process's CPU time.
"""

import argparse
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from tools.commands import build_train_command, capture_output, measure_training
from tools.run import ROOT, create_environment

_STEPS = {"quick": 8192, "nature": 1024}
_SAMPLE_RATE = 100
_PROFILE_SECONDS = 20


def measure_serial_fractions(config: str, game: str, py_spy: Path) -> tuple[float, float]:
    """Returns the fractions of CPU time under the GIL, and on the thread that acts and samples."""
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory, "run")
        bindings = "Schedule.warmup_steps=512", "Exploration.decay_steps=0"
        first_row = f"Schedule.log_every_steps={_STEPS[config]}"
        command = build_train_command(config, game, root, 10**6, *bindings, first_row)
        with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:

            def read_cpu_seconds() -> tuple[float, float]:
                main = next(thread for thread in process.threads() if thread.id == process.pid)
                return sum(process.cpu_times()[:2]), main.user_time + main.system_time

            try:
                while not any(len(x.read_text().split()) > 1 for x in root.glob("metrics.csv")):
                    if process.poll() is not None:
                        raise SystemExit(f"{' '.join(command)} failed.")
                    time.sleep(0.5)
                before = read_cpu_seconds()
                options = f"-r{_SAMPLE_RATE}", f"-d{_PROFILE_SECONDS}", f"-o{directory}/profile"
                flags = "--gil", "--nonblocking", "--format=raw", f"--pid={process.pid}"
                output = capture_output([str(py_spy), "record", *options, *flags])
                total, main = (b - a for a, b in zip(before, read_cpu_seconds(), strict=True))
            finally:
                process.kill()
    # A sample fails where Python changed its stack during the read, and so held the GIL.
    samples = sum(map(int, re.findall(r"(?:Samples|Errors): (\d+)", output)))
    return samples / _SAMPLE_RATE / total, main / total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", default="Pong")
    parser.add_argument("--configs", default=",".join(_STEPS))
    flags = parser.parse_args()
    py_spy = create_environment(ROOT / ".venv-py-spy", ["py-spy"]).with_name("py-spy")
    cores = sorted(os.sched_getaffinity(0))
    counts = sorted({len(cores), *(2**power for power in range(len(cores).bit_length()))})
    print(
        "| Config | Cores | Steps/s | Speed-up | GIL | Acting thread |\n|---|---|---|---|---|---|"
    )
    for config in flags.configs.split(","):
        speeds = []
        for count in counts:
            os.sched_setaffinity(0, cores[:count])  # The commands inherit it.
            speeds.append(measure_training(config, flags.game, _STEPS[config]))
            gil, acting = measure_serial_fractions(config, flags.game, py_spy)
            print(
                f"| `{config}` | {count} | {speeds[-1]:,.0f} | {speeds[-1] / speeds[0]:.2f} | "
                f"{gil:.1%} | {acting:.1%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
