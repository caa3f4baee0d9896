"""Whether attention matters: a Catch policy with its own glimpse locations, and with others.

python tools/run.py tools.attention runs/catch_attention_catch_seed1
"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np

from atari_dqn import api

_EPISODE_COUNT = 1000

LocationRule = Callable[[np.ndarray, np.random.Generator], np.ndarray]
LOCATION_RULES: dict[str, LocationRule] = {
    "its own": lambda chosen, rng: chosen,
    "fixed at the centre": lambda chosen, rng: np.zeros_like(chosen),
    "fixed at the bottom": lambda chosen, rng: np.broadcast_to([0.75, 0], chosen.shape),
    "moved at random": lambda chosen, rng: rng.uniform(-1, 1, chosen.shape),
}


def run_episodes(policy: Any, select_location: LocationRule) -> tuple[float, np.ndarray]:
    """Returns the catch rate, and the mean distance in pixels from glimpse to ball at each step."""
    env, rng = policy.task.make_env(_EPISODE_COUNT), np.random.default_rng(0)
    frames, _ = env.reset(seed=0)
    state = {
        name: np.stack([zeros] * _EPISODE_COUNT) for name, zeros in policy.initial_state().items()
    }
    distances = []
    while True:
        state = policy.run(frames, state | {"location": select_location(state["location"], rng)})
        rows, columns = state["glimpse_centre"].T - 0.5
        distances.append(np.hypot(rows - env.ball_row, columns - env.ball_columns).mean())
        frames, rewards, terminated, *_ = env.step(state["action"])
        if terminated.all():
            return float(rewards.mean()), np.array(distances)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    print("| Run | Glimpse | Caught | Pixels to the ball | In the last 5 steps |")
    for run in parser.parse_args().runs:
        policy = api.load_policy(run)
        for name, rule in LOCATION_RULES.items():
            rate, distances = run_episodes(policy, rule)
            overall, final = distances.mean(), distances[-5:].mean()
            print(f"| {run} | {name} | {rate:.1%} | {overall:.1f} | {final:.1f} |")


if __name__ == "__main__":
    main()
