"""A grid of bindings, and the ranking of its points."""

import hashlib
import itertools
import math
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from atari_dqn.config import parsing
from atari_dqn.config.arguments import to_list
from atari_dqn.evaluation.reference_scores import find_baseline
from atari_dqn.runtime.console import format_count, format_score
from atari_dqn.runtime.errors import UserError

SweepPoint = tuple[str, ...]  # One binding for each swept setting.

_MAX_POINTS = 1000


def expand_sweep(sweep: str | Sequence[str] | Mapping[str, Any] | None) -> list[SweepPoint]:
    """Returns the grid of `sweep`: bindings to lists, or lists of values by setting name."""
    if isinstance(sweep, Mapping):
        lists = {
            name: getattr(values, "tolist", lambda x=values: list(x))()
            for name, values in sweep.items()
        }
        sweep = [f"{name} = {values!r}" for name, values in lists.items()]
    axes: dict[str, list[str]] = {}
    for each in (x for text in to_list(sweep) for x in parsing.parse_text(text.strip())):
        if not (
            isinstance(each, parsing.Binding)
            and isinstance(each.value, list | tuple)
            and each.value
        ):
            raise UserError("--sweep takes a setting and a list, such as 'Dqn.gamma=[0.9, 0.99]'.")
        if each.name in axes:
            raise UserError(f"{each.name} is swept twice. Give all its values in one list.")
        axes[each.name] = list(dict.fromkeys(f"{each.name}={value!r}" for value in each.value))
    if (count := math.prod(map(len, axes.values()))) > _MAX_POINTS:
        raise UserError(f"The sweep has {count:,} points, and the limit is {_MAX_POINTS:,}.")
    return list(itertools.product(*axes.values()))


def get_directory_name(point: SweepPoint) -> str:
    """Returns a portable name. A hash keeps it unique where characters had to be dropped."""
    text = ",".join(point)
    name = re.sub(r"[^\w.,=+-]", "", text, flags=re.ASCII)[:100].rstrip(".")
    return name if name == text else f"{name}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def format_ranking(scores: Mapping[SweepPoint, Mapping[str, list[float]]]) -> str:
    """Ranks the points by the `scores` of their seeds, by game. Several games are normalized."""
    games = {game for by_game in scores.values() for game in by_game}
    baselines = {game: baseline for game in games if (baseline := find_baseline(game))}
    is_normalized = len(games) > 1 and baselines.keys() == games
    lines = []
    for point, by_game in scores.items():
        runs = [score for own_scores in by_game.values() for score in own_scores]
        if is_normalized:
            value = statistics.median(
                baselines[g].normalize(statistics.fmean(x)) for g, x in by_game.items()
            )
            text = f"{value:.1%} on {format_count(len(by_game), 'game')}"
        else:
            value = statistics.fmean(runs)
            text = f"{format_score(value)}, from {min(runs):.6g} to {max(runs):.6g}"
        lines.append((value, f"{', '.join(point)}: {text} ({format_count(len(runs), 'run')})"))
    ranked = sorted(lines, key=lambda line: -line[0])
    title = f"Ranking by {'median human-normalized' if is_normalized else 'mean'} evaluation score:"
    return "\n".join([title, *(f"  {rank}. {text}" for rank, (_, text) in enumerate(ranked, 1))])
