"""Prints the steps per second of TF-Agents' built-in network, agent, replay and driver.

Only the environment is ours, since TF-Agents' own Atari suite needs a Gym that no longer installs.
"""

import sys
import time

from atari_dqn.runtime import imports


def main(game: str, steps: int, num_envs: int = 16) -> None:
    imports.import_quietly("tf_agents")
    import tensorflow as tf
    from tf_agents.agents.dqn.dqn_agent import DqnAgent
    from tf_agents.drivers.py_driver import PyDriver
    from tf_agents.networks.q_network import QNetwork
    from tf_agents.policies.py_tf_eager_policy import PyTFEagerPolicy
    from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer

    from atari_dqn.environments.adapters import BatchedEnvironment
    from atari_dqn.environments.atari import Atari

    with BatchedEnvironment(Atari(game), num_envs, seed=1, threads=2) as env:
        # Unbounded, because TF-Agents cannot sample a 0..255 spec under NumPy 2.
        frames = tf.TensorSpec(env.observation_spec().shape, tf.uint8)
        network = QNetwork(
            frames,
            env.action_spec(),
            preprocessing_layers=tf.keras.layers.Rescaling(1 / 255),
            conv_layer_params=[(32, 8, 4), (64, 4, 2), (64, 3, 1)],
            fc_layer_params=[512],
        )
        networks = network, network.copy()
        for each in networks:
            output, _ = each(tf.zeros((1, *frames.shape), tf.uint8))
            each._network_output_spec = tf.TensorSpec(output.shape[1:])
        agent = DqnAgent(
            env.time_step_spec(),
            env.action_spec(),
            q_network=networks[0],
            target_q_network=networks[1],
            optimizer=tf.compat.v1.train.RMSPropOptimizer(2.5e-4, 0.95, 0, 1e-5, centered=True),
            epsilon_greedy=0.1,
            target_update_period=2500,
            gamma=0.99,
        )
        replay = TFUniformReplayBuffer(agent.collect_data_spec, num_envs, max_length=1000)
        policy = PyTFEagerPolicy(agent.collect_policy, True, batch_time_steps=False)

        @tf.function
        def add_batch(step: object) -> None:
            replay.add_batch(step)

        driver = PyDriver(env, policy, [add_batch], max_steps=1)
        update = tf.function(lambda: agent.train(replay.get_next(32, num_steps=2)[0]))

        def train(steps: int) -> None:
            for _ in range(steps // num_envs):
                driver.run(env.current_time_step())
                for _ in range(num_envs // 4):
                    update()

        env.reset()
        for _ in range(16):
            driver.run(env.current_time_step())
        train(128)
        started = time.perf_counter()
        train(steps)
        print(steps / (time.perf_counter() - started))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
