"""Runs and times atari_dqn's commands as a user would, for the other tools."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from atari_dqn.config.parsing import SHIPPED_CONFIGS
from atari_dqn.runs.formats import DIGIT_EXPERIMENT
from atari_dqn.runs.tables import read_table


def list_shipped_configs(*, is_digit_run: bool) -> list[Path]:
    paths = sorted(SHIPPED_CONFIGS.glob("*.gin"))
    return [path for path in paths if (DIGIT_EXPERIMENT in path.read_text()) == is_digit_run]


def build_command(name: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", f"atari_dqn.{name}", *map(str, arguments)]


def build_train_command(
    config: str, game: str | None, root: Path, steps: int | None, *bindings: str
) -> list[str]:
    """None leaves `game` or `steps` to the config."""
    return build_command(
        "train",
        f"--gin_file={config}",
        f"--root_dir={root}",
        *(f"--{name}={value}" for name, value in [("game", game), ("steps", steps)] if value),
        *(f"--gin_param={binding}" for binding in bindings),
    )


def capture_output(arguments: list[str]) -> str:
    finished = subprocess.run(arguments, capture_output=True, text=True)
    if finished.returncode:
        sys.exit(f"{' '.join(arguments)} failed:\n{finished.stderr}")
    return finished.stdout


def measure_seconds(function: Callable[[], object], repeats: int = 1) -> float:
    started = time.perf_counter()
    for _ in range(repeats):
        function()
    return (time.perf_counter() - started) / repeats


def read_metrics(root: Path) -> list[dict[str, float]]:
    return read_table(root / "metrics.csv")


def measure_speed(root: Path) -> float:
    """Returns steps per second. The first row holds the warm-up and tracing, and is left out."""
    first, *_, last = read_metrics(root)
    return (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])


def measure_training(config: str, game: str | None, steps: int, *bindings: str) -> float:
    """Returns the steps per second of a DQN `config` over `steps`, at its final epsilon."""
    bindings += ("Schedule.warmup_steps=512", f"Schedule.log_every_steps={max(steps, 1024)}")
    bindings += ("Schedule.eval_every_steps=0", "Exploration.decay_steps=0")
    with tempfile.TemporaryDirectory() as root:
        total_steps = max(steps, 1024) + steps
        capture_output(build_train_command(config, game, Path(root), total_steps, *bindings))
        return measure_speed(Path(root))
