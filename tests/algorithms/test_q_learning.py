import functools
import itertools

import numpy as np
import pytest
import tensorflow as tf

from atari_dqn import api
from atari_dqn.config.schedule import Schedule
from tests.helpers import CATCH, build_algorithm, train_catch
from tools.commands import read_metrics


def test_nature_target_period_is_2500_updates():
    schedule = Schedule()
    assert [u for u in range(1, 6000) if schedule.is_target_update_due(u)] == [2500, 5000]


@pytest.mark.parametrize("num_envs", [1, 3, 16])
def test_target_is_copied_at_its_steps_when_periods_do_not_divide(num_envs):
    bindings = [f"Experiment.parallel_games = {num_envs}", "Schedule.total_steps = 300"]
    bindings += ["Schedule.warmup_steps = 41", "Schedule.steps_per_update = 7"]
    with build_algorithm(CATCH, *bindings, "Schedule.target_update_steps = 50") as algorithm:
        learner, train, copied_after = algorithm.learner, algorithm.learner.train, []

        def train_one_by_one(*batches):
            results = []
            for first in range(0, len(batches[1]), 32):
                results += [
                    train(*tf.nest.map_structure(lambda x, i=first: x[i : i + 32], batches))
                ]
                pairs = zip(learner.online.variables, learner.target.variables, strict=True)
                if all(np.array_equal(online, target) for online, target in pairs):
                    copied_after.append(int(learner.agent.train_step_counter))
            return tf.nest.map_structure(lambda *arrays: np.concatenate(arrays), *results)

        learner.train = train_one_by_one
        algorithm.initialize()
        for stop_step in (110, 220, 300):
            list(algorithm.train_until(stop_step))
    assert (algorithm.steps, algorithm.updates) == (300, (300 - 41) // 7)
    assert copied_after == [(step - 41) // 7 for step in range(50, 301, 50)]


def test_all_schedules_count_steps_and_not_resets():
    bindings = ["Replay.sampling = @Prioritized()", "Prioritized.anneal_steps = 1000"]
    with build_algorithm(CATCH, *bindings, "Dqn.later_return_steps = [(500, 3)]") as algorithm:
        buffer, sample_batch, samples = (
            algorithm.replay_buffer,
            algorithm.replay_buffer.sample_batch,
            {},
        )

        def record_batch(*arguments):
            batch = samples[algorithm.steps] = sample_batch(*arguments)
            leaves = buffer.sampler._get_leaves(*batch.info[:2])[:32]
            priorities = buffer.sampler._tree.leaves[leaves]
            beta = 0.4 + 0.6 * algorithm.steps / 1000
            expected = (priorities / priorities.min()) ** -beta
            np.testing.assert_allclose(batch.info.weights[:32], expected, rtol=1e-5)
            return batch

        buffer.sample_batch = record_batch
        algorithm.initialize()
        list(algorithm.train_until(700))
    for step, batch in samples.items():
        is_multi_step = np.isclose(batch.transitions.next_time_step.discount, 0.81).any()
        assert is_multi_step == (step >= 500)


def test_dqn_learns_the_exact_q_values_of_catch(tmp_path):
    @functools.cache
    def compute_exact_q(row, ball, paddle):
        values = []
        for move in (-1, 0, 1):
            moved = min(max(paddle + move, 0), 4)
            values.append(
                float(moved == ball)
                if row == 3
                else 0.9 * max(compute_exact_q(row + 1, ball, moved))
            )
        return values

    root = train_catch(
        tmp_path,
        "QModel.convolutions = [(32, 3, 1)]",
        "QModel.dense_units = [128]",
        "Dqn.average_updates = 300",
        "Exploration.final_epsilon = 1",
        "Replay.capacity_steps = 1e4",
        "Schedule.checkpoint_every_steps = 1e6",
        "Schedule.eval_every_steps = 1e6",
        "Evaluation.episodes = 50",
        steps=12_000,
    )
    states = list(itertools.product(range(4), range(5), range(5)))
    screens = np.zeros((len(states), 5, 5, 1), np.uint8)
    for screen, (row, ball, paddle) in zip(screens, states, strict=True):
        screen[row, ball] = screen[4, paddle] = 255
    learned = api.load_policy(root).q_values(screens)
    np.testing.assert_allclose(learned, [compute_exact_q(*state) for state in states], atol=0.05)
    assert read_metrics(root)[-1]["eval_score"] == 1


def test_seed_sets_the_weights_the_episodes_the_exploration_and_the_samples():
    def list_random_values(seed):
        with build_algorithm(CATCH, f"Experiment.seed = {seed}") as algorithm:
            algorithm.initialize()
            values = algorithm.model.get_weights()[0], algorithm.env.current_time_step().observation
            rngs = algorithm.collect_policy.rng, algorithm.replay_buffer.rng
            return [*(array.tobytes() for array in values), *(rng.random() for rng in rngs)]

    first, again, other = map(list_random_values, (1, 1, 2))
    assert first == again
    assert all(a != b for a, b in zip(first, other, strict=True))


def test_tf_uniform_replay_buffer_trains_and_cannot_resume(tmp_path):
    train_catch(tmp_path, "Replay.buffer = @TFUniformReplayBuffer")
    last = read_metrics(tmp_path)[-1]
    assert (last["updates"], last["replay_steps"]) == (225, 800)
    with pytest.raises(api.UserError, match="replay buffer is not saved"):
        train_catch(tmp_path, "Replay.buffer = @TFUniformReplayBuffer", steps=2000)
