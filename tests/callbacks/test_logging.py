import gc
import io
import json
import re

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from atari_dqn import api
from atari_dqn.callbacks import checkpointing
from tests.helpers import train_catch
from tools.commands import read_metrics


def test_metrics_csv_has_a_row_per_interval(breakout_run):
    rows = read_metrics(breakout_run)
    assert [row["steps"] // 400 for row in rows] == [1, 2, 3]
    last = rows[-1]
    assert (last["steps"], last["frames"], last["updates"]) == (1200, 4800, 50)
    assert last["epsilon"] == pytest.approx(1 - 0.995 * 800 / 30_000)
    assert ["eval_score" in row for row in rows] == [False, True, True]
    assert {"loss", "score", "mean_max_q", "steps_per_second", "replay_steps"} <= set(last)


def test_tensorboard_holds_the_metrics_histograms_and_preview(breakout_run):
    events = EventAccumulator(str(breakout_run / "tensorboard")).Reload()
    rows = read_metrics(breakout_run)
    tags = {"score": "1_score/training", "eval_score": "1_score/evaluation"}
    tags |= {"loss": "4_learning/loss", "replay_steps": "5_system/replay_steps"}
    for name, tag in tags.items():
        logged = {event.step: event.value for event in events.Scalars(tag)}
        assert logged == pytest.approx({row["steps"]: row[name] for row in rows if name in row})
    run = api.load_run(breakout_run)
    lengths = [row["length"] for row in run.episodes if row["steps"] > rows[-2]["steps"]]
    assert events.Scalars("2_episodes/length")[-1].value == pytest.approx(np.mean(lengths))
    spread = np.std([row["score"] for row in run.evaluations[-2:]])
    assert events.Scalars("3_evaluation/std")[-1].value == pytest.approx(spread)
    assert events.Scalars("4_learning/learning_rate")[-1].value == pytest.approx(7e-4)
    assert events.Scalars("4_learning/gradient_norm")[-1].value > 0
    assert {"q_values", "weights/dense_1/kernel"} <= set(events.Tags()["histograms"])
    assert b"    Atari.game = 'Breakout'" in events.Tensors("config")[0].tensor_proto.string_val[0]
    assert events.PluginTagToContent("hparams")
    clip = Image.open(io.BytesIO(events.Images("evaluation")[-1].encoded_image_string))
    assert clip.size == (160, 210)
    assert clip.n_frames > 50


def test_best_policy_has_the_highest_evaluation(breakout_run):
    record = json.loads((breakout_run / "run.json").read_text())
    assert (record["game"], record["seed"], record["status"]) == ("Breakout", 1, "finished")
    best = json.loads((breakout_run / "best_policy" / "policy.json").read_text())
    scored = [
        (r["eval_score"], r["steps"]) for r in read_metrics(breakout_run) if "eval_score" in r
    ]
    assert (best["eval_score"], best["steps"]) == max(scored)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_a_bar_on_a_terminal_and_lines_elsewhere(catch_run, monkeypatch, is_terminal):
    output = io.StringIO()
    output.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stdout", output)
    train_catch(catch_run, steps=1200)
    line = r"1,200/1,200 steps, [\d,]+ steps/s, 00:00 left, score 0\.\d+\n"
    assert bool(re.search(line, output.getvalue())) != is_terminal
    assert bool(re.search(r"\r100% \|.*score 0\.", output.getvalue())) == is_terminal


def test_evaluation_and_export_leak_no_variables(tmp_path, monkeypatch):
    counts, save_checkpoint = [], checkpointing.save_checkpoint

    def save_and_count(context, status):
        save_checkpoint(context, status)
        counts.append(sum(issubclass(type(each), tf.Variable) for each in gc.get_objects()))

    monkeypatch.setattr(checkpointing, "save_checkpoint", save_and_count)
    gc.disable()  # In a long run, the oldest generation is hardly ever collected.
    try:
        train_catch(
            tmp_path, "Schedule.eval_every_steps=200", "Schedule.checkpoint_every_steps=200"
        )
    finally:
        gc.enable()
    assert counts[1] >= counts[2] >= counts[3]
