"""Prints the steps per second of Dopamine's Rainbow. Runs in an environment of its own."""

import sys
import time
from typing import Any
from unittest import mock

import ale_py
import gin
import gymnasium

_SETTINGS = """
JaxDQNAgent.update_horizon = 3
JaxDQNAgent.min_replay_history = 256
ReplayBuffer.max_capacity = 20_000
ReplayBuffer.batch_size = 32
PrioritizedSamplingDistribution.max_capacity = 20_000
"""


def main(game: str, steps: int) -> None:
    # Dopamine imports this without depending on it, for wrappers that are not used here.
    sys.modules["baselines"] = sys.modules["baselines.common"] = mock.MagicMock()
    from dopamine.jax.agents.full_rainbow.full_rainbow_agent import JaxFullRainbowAgent

    gymnasium.register_envs(ale_py)
    env: Any = gymnasium.wrappers.AtariPreprocessing(
        gymnasium.make(f"ALE/{game}-v5", frameskip=1), noop_max=0, grayscale_newaxis=True
    )
    gin.parse_config(_SETTINGS)
    agent = JaxFullRainbowAgent(int(env.action_space.n), seed=1)
    action = agent.begin_episode(env.reset(seed=1)[0])

    def run_steps(steps: int) -> None:
        nonlocal action
        for _ in range(steps):
            screen, reward, terminated, *_ = env.step(action)
            if terminated:
                agent.end_episode(reward)
                action = agent.begin_episode(env.reset()[0])
            else:
                action = agent.step(reward, screen)

    run_steps(320)
    started = time.perf_counter()
    run_steps(steps)
    print(steps / (time.perf_counter() - started))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
