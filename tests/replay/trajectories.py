import numpy as np
import tensorflow as tf
from tf_agents.trajectories import StepType, Trajectory

from atari_dqn.replay.buffer import FrameReplayBuffer

NUM_ENVS, LENGTH, SHAPE = 3, 20, (1, 2, 4)
SPEC = Trajectory(
    step_type=tf.TensorSpec((), tf.int32),
    observation=tf.TensorSpec(SHAPE, tf.uint8),
    action=tf.TensorSpec((), tf.int64),
    policy_info=(),
    next_step_type=tf.TensorSpec((), tf.int32),
    reward=tf.TensorSpec((), tf.float32),
    discount=tf.TensorSpec((), tf.float32),
)


def create_numbered_steps(rows, seed=0, abandon_at=()):
    """Short episodes with lost lives and truncations. A frame holds 1 + row and 1 + env."""
    rng, steps = np.random.default_rng(seed), []
    step_type, stacks = np.zeros(NUM_ENVS, np.int32), np.zeros((NUM_ENVS, *SHAPE), np.uint8)
    for row in range(rows):
        step_type = step_type * (row not in abandon_at)
        stacks = np.roll(stacks, -1, axis=-1)
        stacks[step_type == StepType.FIRST] = 0
        stacks[:, 0, :, -1] = [[1 + row, 1 + env] for env in range(NUM_ENVS)]
        ends = rng.random(NUM_ENVS) < 0.2
        next_step_type = np.where(step_type == StepType.LAST, 0, 1 + ends).astype(np.int32)
        reward = rng.normal(size=NUM_ENVS).astype(np.float32)
        discount = (rng.random(NUM_ENVS) > 0.2).astype(np.float32)
        action = rng.integers(18, size=NUM_ENVS)
        steps.append(Trajectory(step_type, stacks, action, (), next_step_type, reward, discount))
        step_type = next_step_type
    return steps


def create_buffer(steps, length=LENGTH, **options):
    buffer = FrameReplayBuffer(SPEC, NUM_ENVS, length, seed=0, **options)
    for step in steps:
        buffer.add_batch(step)
    return buffer
