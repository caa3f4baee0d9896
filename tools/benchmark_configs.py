"""Each config's steps per second beside its arithmetic, and Rainbow beside Dopamine's.

python tools/run.py tools.benchmark_configs
"""

import argparse
import contextlib
import io
import json
import math
import tempfile
from pathlib import Path

from atari_dqn import api
from atari_dqn.config import parsing
from tools.commands import capture_output, list_shipped_configs, measure_speed
from tools.run import ROOT, create_environment

# Dopamine fails to import on the newest JAX, and this JAX has no build for Python 3.14.
_DOPAMINE = ["dopamine-rl==4.1.2", "jax==0.6.2", "flax<0.11", "numpy<2.6", "setuptools"]
_DOPAMINE_PYTHON = "3.13"
_PERIOD = 1024  # Steps, for a config that is as costly as Nature's.
_PERIOD_FACTORS = {
    "data_efficient_rainbow": 0.25,
    "quick": 4,
    "cartpole": 8,
    "reinforce_cartpole": 16,
    "reinforce_catch": 32,
    "attention_catch": 46,
}


def measure_config(config: str, root: Path) -> float:
    period = int(_PERIOD * _PERIOD_FACTORS.get(config, 1))
    bindings = [f"Schedule.log_every_steps={period}", "Schedule.eval_every_steps=0"]
    if "@Reinforce()" not in parsing.find_gin_file(config).read_text():
        bindings += ["Schedule.warmup_steps=128", "Exploration.decay_steps=0"]
    with contextlib.redirect_stdout(io.StringIO()):
        api.train(config, root_dir=root, steps=3 * period, gin_params=bindings)
    return measure_speed(root)


def count_megaflops_per_step(root: Path) -> float | None:
    """Counts a DQN's matrix products. A backward pass counts as two forward ones."""
    settings = json.loads((root / "run.json").read_text())["settings"]
    if "Dqn.batch_size" not in settings:
        return None
    products = 0
    for layer in api.load_policy(root).keras_model.layers:
        if hasattr(layer, "kernel"):
            is_noisy = len(layer.kernel.shape) == 2 and float(settings["QModel.noise"]) > 0
            positions = math.prod(layer.output.shape[1:-1])
            products += (1 + is_noisy) * positions * math.prod(layer.kernel.shape)
    # Double-Q and Munchausen each take one more pass.
    passes = 4 + (settings["Dqn.target"] != "@MaxQ()")
    samples = int(settings["Dqn.batch_size"]) / int(settings["Schedule.steps_per_update"])
    return 2 * products * (1 + passes * samples) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    shipped = [path.stem for path in list_shipped_configs(is_digit_run=False)]
    parser.add_argument("--configs", default=",".join(shipped))
    parser.add_argument("--dopamine", type=Path, help="a Python that already has Dopamine")
    flags = parser.parse_args()
    print("| Config | Steps/s | MFLOP a step | GFLOP/s |\n|---|---|---|---|")
    for config in flags.configs.split(","):
        with tempfile.TemporaryDirectory() as root:
            speed, megaflops = (
                measure_config(config, Path(root)),
                count_megaflops_per_step(Path(root)),
            )
        arithmetic = f"{megaflops:,.0f} | {speed * megaflops / 1e3:.0f}" if megaflops else "|"
        print(f"| `{config}` | {speed:,.0f} | {arithmetic} |", flush=True)
        if config == "rainbow":
            python = flags.dopamine or create_environment(
                ROOT / ".venv-dopamine", _DOPAMINE, version=_DOPAMINE_PYTHON
            )
            script = ROOT / "tools" / "peers" / "dopamine_rainbow.py"
            peer = float(capture_output([str(python), str(script), "Pong", "320"]).split()[-1])
            print(
                f"| Dopamine's Rainbow | {peer:.0f} | ours is {speed / peer:.1f}x | |", flush=True
            )


if __name__ == "__main__":
    main()
