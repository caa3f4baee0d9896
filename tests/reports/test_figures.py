import csv
import json

import numpy as np
import pytest
import scipy.stats

from atari_dqn import api
from atari_dqn.evaluation import reference_scores
from atari_dqn.reports.figure_data import Study
from atari_dqn.reports.run_groups import read_groups
from tests.helpers import DATA

RECORD = json.loads((DATA / "run_format_1" / "run.json").read_text())
GAMES = ["Breakout", "Pong", "Qbert"]


def write_runs(directory, scores_by_game, is_atari=True):
    """Each run has half its final score at 250,000 steps, and all of it at 500,000."""
    for game, scores in scores_by_game.items():
        for seed, score in enumerate(scores):
            (path := directory / game / str(seed)).mkdir(parents=True)
            settings = {"Atari.max_noop_frames": "30"} if is_atari else {}
            record = {"game": game, "seed": seed, "steps": 500_000, "settings": settings}
            (path / "run.json").write_text(json.dumps(RECORD | record))
            rows = [f"{250_000 + seed},1,{score / 2},{score / 2}", f"500000,2,{score},{score}"]
            (path / "metrics.csv").write_text("\n".join(["steps,seconds,score,eval_score", *rows]))


def test_statistics_match_naive_versions(tmp_path):
    baselines = reference_scores.load_baselines(reference_scores.NATURE)
    normalized = np.random.default_rng(0).integers(8, size=(2, 3, 5)) / 4  # With ties.
    for name, by_game in zip("ab", normalized, strict=True):
        scores = {
            game: baselines[game].random + row * (baselines[game].human - baselines[game].random)
            for game, row in zip(GAMES, by_game, strict=True)
        }
        write_runs(tmp_path / name, scores)
    study = Study([read_groups(tmp_path / name)[0][0] for name in "ab"], ["zoo_rainbow"])

    [improvement] = study.compute_improvement_probabilities()
    u_statistics = scipy.stats.mannwhitneyu(normalized[1], normalized[0], axis=-1).statistic
    assert improvement.y == pytest.approx(u_statistics.mean() / 25)
    assert improvement.low < improvement.y < improvement.high
    for point in list(study.compute_performance_profiles())[:101]:
        assert point.y == pytest.approx(np.mean(normalized[0] > point.x))
    curves = list(study.compute_aggregate_curves())
    assert (curves[1].x, curves[1].y) == (500_000, pytest.approx(np.median(normalized[0].mean(1))))
    published = list(study.compute_game_curves("Breakout", is_evaluation=True))[-2:]
    assert [point[:3] for point in published] == [
        ("zoo_rainbow", 250_000, 2.6),
        ("zoo_rainbow", 500_000, 11.9),
    ]


def test_non_atari_study_has_figures_and_no_atari_columns(tmp_path):
    write_runs(tmp_path / "a", {"ns/Env-v1": [10, 20]}, is_atari=False)
    write_runs(tmp_path / "b", {"ns/Env-v1": [30, 50]}, is_atari=False)
    arguments = [tmp_path / "a", tmp_path / "b"], tmp_path / "report.html"
    with pytest.raises(api.UserError, match="--labels needs a different name for each"):
        api.report(*arguments, labels="One")
    lines = api.report(*arguments, figures=tmp_path / "figures", labels="_Base,=$x^$")
    assert lines[0].startswith("_Base: mean score 15.0")
    page = (tmp_path / "report.html").read_text()
    assert not any(word in page for word in ("Human", "Random", "IQM", "paper"))

    names = ["training_ns_Env-v1", "evaluation_ns_Env-v1", "aggregate_curve", "median", "iqm"]
    names += ["performance_profiles", "probability_of_improvement"]
    expected = {f"{name}.{suffix}" for name in names for suffix in ("pdf", "png", "csv")}
    assert {path.name for path in (tmp_path / "figures").iterdir()} == expected
    rows = list(csv.reader((tmp_path / "figures" / "median.csv").read_text().splitlines()))
    assert rows[1:] == [
        ["_Base", "", "15.0", "10.0", "20.0"],
        ["'=$x^$", "", "40.0", "30.0", "50.0"],
    ]

    (tmp_path / "figures" / "median.png").write_text("mine")
    with pytest.raises(api.UserError, match=r"median\.png exists"):
        api.report(*arguments, figures=tmp_path / "figures")
