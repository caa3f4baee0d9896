"""Prints Stable-Baselines3's steps per second on a workload. Runs in the peers' environment.

stable_baselines3_dqn.py WORKLOAD GAME STEPS NUM_ENVS in-process|processes TORCH_THREADS
"""

import sys
import tempfile
import time
from typing import Any

import ale_py  # noqa: F401  Registers the env.
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack


def measure_training(env: Any, steps: int, policy: str, **options: Any) -> float:
    with tempfile.TemporaryDirectory() as logs:
        model = DQN(
            policy,
            env,
            buffer_size=20_000,
            learning_starts=256,
            train_freq=1,
            exploration_initial_eps=0.1,
            exploration_final_eps=0.1,
            tensorboard_log=logs,
            **options,
        )
        model.learn(512)
        started = time.perf_counter()
        model.learn(steps, reset_num_timesteps=False)
        return steps / (time.perf_counter() - started)


def measure_nature(env: Any, steps: int) -> float:
    updates = env.num_envs // 4
    return measure_training(env, steps, "CnnPolicy", batch_size=32, gradient_steps=updates)


def measure_cartpole(env: Any, steps: int) -> float:
    """Its DQN lacks cartpole.gin's layer norm, dueling head and double-Q pass, so it does less."""
    options = {"batch_size": 128, "n_steps": 20, "policy_kwargs": {"net_arch": [128, 128]}}
    return measure_training(env, steps, "MlpPolicy", gradient_steps=env.num_envs // 16, **options)


def measure_act(env: Any, steps: int) -> float:
    model, observation = DQN("CnnPolicy", env, buffer_size=1), env.reset()[0]
    model.predict(observation, deterministic=True)
    started = time.perf_counter()
    for _ in range(steps):
        model.predict(observation, deterministic=True)
    return steps / (time.perf_counter() - started)


def measure_evaluate(env: Any, steps: int) -> float:
    """Runs 30 episodes, each truncated at `steps` / 30 steps."""
    model = DQN("CnnPolicy", env, buffer_size=1)
    started = time.perf_counter()
    _, lengths = evaluate_policy(model, env, 30, return_episode_rewards=True)
    return sum(lengths) / 4 / (time.perf_counter() - started)  # It counts frames.


def main(workload: str, game: str, steps: int, num_envs: int, processes: bool) -> None:
    options: dict[str, Any] = {
        "seed": 1,
        "vec_env_cls": SubprocVecEnv if processes else DummyVecEnv,
        "vec_env_kwargs": {"start_method": "fork"} if processes else None,
    }
    if workload == "evaluate":
        options["env_kwargs"] = {"max_num_frames_per_episode": 4 * steps // 30}
        options["wrapper_kwargs"] = {"terminal_on_life_loss": False}
    if workload == "cartpole":
        env = make_vec_env("CartPole-v1", num_envs, **options)
    else:
        env = VecFrameStack(make_atari_env(f"ale_py:{game}NoFrameskip-v4", num_envs, **options), 4)
    measure = {
        "nature": measure_nature,
        "cartpole": measure_cartpole,
        "act": measure_act,
        "evaluate": measure_evaluate,
    }[workload]
    print(measure(env, steps))
    env.close()


if __name__ == "__main__":
    workload, game, steps, num_envs, mode, torch_threads = sys.argv[1:]
    torch.set_num_threads(int(torch_threads))
    main(workload, game, int(steps), int(num_envs), mode == "processes")
