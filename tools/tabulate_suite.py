"""Prints a suite's scores as the docs' table, and saves the report's bar chart.

python -m tools.tabulate_suite docs/images/nature49.svg runs/quick49
"""

import argparse
from pathlib import Path

from atari_dqn.evaluation import reference_scores
from atari_dqn.reports.charts import plot_normalized_scores
from atari_dqn.reports.run_groups import read_groups


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chart", type=Path)
    parser.add_argument("suite", type=Path)
    flags = parser.parse_args()

    [group], _ = read_groups(flags.suite)
    if not (chart := plot_normalized_scores([group])):
        parser.error("The suite has no score on any of Nature's games.")
    flags.chart.write_bytes(chart)

    ours, paper = group.mean_scores, reference_scores.load_nature_dqn_scores()
    baselines = reference_scores.load_baselines(reference_scores.NATURE)
    print("| Game | Ours | Normalized | Random | Human | The paper's DQN |")
    print("|---|--:|--:|--:|--:|--:|")
    for game in sorted(ours.keys() & paper.keys()):
        baseline = baselines[game]
        normalized = baseline.normalize(ours[game])
        percent = (
            f"**{normalized:z.0%}**"
            if normalized >= reference_scores.HUMAN_LEVEL
            else f"{normalized:z.0%}"
        )
        others = [f"{x:,g}" for x in (baseline.random, baseline.human, paper[game])]
        print("|", " | ".join([game, f"{ours[game]:z,.1f}", percent, *others]), "|")


if __name__ == "__main__":
    main()
