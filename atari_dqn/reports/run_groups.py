"""Reads runs, and groups those that differ only in game and seed."""

import collections
import dataclasses
import functools
import statistics
from pathlib import Path

import numpy as np

from atari_dqn.evaluation import reference_scores
from atari_dqn.evaluation.reference_scores import ATARI57, NATURE
from atari_dqn.runs import formats
from atari_dqn.runs.directory import CHANGEABLE_SETTINGS, RunDirectory, find_runs
from atari_dqn.runs.tables import read_table
from atari_dqn.runtime.errors import UserError

_POOLED_SETTINGS = {"Experiment.seed", *CHANGEABLE_SETTINGS} - {"Schedule.total_steps"}
_PROTOCOL_TEMPLATES = {
    "episodes": "{} episodes",
    "epsilon": "epsilon {}",
    "max_game_frames": "at most {} frames",
    "max_noop_frames": "up to {} no-ops",
    "sticky_action_probability": "sticky actions {}",
    "mode": "mode {}",
    "difficulty": "difficulty {}",
}


@dataclasses.dataclass(frozen=True)
class RunSummary:
    path: Path
    record: formats.RunRecord
    steps: int
    seconds: float
    score: float | None  # Of the latest evaluation, and never of the best.
    score_step: int | None
    curve: np.ndarray  # Rows of steps, seconds and training score.
    evaluation_curve: np.ndarray  # Rows of steps and evaluation score.


@dataclasses.dataclass(frozen=True)
class RunGroup:
    name: str
    runs: list[RunSummary]

    @property
    def protocol(self) -> str:
        settings, templates = self._get_protocol(), _PROTOCOL_TEMPLATES
        return ", ".join(templates[x].format(settings[x]) for x in templates if x in settings)

    @property
    def budget(self) -> str:
        """The training behind the scores."""
        steps = [run.score_step for run in self.runs if run.score_step is not None]
        unfinished = sum(run.record.status != "finished" for run in self.runs)
        text = f"{format_range(steps)} steps" if steps else "no evaluation yet"
        return text + (f"; {unfinished} of {len(self.runs)} runs unfinished" if unfinished else "")

    @functools.cached_property
    def scores(self) -> dict[str, list[float]]:
        by_game = collections.defaultdict(list)
        for run in self.runs:
            if run.score is not None:
                by_game[run.record.game].append(run.score)
        return dict(by_game)

    @functools.cached_property
    def mean_scores(self) -> dict[str, float]:
        return {game: statistics.fmean(scores) for game, scores in self.scores.items()}

    @functools.cached_property
    def baseline_sources(self) -> list[str]:
        """The tables of human scores that apply, the main one first."""
        record, sets = self.runs[0].record, reference_scores.load_game_sets()
        games, atari100k = {run.record.game for run in self.runs}, set(sets["atari100k"])
        # The human scores are those of each Atari game's default variant.
        is_variant = any(
            self._get_protocol().get(name, "0") != "0" for name in ("mode", "difficulty")
        )
        if is_variant or "max_noop_frames" not in self._get_protocol():
            return []
        # The Atari 100k literature normalizes by the Atari-57 table.
        if games == atari100k or (games <= atari100k and record.total_steps == 100_000):
            return [ATARI57, NATURE]
        return [NATURE] + [ATARI57] * bool(games & (set(sets["atari57"]) - set(sets["nature49"])))

    def _get_protocol(self) -> dict[str, str]:
        """`Evaluation`'s settings override the task's."""
        settings = self.runs[0].record.settings
        selectors = settings.get("Experiment.task", "").strip("@()"), "Atari", "Evaluation"
        return {
            name: value
            for selector in selectors
            for name in _PROTOCOL_TEMPLATES
            if (value := settings.get(f"{selector}.{name}", "None")) != "None"
        }

    def find_baseline(self, game: str) -> reference_scores.Baseline | None:
        tables = map(reference_scores.load_baselines, self.baseline_sources)
        return next((table[game] for table in tables if game in table), None)

    def get_runs(self, game: str) -> list[RunSummary]:
        return [run for run in self.runs if run.record.game == game]


def format_range(numbers: list[int]) -> str:
    return " to ".join(f"{number:,}" for number in sorted({min(numbers), max(numbers)}))


def read_groups(directory: Path) -> tuple[list[RunGroup], list[str]]:
    """Returns the groups of runs in `directory`, and a note for each run that is left out."""
    runs, notes = [], []
    for path in find_runs(directory):
        try:
            runs.append(_read_run(path))
        except (OSError, UserError) as error:
            notes.append(f"Left out: {error}")
    if not runs:
        reason = "holds no runs" if directory.is_dir() else "is not a directory"
        raise UserError(
            "\n".join([f"{directory} {reason}{' that can be read' * bool(notes)}.", *notes])
        )

    groups: dict[frozenset, dict[tuple, RunSummary]] = collections.defaultdict(dict)
    for run in sorted(runs, key=lambda run: (-run.steps, len(str(run.path)))):
        group = groups[_get_group_key(run.record)]
        if (kept := group.setdefault((run.record.game, run.record.seed), run)) is not run:
            notes.append(f"Left out: {run.path} has the settings, game and seed of {kept.path}.")
    common = frozenset.intersection(*groups)
    by_path = {key: sorted(group.values(), key=lambda x: x.path) for key, group in groups.items()}
    named = [RunGroup(_name_group(directory, key - common), by_path[key]) for key in groups]
    return sorted(named, key=lambda group: group.runs[0].path), notes


def _get_group_key(record: formats.RunRecord) -> frozenset[tuple[str, str]]:
    settings = record.settings | {f"code of {name}": x for name, x in record.code.items()}
    if origin := record.init_from:
        settings["init_from"] = "the same game" if origin.is_same_game else origin.game
    return frozenset(
        (name, value)
        for name, value in settings.items()
        if name not in _POOLED_SETTINGS
        and not (name.endswith(".game") and value == repr(record.game))
    )


def _name_group(directory: Path, own_settings: frozenset[tuple[str, str]]) -> str:
    labels = [f"{name}={value}" for name, value in sorted(own_settings)]
    if len(labels) > 3:
        labels[2:] = [f"and {len(labels) - 2} more"]
    return f"{directory} ({', '.join(labels)})" if labels else str(directory)


def _read_run(path: Path) -> RunSummary:
    directory = RunDirectory(path)
    record = formats.read_record(directory.record, formats.RunRecord)
    if record.is_digit_run:
        raise UserError(f"{path} is a digit run, which has errors in metrics.csv but no scores.")
    rows = read_table(directory.metrics, required=("seconds", "score", "eval_score"))
    last = rows[-1] if rows else {"steps": 0}
    if record.status == "finished" and last["steps"] != record.steps:
        raise UserError(
            f"{directory.metrics} ends at step {last['steps']:,}, but the run finished at "
            f"{record.steps:,}. A row was added or deleted, or its steps were rounded."
        )
    scored = next((row for row in reversed(rows) if "eval_score" in row), {})
    curve = [(x["steps"], x.get("seconds", np.nan), x["score"]) for x in rows if "score" in x]
    return RunSummary(
        path,
        record,
        last["steps"],
        float(last.get("seconds", 0)),
        float(scored["eval_score"]) if scored else None,
        scored.get("steps"),
        np.reshape(curve, (-1, 3)),
        np.reshape([(x["steps"], x["eval_score"]) for x in rows if "eval_score" in x], (-1, 2)),
    )
