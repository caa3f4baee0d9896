"""Plots the docs' learning curves: training scores of runs, or the columns of a CSV file.

python -m tools.plot_curves docs/images/pong.png runs/pong_quick_seed41 runs/pong_quick_seed42
python -m tools.plot_curves docs/images/breakout_nature.png docs/data/breakout_nature.csv

In a CSV file, the columns "NAME min" and "NAME max" become a band.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

from atari_dqn.runs.formats import RunRecord, read_record
from atari_dqn.runs.tables import Row, read_table
from tools.commands import read_metrics


def get_columns(rows: list[Row], *names: str) -> list[list[float]]:
    return [[row[name] for row in rows if names[-1] in row] for name in names]


def plot_table(axes: Axes, rows: list[Row]) -> None:
    for name in list(rows[-1])[1:]:
        if name.endswith(" min"):
            label = name.removesuffix(" min")
            band = get_columns(rows, "steps", name, f"{label} max")
            axes.fill_between(band[0], band[1], band[2], color="0.85", label=label)
        elif not name.endswith(" max"):
            axes.plot(*get_columns(rows, "steps", name), marker=".", label=name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("sources", nargs="+", type=Path)
    flags = parser.parse_args()

    figure, axes = plt.subplots(figsize=(6.4, 3.2), layout="constrained")
    for source in flags.sources:
        if source.is_file():
            plot_table(axes, read_table(source))
            axes.set_ylabel("Evaluation score")
        else:
            record = read_record(source / "run.json", RunRecord)
            curve = get_columns(read_metrics(source), "steps", "score")
            axes.plot(*curve, label=f"seed {record.seed}")
            axes.set(title=record.game, ylabel="Mean score of the training episodes")
    axes.set_xlabel("Steps")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(flags.output, dpi=110)


if __name__ == "__main__":
    main()
