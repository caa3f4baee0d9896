"""The report's charts, as SVG."""

import io
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from atari_dqn.evaluation import reference_scores
from atari_dqn.reports.run_groups import RunGroup

PAPER_COLOUR = "#b4b4b4"

_POINT_COUNT = 80
STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",
}


def get_colour(group_index: int) -> str:
    return matplotlib.colors.to_hex(f"C{group_index}")


@matplotlib.rc_context(STYLE)
def plot_normalized_scores(groups: list[RunGroup]) -> bytes | None:
    """Figure 3 of Mnih et al. 2015, sorted by the first group. None if it would be empty."""
    baselines = reference_scores.load_baselines(reference_scores.NATURE)
    series = [group.mean_scores if group.baseline_sources else {} for group in groups]
    series.append(reference_scores.load_nature_dqn_scores())
    normalized = [{g: baselines[g].normalize(x[g]) for g in x if g in baselines} for x in series]
    games = sorted(
        {game for scores in normalized[:-1] for game in scores},
        key=lambda game: [scores.get(game, -np.inf) for scores in normalized],
    )
    if not games:
        return None
    figure = Figure((8, 1 + 0.1 * len(games) * len(series)), layout="constrained")
    axes = figure.subplots()
    thickness = 0.8 / len(series)
    colours = [*map(get_colour, range(len(groups))), PAPER_COLOUR]
    for index, scores in enumerate(normalized):
        positions = np.arange(len(games)) + 0.4 - (index + 0.5) * thickness
        widths = [scores.get(game, np.nan) for game in games]
        axes.barh(positions, widths, thickness, color=colours[index])
    axes.axvline(reference_scores.HUMAN_LEVEL, color="black", linewidth=1)
    axes.set_xscale("symlog", linthresh=1, linscale=2)
    axes.set_xticks([-1, 0, 0.25, 0.5, reference_scores.HUMAN_LEVEL, 1, 10, 100])
    shown = [scores[game] for scores in normalized for game in games if game in scores]
    axes.set_xlim(1.1 * min(0, *shown), 1.1 * max(1, *shown))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_yticks(range(len(games)), games)
    axes.set_ylim(-0.6, len(games) - 0.4)
    axes.tick_params(top=True, labeltop=True)
    axes.set_xlabel("Human-normalized score (logarithmic beyond 100%). The line is human level.")
    return _to_svg(figure)


@matplotlib.rc_context(STYLE)
def plot_learning_curves(groups: list[RunGroup], game: str) -> bytes:
    figure = Figure((5.6, 2))
    figure.subplots_adjust(0.11, 0.22, 0.97, 0.96, wspace=0.1)
    by_steps, by_time = figure.subplots(1, 2, sharey=True)
    for index, group in enumerate(groups):
        curves = [run.curve for run in group.get_runs(game) if len(run.curve)]
        if curves:
            _plot_seed_band(by_steps, [(x[:, 0], x[:, 2]) for x in curves], get_colour(index))
            _plot_seed_band(by_time, [(x[:, 1] / 60, x[:, 2]) for x in curves], get_colour(index))
    for axes, unit in ((by_steps, "Steps"), (by_time, "Minutes")):
        axes.set_xlabel(unit)
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(4))
    by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
    return _to_svg(figure)


def _plot_seed_band(axes: Axes, seeds: list[tuple[np.ndarray, np.ndarray]], colour: str) -> None:
    """Plots the mean and range of `seeds` where all have data, and beyond that each one alone."""
    start, end = max(x[0] for x, _ in seeds), min(x[-1] for x, _ in seeds)
    if start <= end:
        grid = np.linspace(start, end, _POINT_COUNT)
        lines = np.array([_resample_curve(x, y, grid) for x, y in seeds])
        axes.fill_between(grid, lines.min(axis=0), lines.max(axis=0), color=colour, alpha=0.2, lw=0)
        axes.plot(grid, lines.mean(axis=0), color=colour, marker="o" if start == end else "")
    for x, y in seeds:
        if x[-1] > end:
            grid = np.linspace(max(x[0], end), x[-1], _POINT_COUNT)
            axes.plot(grid, _resample_curve(x, y, grid), color=colour, linewidth=0.6)


def _resample_curve(x: np.ndarray, y: np.ndarray, grid: np.ndarray) -> np.ndarray:
    starts = np.linspace(0, len(x), min(len(x), _POINT_COUNT), endpoint=False).astype(int)
    counts = np.diff(starts, append=len(x))
    return np.interp(grid, np.add.reduceat(x, starts) / counts, np.add.reduceat(y, starts) / counts)


def _to_svg(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()
