"""Kills a run again and again with SIGKILL, then checks that it finishes with the right counts.

python tools/run.py tools.kill_test --kills=50 --root_dir=runs/killed
"""

import argparse
import bisect
import itertools
import json
import random
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from atari_dqn.runs.tables import read_table
from tools.commands import build_train_command, capture_output, read_metrics

_SMALL_RUN = (
    "Experiment.parallel_games=2",
    "Schedule.warmup_steps=100",
    "Schedule.log_every_steps=100",
    "Schedule.checkpoint_every_steps=300",
    "Schedule.eval_every_steps=1000",
    "Replay.capacity_steps=2000",
    "Evaluation.episodes=1",
    "Evaluation.max_game_frames=100",
)


def kill_repeatedly(arguments: list[str], root: Path, kills: int, max_lifetime: float) -> int:
    """Every other kill waits for a file to be half written. Returns how many found one."""
    rng = random.Random(0)
    during_saves = 0
    for kill in range(kills):
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout
            print(process.stdout.readline(), end="", flush=True)
            time.sleep(rng.uniform(0, max_lifetime))
            if kill % 2 == 0:
                is_saving = _create_save_detector(root)
                while process.poll() is None and not is_saving():
                    time.sleep(0.001)
            assert process.poll() is None, "The run ended by itself. Give it more --steps."
            process.kill()
        during_saves += bool(kill % 2 == 0 and _list_partial_files(root))
    return during_saves


def check_counts(root: Path, steps: int) -> None:
    record = json.loads((root / "run.json").read_text())
    warmup, per_update, log_period = (
        int(record["settings"][f"Schedule.{name}"])
        for name in ("warmup_steps", "steps_per_update", "log_every_steps")
    )
    assert (record["status"], record["steps"]) == ("finished", steps)
    rows = read_metrics(root)
    assert [row["steps"] // log_period for row in rows] == list(range(1, steps // log_period + 1))
    assert all(row["updates"] == max(row["steps"] - warmup, 0) // per_update for row in rows)
    logged_steps = [
        event.step
        for path in sorted((root / "tensorboard").iterdir())
        for event in LegacyEventFileLoader(str(path)).Load()
        for value in event.summary.value
        if value.tag == "4_learning/epsilon"
    ]
    assert logged_steps == [row["steps"] for row in rows]
    episode_steps = [row["steps"] for row in read_table(root / "episodes.csv")]
    counts = [bisect.bisect_right(episode_steps, row["steps"]) for row in rows]
    assert counts == list(itertools.accumulate(row["games"] for row in rows))
    evaluated = dict.fromkeys(row["steps"] for row in read_table(root / "evaluations.csv"))
    assert list(evaluated) == [row["steps"] for row in rows if "eval_score" in row]
    assert json.loads((root / "policy" / "policy.json").read_text())["steps"] == steps


def _list_partial_files(root: Path) -> set[Path]:
    directories = (root, root / "checkpoints", root / "checkpoints" / "replay")
    return {path for directory in directories for path in directory.glob(".*.partial")}


def _create_save_detector(root: Path) -> Callable[[], bool]:
    stale = _list_partial_files(root)
    return lambda: bool(_list_partial_files(root) - stale)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--root_dir", type=Path, required=True)
    parser.add_argument("--steps", type=int, help="train quick.gin itself for this long")
    parser.add_argument("--max_lifetime", type=float, default=4, help="seconds")
    parser.add_argument("--seed", type=int, default=1, help="for --steps")
    flags = parser.parse_args()

    root = flags.root_dir
    if flags.steps:
        steps = flags.steps
        arguments = build_train_command(
            "quick", "Pong", root, steps, "Schedule.checkpoint_every_steps=2e4"
        )
        arguments.append(f"--seed={flags.seed}")
        during_saves = kill_repeatedly(arguments, root, flags.kills, flags.max_lifetime)
    else:
        endless = build_train_command("quick", "Pong", root, 10**9, *_SMALL_RUN)
        during_saves = kill_repeatedly(endless, root, flags.kills, flags.max_lifetime)
        steps = (json.loads((root / "run.json").read_text())["steps"] // 1000 + 2) * 1000
        arguments = build_train_command("quick", "Pong", root, steps, *_SMALL_RUN)
    print(*capture_output(arguments).splitlines()[-3:], sep="\n")
    check_counts(root, steps)
    print(f"Right counts after {flags.kills} kills, {during_saves} of them during a save.")


if __name__ == "__main__":
    main()
