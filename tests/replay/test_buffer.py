import numpy as np
import pytest
import tensorflow as tf
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.policies.random_py_policy import RandomPyPolicy
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import StepType
from tf_agents.utils.common import Checkpointer

from atari_dqn import api
from atari_dqn.algorithms.environment_algorithm import collect_random_observations
from atari_dqn.environments.adapters import BatchedEnvironment
from atari_dqn.environments.atari import Atari
from atari_dqn.replay.buffer import FrameReplayBuffer
from atari_dqn.replay.sampling import Prioritized
from atari_dqn.runs import checkpoints
from atari_dqn.runs.formats import CheckpointManifest
from tests.replay.trajectories import LENGTH, NUM_ENVS, SPEC, create_buffer, create_numbered_steps


def assert_nests_equal(ours, theirs):
    tf.nest.map_structure(np.testing.assert_array_equal, ours, theirs)


def assert_samples_match_naive_buffer(buffer, steps, n, first_row):
    before, action, after = buffer.sample_batch(1, 1500, n, gamma=0.9).transitions
    seen = set()
    for i, (row, env_index) in enumerate(before.observation[:, 0, :, -1].astype(int) - 1):
        seen.add((row, env_index))
        reward, discount, end = 0.0, 1.0, row
        while end < row + n and steps[end + 1].step_type[env_index] != StepType.FIRST:
            reward += discount * steps[end].reward[env_index]
            discount *= 0.9 * steps[end].discount[env_index]
            end += 1
        assert (before.observation[i] == steps[row].observation[env_index]).all()
        assert (after.observation[i] == steps[end].observation[env_index]).all()
        assert action.action[i] == steps[row].action[env_index]
        assert abs(after.reward[i] - reward) < 1e-5
        assert abs(0.9 * after.discount[i] - discount) < 1e-5
    assert seen == {
        (row, env_index)
        for row in range(first_row, len(steps) - n)
        for env_index in range(NUM_ENVS)
        if steps[row + 1].step_type[env_index] != StepType.FIRST
    }


@pytest.mark.parametrize("rows", [7, 20, 23, 71])
@pytest.mark.parametrize("n", [1, 3, 5])
def test_samples_match_a_naive_buffer(rows, n):
    steps = create_numbered_steps(rows, seed=rows + n, abandon_at={4, 60})
    assert_samples_match_naive_buffer(
        create_buffer(steps, max_return_steps=n), steps, n, max(rows - LENGTH, 0)
    )


@pytest.mark.parametrize("period", [3, 11, 41])
def test_samples_survive_resumes_and_chunk_count_stays_bounded(tmp_path, period):
    steps = create_numbered_steps(6 * period, abandon_at=range(0, 300, period))
    for end in range(period, len(steps) + 1, period):
        buffer = create_buffer([], max_return_steps=2)
        for path in checkpoints.list_checkpoints(tmp_path)[-1:]:
            buffer.restore(tmp_path, checkpoints.read_checkpoint(path)[1])
        for step in steps[end - period : end]:
            buffer.add_batch(step)
        earlier = {path: path.stat().st_mtime_ns for path in tmp_path.glob("replay/*")}
        buffer.save(tmp_path, state := checkpoints.AlgorithmState())
        manifest = CheckpointManifest(2, end, 0, 0, state.values, state.replay_chunks, {})
        checkpoints.write_checkpoint(tmp_path, manifest, state.arrays)
        now = {path: path.stat().st_mtime_ns for path in tmp_path.glob("replay/*")}
        assert len(now.items() - earlier.items()) == 1
        assert len(now) <= LENGTH // period + 3
        assert_samples_match_naive_buffer(buffer, steps[:end], 2, max(end - LENGTH, 0))
    assert buffer.store.nbytes == create_buffer(steps).store.nbytes


def test_sampling_is_uniform():
    before, _, _ = (
        create_buffer(create_numbered_steps(50)).sample_batch(1, 50_000, 1, 1.0).transitions
    )
    _, counts = np.unique(before.observation[:, 0, :, -1], axis=0, return_counts=True)
    assert np.abs(counts - counts.mean()).max() < 4.5 * np.sqrt(counts.mean())


@pytest.mark.parametrize("rows", [12, 53])
def test_reads_match_tf_uniform_replay_buffer(rows):
    steps = create_numbered_steps(rows)
    ours, builtin = create_buffer(steps), TFUniformReplayBuffer(SPEC, NUM_ENVS, LENGTH)
    for step in steps:
        builtin.add_batch(step)
    assert ours.num_frames() == builtin.num_frames()
    everything = builtin.gather_all()
    assert_nests_equal(ours.gather_all(), everything)
    for options in [(), (5,), (None, 3), (5, 3), (5, 2, False)]:
        actual, expected = ours.get_next(*options), builtin.get_next(*options)
        assert [np.shape(x) for x in tf.nest.flatten(actual)] == [
            x.shape for x in tf.nest.flatten(expected)
        ]
        np.testing.assert_allclose(actual[1].probabilities, expected[1].probabilities, rtol=1e-6)

    windows, info = next(iter(ours.as_dataset(sample_batch_size=8, num_steps=3)))
    env_indices = windows.observation[..., 0, 1, -1].numpy() - 1
    columns = info.ids.numpy() - ours.store.start
    assert_nests_equal(
        windows, tf.nest.map_structure(lambda x: x.numpy()[env_indices, columns], everything)
    )

    one_pass = ours.as_dataset(single_deterministic_pass=True)
    assert [step.reward for step, _ in one_pass] == everything.reward.numpy().ravel().tolist()
    ours.clear()
    assert ours.num_frames() == 0
    with pytest.raises(ValueError, match="fewer than"):
        ours.get_next()


def test_stacks_without_zero_padding_are_rejected():
    [step] = create_numbered_steps(1)
    with pytest.raises(ValueError, match="padded with zeros"):
        create_buffer([step.replace(observation=step.observation + 1)])


@pytest.mark.parametrize("game", ["Pong", "MsPacman", "UpNDown"])
def test_real_frames_round_trip_in_under_2_kb_per_step(game):
    with BatchedEnvironment(Atari(game), 2) as env:
        policy = RandomPyPolicy(env.time_step_spec(), env.action_spec(), outer_dims=(2,), seed=0)
        buffer = FrameReplayBuffer(tensor_spec.from_spec(policy.trajectory_spec), 2, 1000)
        buffer.initialize(collect_random_observations(env, seed=0))
        steps = []
        PyDriver(env, policy, [buffer.add_batch, steps.append], max_steps=600).run(env.reset())
    played = np.stack([step.observation for step in steps], axis=1)
    np.testing.assert_array_equal(buffer.gather_all().observation, played)
    assert buffer.store.nbytes / buffer.num_frames() < 2000


def test_unstacked_observations_round_trip():
    spec = SPEC.replace(observation=tf.TensorSpec((5,), tf.float32))
    buffer = FrameReplayBuffer(spec, NUM_ENVS, LENGTH, stacked=False)
    vectors = np.random.default_rng(0).normal(size=(10, NUM_ENVS, 5)).astype(np.float32)
    for step, vector in zip(create_numbered_steps(10), vectors, strict=True):
        buffer.add_batch(step.replace(observation=vector))
    np.testing.assert_array_equal(buffer.gather_all().observation, vectors.swapaxes(0, 1))


@pytest.mark.parametrize("row_count", [0, 7, 53])
def test_tf_agents_checkpointer_restores_the_buffer(tmp_path, row_count):
    saved = create_buffer(create_numbered_steps(row_count), sampling=Prioritized())
    Checkpointer(str(tmp_path), replay=saved).save(1)
    restored = create_buffer(create_numbered_steps(3, seed=1), sampling=Prioritized())
    Checkpointer(str(tmp_path), replay=restored).initialize_or_restore()
    assert restored.num_frames() == min(row_count, LENGTH) * NUM_ENVS
    assert_nests_equal(restored.gather_all(), saved.gather_all())


def test_dataset_accepts_the_spec_of_a_loaded_policy():
    policy = api.load_policy("pong")
    greedy = policy.as_tf_agents()
    buffer = FrameReplayBuffer(greedy.collect_data_spec, batch_size=1, max_length=10)
    with BatchedEnvironment(policy.task, seed=1) as env:
        PyDriver(env, greedy, [buffer.add_batch], max_steps=5).run(env.reset())
    steps, _ = next(iter(buffer.as_dataset(sample_batch_size=3, num_steps=2)))
    assert steps.observation.shape == (3, 2, 42, 42, 4)
