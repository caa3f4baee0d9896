"""Times everything but the training loop, each beside a reference from the same run.

python tools/run.py tools.benchmark_interfaces        (prefix `taskset -c 0` for one core)
"""

import argparse
import functools
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from ale_py.vector_env import AtariVectorEnv

from atari_dqn import api
from atari_dqn.runtime import imports
from tools.commands import build_command, build_train_command, capture_output, measure_seconds


def print_row(subject: str, figure: str, ratio: str = "") -> None:
    print(f"| {subject} | {figure} | {ratio} |", flush=True)


def benchmark_commands(game: str, directory: Path) -> None:
    """Times each command on the least work that it can be given, from its start to its exit."""
    reference = measure_seconds(
        lambda: capture_output([sys.executable, "-c", "import tensorflow"]), 2
    )
    print_row("`import tensorflow`", f"{reference:.1f} s")
    run, bindings = (
        directory / "run",
        ("Schedule.eval_every_steps=0", "Evaluation.max_game_frames=4"),
    )
    commands = {
        "train --help": build_command("train", "--help"),
        "train --steps=1": build_train_command("quick", game, run, 1, *bindings),
        "evaluate --episodes=1": build_command("evaluate", run, "--episodes=1"),
        "evaluate --episodes=30": build_command("evaluate", run, "--episodes=30"),
        "play": build_command("play", run, f"--video={directory}/game.mp4"),
    }
    for format, name in (("keras", "model.keras"), ("litert", "model.tflite")):
        flags = f"--format={format}", f"--output={directory / name}"
        commands[f"export {flags[0]}"] = build_command("export", run, *flags)
    for label, arguments in commands.items():
        seconds = measure_seconds(functools.partial(capture_output, arguments))
        print_row(f"`{label}`", f"{seconds:.1f} s", f"{seconds / reference:.2f} of the import")


def benchmark_policy(directory: Path) -> None:
    """Times the shipped Pong policy."""
    policy, rng = api.load_policy("pong"), np.random.default_rng(0)
    emulator = AtariVectorEnv("pong", 16)
    emulator.reset(seed=1)
    reference = 16 / measure_seconds(lambda: emulator.step(rng.integers(6, size=16)), 500)
    del emulator.ale
    print_row("ale-py's vector emulator alone", f"{reference:,.0f} steps/s")
    results = []
    seconds = measure_seconds(lambda: results.append(api.evaluate(policy)))
    speed = results[0].steps / seconds
    print_row(
        "Evaluation, 30 episodes",
        f"{speed:,.0f} steps/s",
        f"{speed / reference:.2f} of the emulator",
    )
    act = functools.partial(policy.act, policy.task.observation_space.sample())
    print_row("`policy.act` on one observation", f"{1000 * measure_seconds(act, 1000):.2f} ms")
    for name, saliency in [("plain.mp4", False), ("saliency.mp4", True), ("plain.gif", False)]:
        play = functools.partial(api.play, policy, directory / name, seconds=20, saliency=saliency)
        seconds = measure_seconds(play)
        print_row(f"20 s of {name}", f"{seconds:.1f} s", f"{20 / seconds:.1f}x real time")


def benchmark_storage(game: str, directory: Path) -> None:
    """Times the replay buffer, checkpoints and export at the sizes of nature.gin."""
    imports.import_quietly("tf_agents")
    from atari_dqn.training.experiment import build_run
    from atari_dqn.training.request import TrainRequest
    from tools.full_replay import fill_store

    algorithm: Any
    with build_run(TrainRequest(("nature.gin",), game=game)) as (_, algorithm, _, _):
        algorithm.initialize()
        seconds = measure_seconds(lambda: algorithm.collect_until(10_000))
        print_row("Warm-up", f"{10_000 / seconds:,.0f} steps/s")
        buffer = algorithm.replay_buffer
        for steps in (10_000, 900_000):
            fill_store(buffer.store, steps)
            seconds = measure_seconds(lambda: buffer.sample_batch(16, 32, 1, 0.99), 50) / 16
            print_row(f"Sampling 32 of {steps:,} steps", f"{seconds * 1e3:.2f} ms")
        state = algorithm.save(directory)
        fill_store(buffer.store, 1_000_000)
        seconds = measure_seconds(lambda: algorithm.save(directory))
        print_row("Saving 100,000 new steps", f"{seconds:.2f} s")
        seconds = measure_seconds(lambda: algorithm.restore(directory, state, 0, 0))
        print_row(f"Restoring 900,000 steps, {buffer.nbytes / 1e6:.0f} MB", f"{seconds:.2f} s")
        export = functools.partial(algorithm.export_policy, directory / "policy")
        print_row("Writing `policy/`", f"{measure_seconds(export, 3):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", default="Seaquest")
    parser.add_argument("--parts", default="commands,policy,storage")
    flags = parser.parse_args()
    print("| Subject | Figure | Ratio |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        if "commands" in flags.parts:
            benchmark_commands(flags.game, Path(directory))
        if "policy" in flags.parts:
            benchmark_policy(Path(directory))
        if "storage" in flags.parts:
            benchmark_storage(flags.game, Path(directory))


if __name__ == "__main__":
    main()
