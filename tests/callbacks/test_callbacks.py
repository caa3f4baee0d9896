import math
import shutil

import gin
import numpy as np
import pandas
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from atari_dqn import api
from atari_dqn.callbacks import Callback
from tests.helpers import CATCH, build_algorithm, train_catch
from tools.kill_test import check_counts


@gin.configurable
class CountEpisodes(Callback):
    def __init__(self, stop_at=math.inf):
        self.count, self._stop_at = 0, stop_at

    def on_episode_end(self, context, episode):
        self.count += 1
        context.log_scalar("episode_total", self.count)
        if self.count >= self._stop_at:
            context.request_stop()

    def get_state(self):
        return {"count": self.count}

    def set_state(self, state):
        self.count = state["count"]


def test_callback_logs_stops_and_keeps_its_state(tmp_path, capsys):
    train_catch(tmp_path, "Schedule.eval_every_steps = 1e6", callbacks=CountEpisodes(stop_at=100))
    run = api.load_run(tmp_path)
    assert (run.record.status, run.record.steps) == ("finished", 448)  # The iteration's end.
    assert run.eval_score == api.evaluate(tmp_path).mean_score
    train_catch(tmp_path)
    assert "is finished, at 448 steps" in capsys.readouterr().out

    train_catch(tmp_path, "Experiment.callbacks = [@CountEpisodes()]", steps=1200)
    run = api.load_run(tmp_path)
    metrics = pandas.DataFrame(run.metrics)
    assert metrics["episode_total"].tolist() == metrics["games"].cumsum().tolist()
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert events.Scalars("custom/episode_total")[-1].value == len(run.episodes) == 1200 // 32 * 8


def test_stop_at_score_and_keep_policies(tmp_path):
    bindings = [
        "Experiment.callbacks = [@StopAtScore(), @KeepPolicies()]",
        "StopAtScore.score = 0.5",
    ]
    bindings += ["Schedule.eval_every_steps = 500", "Evaluation.episodes = 30"]
    run = api.load_run(train_catch(tmp_path, *bindings, steps=20_000))
    scores = {
        row["steps"]: row["eval_score"] for row in run.metrics if row["eval_score"] is not None
    }
    *earlier, last = scores.values()
    assert max(earlier) < 0.5 <= last and run.record.steps == max(scores)
    kept = sorted((tmp_path / "policies").iterdir())
    assert [int(path.name.removeprefix("step-")) for path in kept] == list(scores)
    assert api.evaluate(kept[0]).mean_score == pytest.approx(earlier[0])


@pytest.mark.parametrize("name", ["score", "=1+1", "learning_rate"])
def test_invalid_scalar_name_is_rejected(catch_run, name):
    class LogAtStart(Callback):
        def on_training_start(self, context):
            context.log_scalar(name, 1)

    with pytest.raises(api.UserError, match="Cannot log a scalar"):
        train_catch(catch_run, steps=1010, callbacks=[LogAtStart()])


def test_episode_logs_drop_the_rows_after_the_checkpoint(catch_run, tmp_path):
    backup = shutil.copytree(catch_run / "checkpoints", tmp_path / "backup")
    record = (catch_run / "run.json").read_bytes()
    train_catch(catch_run, "Schedule.eval_every_steps = 200", steps=1400)
    # As if the process had been killed just before that checkpoint.
    shutil.rmtree(catch_run / "checkpoints")
    backup.rename(catch_run / "checkpoints")
    (catch_run / "run.json").write_bytes(record)
    train_catch(catch_run, "Schedule.eval_every_steps = 1200", steps=1200)
    check_counts(catch_run, 1200)

    run, result = api.load_run(catch_run), api.evaluate(catch_run)
    assert [row["score"] for row in run.evaluations[4:]] == result.scores
    assert {(row["length"], row["truncated"]) for row in run.episodes + run.evaluations} == {
        (4, False)
    }
    total = sum(row["score"] * row["games"] for row in run.metrics)
    assert sum(row["score"] for row in run.episodes) == pytest.approx(total)


def test_loaded_replay_is_a_dataset_of_the_runs_steps(breakout_run):
    run = api.load_run(breakout_run)
    replay = run.load_replay(seed=0)
    assert replay.num_frames() == run.metrics[-1]["replay_steps"]
    steps = replay.gather_all()
    assert np.count_nonzero(steps.next_step_type == 2) == len(run.episodes) > 0
    pairs, _ = next(iter(replay.as_dataset(sample_batch_size=4, num_steps=2)))
    assert pairs.observation.shape == (4, 2, 42, 42, 4)


def test_learning_rate_factors_follow_the_steps():
    with build_algorithm(
        CATCH, "Dqn.learning_rate_factors = [(300, 1), (500, 0.5), (501, 0)]"
    ) as algorithm:
        algorithm.initialize()
        rates = []
        for stop_step in (200, 400, 600):
            list(algorithm.train_until(stop_step))
            rates.append(algorithm.compute_metrics()["learning_rate"])
        weights = algorithm.model.get_weights()
        list(algorithm.train_until(700))
        np.testing.assert_equal(algorithm.model.get_weights(), weights)
    assert rates == pytest.approx([2e-3, 2e-3 * (1 - 0.5 * 104 / 200), 0])
