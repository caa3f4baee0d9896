import numpy as np
import pytest

from atari_dqn import api
from tests.helpers import build_algorithm
from tools.commands import read_metrics

ON_CATCH = [
    "Experiment.task = @Catch()",
    "Experiment.parallel_games = 16",
    "QModel.convolutions = []",
    "QModel.dense_units = [64]",
    "Dqn.gamma = 0.9",
    "Dqn.optimizer = @Adam()",
    "Adam.learning_rate = 3e-3",
    "Replay.capacity_steps = 4000",
    "Exploration.decay_steps = 2000",
    "Schedule.warmup_steps = 200",
    "Schedule.steps_per_update = 4",
    "Schedule.target_update_steps = 200",
    "Evaluation.episodes = 60",
    "Evaluation.epsilon = 0",
]


@pytest.mark.parametrize(
    ("config", "bindings"),
    [
        ("dueling", ["Dqn.target_tau = 0.05", "Schedule.target_update_steps = 4"]),
        ("qr", ["Quantiles.atoms = 20"]),
        ("munchausen", []),
    ],
)
@pytest.mark.slow
def test_variant_learns_catch(tmp_path, config, bindings):
    api.train(config, root_dir=tmp_path, steps=6000, gin_params=[*ON_CATCH, *bindings])
    assert read_metrics(tmp_path)[-1]["eval_score"] >= 0.9


def test_each_variant_binding_changes_the_updates():
    def compute_losses(*bindings):
        with build_algorithm("nature.gin", *ON_CATCH, *bindings) as algorithm:
            algorithm.initialize()
            return tuple(loss for each in algorithm.train_until(448) for loss in each.losses)

    bindings = [
        "Dqn.target = @DoubleQ()",
        "Dqn.target = @Munchausen()",
        "Dqn.values = @Categorical()",
        "Dqn.values = @Quantiles()",
        "Dqn.target_tau = 0.5",
        "QModel.dueling = True",
        "QModel.noise = 0.5",
        "Replay.sampling = @Prioritized()",
        "Adam.global_clipnorm = 1e-3",
    ]
    base = compute_losses()
    assert compute_losses() == base
    assert len({base, *map(compute_losses, bindings)}) == 1 + len(bindings)


@pytest.mark.slow
def test_rainbow_learns_across_a_resume_and_exports_expected_values(tmp_path):
    for steps in (3000, 6000):
        api.train(
            "rainbow", root_dir=tmp_path, steps=steps, gin_params=[*ON_CATCH, "QModel.noise = 0.5"]
        )
    assert read_metrics(tmp_path)[-1]["eval_score"] >= 0.9

    # Noise explores too little to learn every observation, so use those of its own episodes.
    policy = api.load_policy(tmp_path)
    env = policy.task.make_env(60)
    frames, _ = env.reset(seed=0)
    for remaining_steps in (3, 2, 1, 0):
        value = np.median(policy.q_values(frames).max(axis=1))
        assert value == pytest.approx(0.9**remaining_steps, abs=0.15)
        frames, *_ = env.step(policy.act(frames))
