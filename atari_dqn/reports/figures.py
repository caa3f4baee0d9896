"""Figures for a paper. Each is a PDF and a PNG, with its plotted data as CSV."""

import csv
import io
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from atari_dqn.reports import aggregates, charts
from atari_dqn.reports.figure_data import Point, Study
from atari_dqn.reports.run_groups import RunGroup
from atari_dqn.runs.directory import prepare_output
from atari_dqn.runs.tables import escape_csv_formula
from atari_dqn.runtime import files

_CSV_START = b"series,x,y,low,high"
_PROBABILITY_LABEL = "Probability of improvement"
_CREATOR = "atari_dqn report"


@matplotlib.rc_context(charts.STYLE | {"pdf.fonttype": 42})
def write_figures(
    groups: list[RunGroup], published: Sequence[str], directory: Path, overwrite: bool
) -> None:
    """Writes the figures of `groups` into `directory`, with the curves of `published` agents."""
    outputs = {}
    for name, title, x_label, y_label, points in _list_figures(Study(groups, published)):
        if points := list(points):
            figure = _plot_points(points, [group.name for group in groups], x_label, y_label)
            figure.suptitle(title, fontsize=10)
            stem = re.sub(r"[^\w.-]", "_", name)
            outputs[f"{stem}.csv"] = _format_points(points)
            for format, key in (("pdf", "Creator"), ("png", "Software")):
                figure.savefig(
                    image := io.BytesIO(), format=format, dpi=200, metadata={key: _CREATOR}
                )
                outputs[f"{stem}.{format}"] = image.getvalue()
    for path in (directory / name for name in outputs):
        old = path.read_bytes() if path.is_file() else b""
        is_figure = _CREATOR.encode() in old or old.splitlines()[:1] == [_CSV_START]
        prepare_output(path, overwrite or is_figure, is_replaceable=path.is_file())
    for name, content in outputs.items():
        files.write_atomic(directory / name, content)


def _list_figures(study: Study) -> Iterator[tuple]:
    """Yields each figure's name, title, axis labels and points. No x label means a dot plot."""
    for game in study.games:
        for kind in ("training", "evaluation"):
            points = study.compute_game_curves(game, is_evaluation=kind == "evaluation")
            yield f"{kind}_{game}", game, "Steps", f"{kind.capitalize()} score", points
    if games := study.shared_games:
        label, scope = study.score_label, games[0] if len(games) == 1 else f"{len(games)} games"
        yield (
            "aggregate_curve",
            f"Median, {scope}",
            "Steps",
            label,
            study.compute_aggregate_curves(),
        )
        for name, statistic in (
            ("Median", aggregates.compute_median),
            ("IQM", aggregates.compute_iqm),
        ):
            yield name.lower(), f"{name}, {scope}", None, label, study.compute_aggregate(statistic)
        axes = f"{label} threshold", "Fraction of runs above it"
        yield "performance_profiles", scope, *axes, study.compute_performance_profiles()
        points = study.compute_improvement_probabilities()
        yield "probability_of_improvement", scope, None, _PROBABILITY_LABEL, points


def _plot_points(
    points: list[Point], names: list[str], x_label: str | None, y_label: str
) -> Figure:
    series = list(dict.fromkeys(point.series for point in points))
    height = 3.2 + 0.2 * len(series) if x_label else 1.1 + 0.4 * len(series)
    figure = Figure((5.5, height), layout="constrained")
    axes, handles = figure.subplots(), []
    axes.use_sticky_edges = False
    labels = [textwrap.fill(name, 80 if x_label else 36) for name in series]
    for index, name in enumerate(series):
        _, x, y, low, high = zip(*(point for point in points if point.series == name), strict=True)
        colour = charts.get_colour(names.index(name) if name in names else len(names) + index)
        if x_label:
            linestyle, marker = "-" if name in names else "--", "." * (len(x) < 20)
            handles += axes.plot(x, y, color=colour, linestyle=linestyle, marker=marker)
            if low[0] is not None:
                axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
        else:
            axes.plot(y, [index], "o", color=colour)
            if low[0] is not None:
                axes.barh(index, high[0] - low[0], 0.5, low[0], color=colour, alpha=0.3)
    if x_label:
        axes.set(xlabel=x_label, ylabel=y_label)
        if x_label == "Steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        figure.legend(handles, labels, loc="outside lower center", frameon=False)
    else:
        axes.set_yticks(range(len(series)), labels)
        axes.set(xlabel=y_label, ylim=(len(series) - 0.5, -0.5))
        if y_label == _PROBABILITY_LABEL:
            axes.axvline(0.5, color="black", linewidth=0.8)
            axes.set_xlim(-0.02, 1.02)
    return figure


def _format_points(points: list[Point]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([Point._fields, *(map(escape_csv_formula, x) for x in points)])
    return text.getvalue().encode()
