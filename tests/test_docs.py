import importlib
import inspect
import re
import subprocess
import sys

import pytest

from atari_dqn import api
from atari_dqn.config import parsing, validation
from atari_dqn.config.resolution import apply_statements
from atari_dqn.policies.policy import Policy
from atari_dqn.training.experiment import Experiment
from tests.helpers import ROOT
from tools.commands import read_metrics


def read_code_blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert found
    return found


def test_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in read_code_blocks("python.md", "python"):
        exec(block, names)
    assert (tmp_path / "boxing.keras").exists()


def test_extending_examples_run(tmp_path, capsys):
    parts, ideas, script = read_code_blocks("extending.md", "python")
    (tmp_path / "my_parts.py").write_text(parts)
    (tmp_path / "my_ideas.py").write_text(ideas)
    small_run = ["Experiment.parallel_games = 2", "Evaluation.episodes = 1"]
    small_run += ["Evaluation.max_game_frames = 40"]
    runs = []
    for index, config in enumerate(read_code_blocks("extending.md", "gin")):
        (path := tmp_path / f"{index}.gin").write_text(config)
        bindings = small_run + ["Schedule.warmup_steps = 32"] * (index < 2)
        bindings += ["QModel.start_at_zero = False"] * (index == 1)
        runs += [api.train(path, root_dir=tmp_path / str(index), steps=64, gin_params=bindings)]
    rows = [read_metrics(run)[-1] for run in runs]
    assert [row["updates"] for row in rows] == [2, 2, 4]
    assert api.load_policy(runs[0]).keras_model.count_params() == 5 * 32 + 33 * 2
    assert rows[1]["smoothness"] > 0
    assert api.load_run(runs[1]).record.settings["Boltzmann.final_epsilon"] == "0.005"
    capsys.readouterr()
    exec(script, {})
    losses = capsys.readouterr().out.split()
    assert len(losses) == 3 and all(0 < float(loss) < 1 for loss in losses)


def test_study_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    module, *blocks, _ = read_code_blocks("study.md", "python")
    (tmp_path / "idea.py").write_text(module)
    (tmp_path / "idea.gin").write_text(*read_code_blocks("study.md", "gin"))
    names = {}
    for block in blocks:
        exec(block, names)
    output = capsys.readouterr().out
    assert "  2. penalized_loss.weight=" in output and "kept foreground, convolution_1" in output
    assert (
        output.count("epsilon 0.01, at most 200 frames, up to 30 no-ops, sticky actions 0.25") == 2
    )
    assert names["run"].metrics[-1]["penalty"] > 0
    assert (
        "P(Fine-tuned > Base)" in (tmp_path / "figures/probability_of_improvement.csv").read_text()
    )


@pytest.mark.slow
def test_optuna_example_runs(tmp_path):
    (tmp_path / "search.py").write_text(read_code_blocks("study.md", "python")[-1])
    output = subprocess.check_output([sys.executable, "search.py"], cwd=tmp_path, text=True)
    assert output.splitlines()[-1].startswith("{'rate': ")
    assert len(list(tmp_path.glob("runs/optuna/*/policy"))) == 4


def test_api_reference_has_each_signature():
    reference = (ROOT / "docs" / "api.md").read_text()
    for name in set(api.__all__) - {"UserError"}:
        [arguments] = re.findall(rf"\| `{name}\((.*?)\)`", reference)
        assert re.findall(r"\w+", arguments) == list(
            inspect.signature(getattr(api, name)).parameters
        )


def test_gin_example_loads():
    [example] = read_code_blocks("settings.md", "gin")
    with apply_statements(parsing.parse_text(example)):
        assert Experiment().schedule.total_steps == 2_000_000


def test_manual_lists_every_setting_and_no_other():
    importlib.import_module("atari_dqn.digits.experiment")
    listed = re.findall(r"`([A-Z]\w+\.\w+)`", (ROOT / "docs" / "settings.md").read_text())
    assert set(listed) == set(validation.list_builtin_settings())


def test_api_signatures_can_be_inspected():
    assert "Result" in str(inspect.signature(api.evaluate))
    assert "PyPolicy" in str(inspect.signature(Policy.as_tf_agents))
