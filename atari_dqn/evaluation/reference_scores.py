"""Published scores, and the sets of games that papers use. `data/README.md` has the credits."""

import csv
import dataclasses
import functools
from pathlib import Path
from typing import Any

from atari_dqn.environments import names
from atari_dqn.runtime.errors import UserError

NATURE, ATARI57 = "Mnih et al. 2015", "DeepMind's dqn_zoo"
HUMAN_LEVEL = 0.75  # The threshold in Mnih et al. 2015.

_DATA = Path(__file__).parents[1] / "data"
_FILES = {NATURE: "nature2015_scores.csv", ATARI57: "atari57_random_human.csv"}
_ATARI100K = (
    "Alien Amidar Assault Asterix BankHeist BattleZone Boxing Breakout ChopperCommand CrazyClimber "
    "DemonAttack Freeway Frostbite Gopher Hero Jamesbond Kangaroo Krull KungFuMaster MsPacman Pong "
    "PrivateEye Qbert RoadRunner Seaquest UpNDown"
)


@dataclasses.dataclass(frozen=True)
class Baseline:
    random: float
    human: float
    source: str

    def normalize(self, score: Any) -> Any:
        """Returns `score` on the scale where 0 is random play and 1 is the human."""
        return (score - self.random) / (self.human - self.random)


def load_baselines(source: str) -> dict[str, Baseline]:
    return {
        game: Baseline(float(row["random"]), float(row["human"]), source)
        for game, row in _read_rows(source).items()
    }


def find_baseline(game: str) -> Baseline | None:
    """The tables' human scores differ, so both scores come from the first that has `game`."""
    return (load_baselines(ATARI57) | load_baselines(NATURE)).get(game)


def load_nature_dqn_scores() -> dict[str, float]:
    return {game: float(row["dqn"]) for game, row in _read_rows(NATURE).items()}


@functools.cache
def load_published_curves(agent: str) -> dict[str, list[tuple[int, float]]]:
    """Returns the steps and mean scores of `agent`, by game."""
    header, *rows = csv.reader((_DATA / "evaluation_curves.csv").read_text().splitlines())
    if agent not in (agents := sorted({row[0] for row in rows})):
        raise UserError(
            f"There are no published curves of {agent}. Choose from {', '.join(agents)}."
        )
    steps = [
        round(1e6 * float(name.removeprefix("steps_").removesuffix("M"))) for name in header[2:]
    ]
    return {
        names.resolve_game(game): [(x, float(y)) for x, y in zip(steps, scores, strict=True) if y]
        for row_agent, game, *scores in rows
        if row_agent == agent
    }


def load_game_sets() -> dict[str, list[str]]:
    return {
        "nature49": list(_read_rows(NATURE)),
        "atari57": list(_read_rows(ATARI57)),
        "atari100k": _ATARI100K.split(),
    }


@functools.cache
def _read_rows(source: str) -> dict[str, dict[str, str]]:
    rows = csv.DictReader((_DATA / _FILES[source]).read_text().splitlines())
    return {names.resolve_game(row["game"]): row for row in rows}
