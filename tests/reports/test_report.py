import csv
import json
import shutil

import numpy as np
import pytest
from matplotlib.figure import Figure

from atari_dqn import api
from atari_dqn.evaluation import reference_scores
from atari_dqn.reports import charts
from atari_dqn.reports.aggregates import aggregate_scores
from atari_dqn.reports.run_groups import read_groups
from tests.helpers import DATA

RECORD = json.loads((DATA / "run_format_1" / "run.json").read_text())


def write_run(directory, game, score, seed=1, status="finished", **settings):
    directory.mkdir(parents=True)
    record = RECORD | {"game": game, "seed": seed, "status": status, "steps": 200}
    atari = {} if "Gymnasium.id" in settings else {"Atari.max_noop_frames": "30"}
    record["settings"] = RECORD["settings"] | atari | settings | {"Experiment.seed": str(seed)}
    (directory / "run.json").write_text(json.dumps(record))
    rows = ["steps,seconds,score,eval_score", "100,1,0,", f"200,2,1,{score}", "300,3,2"]
    (directory / "metrics.csv").write_text("\n".join(rows))  # The last row is half written.


def read_report_table(directory):
    return list(csv.DictReader((directory / "report.csv").read_text().splitlines()))


def test_nature_scores_are_at_human_level_on_29_of_49(tmp_path):
    for game, score in reference_scores.load_nature_dqn_scores().items():
        write_run(tmp_path / "runs" / game, game, score)
    lines = api.report(tmp_path / "runs", tmp_path / "report.html")
    assert ["29 of 49" in line and "median 93.5%" in line for line in lines] == [True, True]
    assert (tmp_path / "report.html").read_text().count("29 of 49") == 2
    [pong] = [row for row in read_report_table(tmp_path) if row["game"] == "Pong"]
    assert (pong["seed"], pong["steps"], pong["score"]) == ("1", "200", "18.9")


def test_aggregates_match_a_naive_stratified_bootstrap():
    rng, baselines = (
        np.random.default_rng(0),
        reference_scores.load_baselines(reference_scores.NATURE),
    )
    games = list(baselines)[:8]
    normalized = rng.normal(np.arange(8)[:, None] / 4, 0.3, (8, 5))
    scores = {
        game: list(baselines[game].random + row * (baselines[game].human - baselines[game].random))
        for game, row in zip(games, normalized, strict=True)
    }
    result = aggregate_scores(scores, reference_scores.NATURE)
    resamples = [
        np.take_along_axis(normalized, rng.integers(5, size=(8, 5)), 1) for _ in range(3000)
    ]
    for estimate, statistic in (
        (result.median, lambda x: np.median(x.mean(axis=1))),
        (result.iqm, lambda x: np.sort(x, axis=None)[10:30].mean()),
    ):
        assert estimate.value == pytest.approx(statistic(normalized))
        naive = np.percentile(list(map(statistic, resamples)), [2.5, 97.5])
        np.testing.assert_allclose(estimate.interval, naive, atol=0.02)


def test_different_and_unfinished_runs_are_reported_separately(tmp_path):
    runs = tmp_path / "runs"
    write_run(runs / "a", "Pong", 10)
    write_run(runs / "b", "Pong", 20, seed=2)
    write_run(runs / "c", "Boxing", 0)
    write_run(runs / "d", "Boxing", "", seed=2, status="running")
    write_run(runs / "e", "Pong", -21, **{"Evaluation.epsilon": "0.5"})
    first, second, *_ = api.report(runs, tmp_path / "report.html")
    assert "1 of 2 games" in first and "1 of 4 runs unfinished" in first
    assert "Evaluation.epsilon=0.5" in second and "0 of 1 games" in second
    assert [row["score"] for row in read_report_table(tmp_path)] == [
        "10.0",
        "20.0",
        "0.0",
        "",
        "-21.0",
    ]


def test_names_are_escaped_in_html_and_csv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "=<script>$x^{{7*7}}$"
    write_run(tmp_path / name, "<img src=x>", 1)
    api.report(name)
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page and "<img src=x" not in page
    assert "=&lt;script&gt;$x^{{7*7}}$" in page
    assert read_report_table(tmp_path)[0]["cohort"] == f"'{name}"


def test_only_unedited_reports_are_replaced(breakout_run, tmp_path):
    for _ in range(2):
        api.report(breakout_run, tmp_path / "report.html")
    assert read_report_table(tmp_path)[0]["steps"] == "1200"
    (tmp_path / "mine.csv").write_text("mine")
    with pytest.raises(api.UserError, match="--overwrite"):
        api.report(breakout_run, tmp_path / "mine.html")
    with pytest.raises(api.UserError, match="holds no runs"):
        api.report(tmp_path, tmp_path / "other.html")
    assert len(list(tmp_path.iterdir())) == 3
    header, row = (tmp_path / "report.csv").read_text().splitlines()
    (tmp_path / "report.csv").write_text(f"{header},notes\n{row},rerun this\n")
    with pytest.raises(api.UserError, match="--overwrite"):
        api.report(breakout_run, tmp_path / "report.html")


def test_paper_row_covers_the_games_of_each_group(tmp_path):
    write_run(tmp_path / "a" / "run", "Pong", 10)
    write_run(tmp_path / "b" / "run", "Gravitar", 300)
    *_, pong, gravitar = api.report([tmp_path / "a", tmp_path / "b"], tmp_path / "report.html")
    assert f"games of {tmp_path / 'a'}:" in pong and "median 132.0%" in pong
    assert f"games of {tmp_path / 'b'}:" in gravitar and "median 5.4%" in gravitar


def test_backups_do_not_count_as_seeds(tmp_path):
    write_run(tmp_path / "runs" / "seed1", "Pong", 21)
    write_run(tmp_path / "runs" / "seed2", "Pong", -21, seed=2)
    for name in ("backup_a", "backup_b"):
        shutil.copytree(tmp_path / "runs" / "seed1", tmp_path / "runs" / name)
    ours, _, *notes = api.report(tmp_path / "runs", tmp_path / "report.html")
    assert "0 of 1 games" in ours and "median 69.0%" in ours
    assert ["backup_a has" in notes[0], "backup_b has" in notes[1]] == [True, True]


@pytest.mark.posix
def test_symlinked_and_nested_runs_count_and_unreadable_ones_are_listed(tmp_path):
    runs = tmp_path / "runs"
    write_run(runs / "outer", "Pong", 1)
    write_run(runs / "outer" / "inner", "Pong", 2, seed=2)
    write_run(tmp_path / "elsewhere", "Pong", 3, seed=3)
    write_run(runs / "unreadable", "Pong", 4, seed=4)
    (runs / "unreadable" / "run.json").write_text("{")
    (runs / "link").symlink_to(tmp_path / "elsewhere")
    (runs / "cycle").symlink_to(runs)
    assert "unreadable/run.json is corrupt" in api.report(runs, tmp_path / "report.html")[-1]
    assert sorted(row["score"] for row in read_report_table(tmp_path)) == ["1.0", "2.0", "3.0"]


def test_summary_row_with_numeric_steps_is_not_taken_for_the_last_evaluation(tmp_path):
    write_run(tmp_path / "run", "Pong", 1)
    (tmp_path / "run" / "metrics.csv").write_text(
        "steps,seconds,score,eval_score\n200,2,1,5\n300,3,1,9\n"
    )
    with pytest.raises(api.UserError, match="ends at step 300, but the run finished at 200"):
        api.report(tmp_path / "run", tmp_path / "report.html")


def test_atari100k_is_normalized_by_the_atari57_table(tmp_path):
    write_run(tmp_path / "run", "Pong", 14.6)
    record = json.loads((tmp_path / "run" / "run.json").read_text()) | {"total_steps": 100_000}
    (tmp_path / "run" / "run.json").write_text(json.dumps(record))
    assert "dqn_zoo), median 100.0%" in api.report(tmp_path / "run", tmp_path / "report.html")[0]
    assert read_report_table(tmp_path)[0]["human_normalized"] == "1.0"


def test_gymnasium_env_with_an_atari_name_gets_no_baseline(tmp_path):
    write_run(tmp_path / "run", "Pong", 1, **{"Gymnasium.id": "'Pong'"})
    [group], _ = read_groups(tmp_path / "run")
    assert group.find_baseline("Pong") is None


def test_mean_curve_ends_with_the_shortest_seed():
    axes = Figure().subplots()
    short, long = np.arange(10.0), np.arange(20.0)
    charts._plot_seed_band(axes, [(short, np.zeros(10)), (long, np.full(20, 2.0))], "C0")
    mean, remainder = axes.lines
    assert (mean.get_xdata().max(), set(mean.get_ydata())) == (9, {1})
    assert (remainder.get_xdata().max(), set(remainder.get_ydata())) == (19, {2})
