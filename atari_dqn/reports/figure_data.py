"""The data of the figures. Each function returns rows of series, x, y and a 95% interval."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from atari_dqn.evaluation import reference_scores
from atari_dqn.reports import aggregates
from atari_dqn.reports.run_groups import RunGroup

_MAX_POINTS = 100
_PROFILE_POINTS = 101

Curve = np.ndarray  # [points, 2]: steps and score.


class Point(NamedTuple):
    series: str
    x: Any
    y: float
    low: float | None = None
    high: float | None = None


class Study:
    """`groups` to compare, and `published` agents to show beside them."""

    def __init__(self, groups: list[RunGroup], published: Sequence[str]) -> None:
        self.groups, self.published = groups, published
        self.games = sorted({run.record.game for group in groups for run in group.runs})
        # Aggregates compare like with like: one table of human scores, and the shared games.
        shared = sorted(set.intersection(*(set(group.scores) for group in groups)))
        sources = [next(iter(group.baseline_sources), None) for group in groups]
        table = reference_scores.load_baselines(sources[0]) if all(sources) and sources[0] else {}
        self._baselines = {game: table[game] for game in shared if game in table}
        self.shared_games = list(self._baselines) or (shared if len(shared) == 1 else [])
        self.score_label = "Human-normalized score" if self._baselines else "Score"

    def compute_game_curves(self, game: str, *, is_evaluation: bool) -> Iterator[Point]:
        """Yields the mean over seeds, where all seeds have data."""
        max_steps = max(run.steps for group in self.groups for run in group.get_runs(game))
        for group in self.groups:
            runs = group.get_runs(game)
            curves = [x.evaluation_curve if is_evaluation else x.curve[:, ::2] for x in runs]
            if curves := [curve for curve in curves if len(curve)]:
                grid = _choose_grid(curves)
                samples = [np.array([_resample(curve, grid) for curve in curves]).T]
                yield from _to_points(group.name, grid, aggregates.compute_mean, samples)
        for agent in self.published if is_evaluation else ():
            curve = reference_scores.load_published_curves(agent).get(game, [])
            yield from (Point(agent, steps, score) for steps, score in curve if steps <= max_steps)

    def compute_aggregate_curves(self) -> Iterator[Point]:
        """Yields the median over games of the evaluation score."""
        for group in self.groups:
            curves = {g: [x.evaluation_curve for x in group.get_runs(g)] for g in self.shared_games}
            curves = {game: [x for x in own if len(x)] for game, own in curves.items()}
            grid = _choose_grid([curve for own in curves.values() for curve in own])
            samples = [
                self._normalize(game, [_resample(curve, grid) for curve in own]).T
                for game, own in curves.items()
            ]
            yield from _to_points(group.name, grid, aggregates.compute_median, samples)
        max_steps = max(run.steps for group in self.groups for run in group.runs)
        for agent in self.published:
            table = reference_scores.load_published_curves(agent)
            if table.keys() >= set(self.shared_games):
                scores = [self._normalize(g, [x for _, x in table[g]]) for g in self.shared_games]
                steps = [step for step, _ in table[self.shared_games[0]] if step <= max_steps]
                medians = np.median(scores, axis=0)
                yield from (Point(agent, step, medians[index]) for index, step in enumerate(steps))

    def compute_aggregate(self, statistic: Callable) -> Iterator[Point]:
        for group in self.groups:
            samples = [scores[None] for scores in self._get_final_scores(group)]
            yield from _to_points(group.name, [""], statistic, samples)

    def compute_performance_profiles(self) -> Iterator[Point]:
        """Yields the fraction of runs above each threshold, with each game weighted equally."""
        scores = np.concatenate([x for each in self.groups for x in self._get_final_scores(each)])
        margin = 0.02 * (np.ptp(scores) or 1)
        thresholds = np.linspace(scores.min() - margin, scores.max() + margin, _PROFILE_POINTS)
        for group in self.groups:
            samples = [1.0 * (x > thresholds[:, None]) for x in self._get_final_scores(group)]
            yield from _to_points(group.name, thresholds, aggregates.compute_mean, samples)

    def compute_improvement_probabilities(self) -> Iterator[Point]:
        """Yields P(a run of the group scores above a run of the first), averaged over games."""
        base, *others = self.groups
        for group in others:
            samples = [x[None] for each in (group, base) for x in self._get_final_scores(each)]
            name = f"P({group.name} > {base.name})"
            yield from _to_points(name, [""], aggregates.compute_improvement_probability, samples)

    def _get_final_scores(self, group: RunGroup) -> list[np.ndarray]:
        return [self._normalize(game, group.scores[game]) for game in self.shared_games]

    def _normalize(self, game: str, scores: Any) -> Any:
        scores = np.array(scores, float)
        return self._baselines[game].normalize(scores) if self._baselines else scores


def _to_points(
    name: str, xs: Any, statistic: Callable, samples: list[np.ndarray]
) -> Iterator[Point]:
    """`samples` has an array of [len(xs), seeds] for each game."""
    if len(xs):
        values, interval = aggregates.bootstrap(statistic, samples)
        lows, highs = interval or ([None] * len(xs),) * 2
        yield from map(Point, [name] * len(xs), xs, values, lows, highs, strict=True)


def _choose_grid(curves: list[Curve]) -> np.ndarray:
    """Returns steps of the shortest curve. Seeds log a few steps apart, and never at once."""
    steps = min(curves, key=lambda curve: curve[-1, 0])[:, 0]
    first = max(curve[0, 0] for curve in curves)
    steps = np.unique(np.maximum(steps, first)) if first <= steps[-1] else steps[:0]
    return steps[:: -max(-(-len(steps) // _MAX_POINTS), 1)][::-1]


def _resample(curve: Curve, grid: np.ndarray) -> np.ndarray:
    """Averages the points of a dense `curve` up to each step of `grid`, and interpolates others."""
    if len(curve) <= 2 * len(grid) or not len(grid):
        return np.interp(grid, *curve.T)
    bins = np.searchsorted(grid, curve[:, 0])
    counts, sums = (np.bincount(bins, x, len(grid))[: len(grid)] for x in (None, curve[:, 1]))
    return np.where(counts > 0, sums / np.maximum(counts, 1), np.interp(grid, *curve.T))
