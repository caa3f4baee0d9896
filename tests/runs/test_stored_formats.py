"""The runs in tests/data were written by earlier releases. Never regenerate them."""

import json
import shutil

import gymnasium
import numpy as np
import pytest

from atari_dqn import api
from atari_dqn.runs import checkpoints
from tests.helpers import DATA, edit_json, read_json, read_latest_checkpoint
from tools.commands import read_metrics


class Planes(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)
    observation_space = gymnasium.spaces.Box(0, 1, (2, 5, 5), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation = self.np_random.integers(2, size=(2, 5, 5), dtype=np.uint8)
        return self.observation, {}

    def step(self, action):
        return self.observation, float(action == self.observation[0, 0, 0]), True, False, {}


gymnasium.register("Planes-v0", Planes)


@pytest.mark.parametrize("stored", sorted(DATA.glob("run_format_*")), ids=lambda path: path.name)
def test_stored_run_evaluates_reports_and_resumes_with_every_value(tmp_path, stored):
    root = shutil.copytree(stored, tmp_path / "run")
    rows, arrays = read_metrics(root), read_latest_checkpoint(root)
    steps, frames = (
        rows[-1]["steps"],
        np.ones(api.load_policy(root).task.observation_space.shape, "u1"),
    )
    outputs = (policy := api.load_policy(root)).run(frames, policy.initial_state())
    assert api.evaluate(root).mean_score == rows[-1]["eval_score"]
    assert f"{steps} steps" in api.report(root, tmp_path / "report.html")[0]

    assert api.load_run(root).eval_score == rows[-1]["eval_score"]

    # Finishing at the same step saves what was restored.
    edit_json(root / "run.json", status="interrupted")
    api.train(root / "config.gin", root_dir=root)
    saved = read_latest_checkpoint(root)
    old, new = (json.loads(each.pop("manifest").tobytes()) for each in (arrays, saved))
    np.testing.assert_equal(saved, arrays)
    np.testing.assert_allclose(
        api.load_policy(root).run(frames, policy.initial_state())[name := max(outputs)],
        outputs[name],
        atol=1e-6,
    )
    assert read_metrics(root) == rows
    if old["format_version"] == 2:
        for manifest in (old, new):
            del manifest["seconds"], manifest["callbacks"]["metrics"]["state"]["event_file_sizes"]
        assert new == old
    else:
        counters, rngs = old["state"]["tally"], old["state"]["generators"]
        assert (new["steps"], new["updates"]) == (counters["steps"], counters["updates"])
        assert new["seconds"] >= counters["seconds"]
        assert new["replay_chunks"] == old["replay_files"]
        assert {x: new["algorithm"][f"{x}_rng"] for x in rngs} == rngs
        assert new["callbacks"]["progress"]["state"]["scores"] == counters["recent_scores"]
        sizes = new["callbacks"]["metrics"]["state"]["event_file_sizes"]
        assert sizes.items() > old["state"]["marks"]["event_file_sizes"].items()

    api.train(root / "config.gin", root_dir=root, steps=steps + 100)
    *earlier, last = read_metrics(root)
    assert api.load_run(root).eval_score == last["eval_score"]
    assert earlier == rows and last["updates"] > rows[-1]["updates"]
    assert "reinforce" in stored.name or last["replay_steps"] > rows[-1]["replay_steps"]


def test_format_1_run_has_the_settings_of_an_equal_new_run(tmp_path):
    old = shutil.copytree(DATA / "run_format_1_variants", tmp_path / "runs" / "old")
    api.train(old / "config.gin", root_dir=tmp_path / "runs" / "new", seed=2)
    assert len(api.report(tmp_path / "runs", tmp_path / "report.html")) == 1


def test_format_1_interval_sums_migrate(tmp_path):
    arrays = read_latest_checkpoint(DATA / "run_format_1")
    manifest = json.loads(arrays["manifest"].tobytes())
    period = {"games": 1, "score": 2.0, "updates": 3, "loss": 4.0, "training_seconds": 5.0}
    steps = {"evaluated_at": 7, "logged_at": 8, "saved_at": 9}
    manifest["state"]["tally"] |= {"period": period | {"eval_score": 6.0}, **steps}
    np.savez(tmp_path / "step.npz", manifest=np.frombuffer(json.dumps(manifest).encode(), "u1"))
    callbacks = checkpoints.read_checkpoint(tmp_path / "step.npz")[0].callbacks
    assert [callbacks[x].last_step for x in ("evaluation", "metrics", "checkpoint")] == [7, 8, 9]
    expected = {"episode_count": 1, "score_sum": 2, "update_count": 3, "loss_sum": 4}
    expected |= {"training_seconds": 5, "scalars": {"eval_score": 6}}
    assert {name: callbacks["metrics"].state[name] for name in expected} == expected


def test_record_with_a_missing_key_is_rejected(catch_run):
    metadata = read_json(path := catch_run / "policy" / "policy.json")
    del metadata["steps"]
    path.write_text(json.dumps(metadata))
    with pytest.raises(api.UserError, match="missing required field `steps`"):
        api.load_policy(catch_run)
