"""Human-normalized scores over many games, as Agarwal et al. 2021 advise."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.stats

from atari_dqn.evaluation import reference_scores

_RESAMPLE_COUNT = 2000
_RESAMPLE_BATCH = 200  # Bounds the memory for curves of many games.


@dataclasses.dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None  # 95%. One seed for each game gives none.

    def __str__(self) -> str:
        interval = " ({:.1%} to {:.1%})".format(*self.interval) if self.interval else ""
        return f"{self.value:.1%}{interval}"


@dataclasses.dataclass(frozen=True)
class Aggregate:
    game_count: int
    at_human_level: int
    median: Estimate
    iqm: Estimate


def aggregate_scores(scores: dict[str, list[float]], source: str) -> Aggregate | None:
    """Aggregates `scores`, a list per game, over the games in the table `source`, if any."""
    baselines = reference_scores.load_baselines(source)
    games = [
        np.array([baselines[game].normalize(score) for score in seeds])
        for game, seeds in scores.items()
        if game in baselines
    ]
    if not games:
        return None
    at_human_level = sum(bool(game.mean() >= reference_scores.HUMAN_LEVEL) for game in games)
    median, iqm = (_estimate(statistic, games) for statistic in (compute_median, compute_iqm))
    return Aggregate(len(games), at_human_level, median, iqm)


# Each statistic takes an array of [..., seeds] for each game.
def compute_mean(games: list[np.ndarray]) -> np.ndarray:
    return np.mean([game.mean(axis=-1) for game in games], axis=0)


def compute_median(games: list[np.ndarray]) -> np.ndarray:
    """Returns the median of the games' means."""
    return np.median([game.mean(axis=-1) for game in games], axis=0)


def compute_iqm(games: list[np.ndarray]) -> np.ndarray:
    """Returns the mean of the middle half of all runs."""
    return scipy.stats.trim_mean(np.concatenate(games, axis=-1), 0.25, axis=-1)


def compute_improvement_probability(games: list[np.ndarray]) -> np.ndarray:
    """Returns P(X > Y), given X's games and then Y's. A tie counts as a half."""
    pairs = zip(games[: len(games) // 2], games[len(games) // 2 :], strict=True)
    signs = [np.sign(x[..., :, None] - y[..., None, :]).mean(axis=(-2, -1)) for x, y in pairs]
    return (1 + np.mean(signs, axis=0)) / 2


def bootstrap(statistic: Callable, games: list[np.ndarray]) -> tuple[np.ndarray, Any]:
    """Returns `statistic`, and its 95% interval from resampling the seeds within each game.

    The interval is None if no game has two seeds.
    """
    if all(game.shape[-1] == 1 for game in games):
        return statistic(games), None
    rng, values = np.random.default_rng(0), []
    for _ in range(_RESAMPLE_COUNT // _RESAMPLE_BATCH):
        indices = [rng.integers(x.shape[-1], size=(_RESAMPLE_BATCH, x.shape[-1])) for x in games]
        values.append(statistic([game[..., own] for game, own in zip(games, indices, strict=True)]))
    return statistic(games), tuple(np.percentile(np.concatenate(values, -1), [2.5, 97.5], axis=-1))


def _estimate(statistic: Callable, games: list[np.ndarray]) -> Estimate:
    value, interval = bootstrap(statistic, games)
    return Estimate(float(value), interval and (float(interval[0]), float(interval[1])))
