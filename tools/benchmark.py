"""Steps per second beside Stable-Baselines3, on training, acting and evaluation.

python tools/run.py tools.benchmark

nature     Nature's preprocessing and network, batch 32, an update every 4 steps, epsilon 0.1
float32    the same without bfloat16; full: with a full replay; tf_agents: TF-Agents' own classes
cartpole   cartpole.gin's network, batch and update period
act        one observation through Nature's network
evaluate   30 episodes of up to --steps steps with that network, from the call to its return
quick      quick.gin from the command to its exit, in Stable-Baselines3's steps on `nature`

The two sides run in turn, each with all cores. Training is timed after warm-up and tracing.
"""

import argparse
import functools
import itertools
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import joblib

from atari_dqn import api
from tools.commands import (
    build_train_command,
    capture_output,
    measure_seconds,
    measure_training,
    read_metrics,
)
from tools.run import ROOT, create_environment

if TYPE_CHECKING:
    from atari_dqn.policies.policy import Policy

_PEER_PACKAGES = ["torch", "stable-baselines3", "ale-py", "opencv-python-headless", "tensorboard"]
_CORES = joblib.cpu_count()
# Each is the number of environments, where they run, and torch's threads.
_PEER_SETTINGS = {
    "nature": [(16, "in-process", _CORES), (32, "in-process", _CORES), (8, "processes", _CORES)],
    "cartpole": [(16, "in-process", 1), (16, "in-process", _CORES), (64, "in-process", 1)],
    "act": [(1, "in-process", 1), (1, "in-process", _CORES)],
    "evaluate": [(15, "in-process", _CORES), (15, "processes", _CORES), (15, "processes", 1)],
}
_STEP_FACTORS = {"nature": 1, "cartpole": 16, "act": 1, "evaluate": 30}
_FIRST_QUICK_SEED = 41  # quick.gin was tuned on lower ones.


def measure_peer(python: Path, workload: str, game: str, steps: int, setting: tuple) -> float:
    script = ROOT / "tools" / "peers" / "stable_baselines3_dqn.py"
    arguments = python, script, workload, game, steps, *setting
    return float(capture_output(list(map(str, arguments))).split()[-1])


def measure_builtin_tf_agents(game: str, steps: int) -> float:
    arguments = [sys.executable, "-m", "tools.peers.builtin_tf_agents", game, str(steps)]
    return float(capture_output(arguments).split()[-1])


@functools.cache
def load_untrained_policy(game: str) -> Policy:
    with tempfile.TemporaryDirectory() as root:
        bindings = "Schedule.eval_every_steps=0", "Evaluation.epsilon=0"
        capture_output(build_train_command("nature", game, Path(root), 1, *bindings))
        return api.load_policy(root)


def measure_act(game: str, steps: int) -> float:
    policy = load_untrained_policy(game)
    act = functools.partial(policy.act, policy.task.observation_space.sample())
    act()
    return 1 / measure_seconds(act, steps)


def measure_evaluate(game: str, steps: int) -> float:
    policy, results = load_untrained_policy(game), []
    evaluate = functools.partial(api.evaluate, policy, max_game_frames=4 * steps // 30)
    seconds = measure_seconds(lambda: results.append(evaluate()))
    return results[0].steps / seconds


def measure_quick(game: str, seed: int, runs_directory: Path) -> float:
    """Returns runs per second."""
    root = Path(tempfile.mkdtemp(prefix=f"seed{seed}_", dir=runs_directory))
    command = [*build_train_command("quick", game, root, None), f"--seed={seed}"]
    seconds = measure_seconds(lambda: capture_output(command))
    score = read_metrics(root)[-1]["eval_score"]
    print(f"Seed {seed}: score {score:.1f} in {seconds:.0f} s", file=sys.stderr)
    return 1 / seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--game", default="Pong")
    parser.add_argument("--rounds", type=int, default=5, help="how often each side runs")
    parser.add_argument("--steps", type=int, default=1024, help="the peer's steps on `nature`")
    parser.add_argument("--subjects", default="nature,cartpole,act,evaluate")
    parser.add_argument("--peers", type=Path, help="a Python that already has the peers")
    flags = parser.parse_args()
    python = flags.peers or create_environment(ROOT / ".venv-peers", _PEER_PACKAGES)
    game, seeds = flags.game, itertools.count(_FIRST_QUICK_SEED)

    def measure_nature(steps: int, *bindings: str) -> float:
        return measure_training("nature", game, steps, *bindings)

    full_replay = "import tools.full_replay", "Replay.buffer=@FullReplayBuffer"
    subjects: dict[str, Callable[[int], float]] = {
        "nature": measure_nature,
        "float32": lambda steps: measure_nature(steps, "Hardware.precision='float32'"),
        "full": lambda steps: measure_nature(steps, *full_replay),
        "tf_agents": functools.partial(measure_builtin_tf_agents, game),
        "cartpole": functools.partial(measure_training, "cartpole", None),
        "act": functools.partial(measure_act, game),
        "evaluate": functools.partial(measure_evaluate, game),
        "quick": lambda _: measure_quick(game, next(seeds), Path(runs_directory)),
    }
    print("| Subject | Ours, steps/s | The peer's | Its setting | Ratio | Range |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as runs_directory:
        for name in flags.subjects.split(","):
            workload = name if name in _PEER_SETTINGS else "nature"
            steps = flags.steps * _STEP_FACTORS[workload]
            measure = functools.partial(measure_peer, python, workload, game)
            best = max(_PEER_SETTINGS[workload], key=functools.partial(measure, steps // 2))
            rounds = [(subjects[name](steps), measure(steps, best)) for _ in range(flags.rounds)]
            ratios = [peer / ours if name == "quick" else ours / peer for ours, peer in rounds]
            ours, peer = map(statistics.median, zip(*rounds, strict=True))
            print(
                f"| {name} | {ours:.4g} | {peer:.4g} | {best} | {statistics.median(ratios):,.2f} | "
                f"{min(ratios):,.2f} to {max(ratios):,.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
