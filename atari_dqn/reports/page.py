"""Writes the report: one self-contained page, and a table with a row for each run."""

import base64
import csv
import dataclasses
import io
from pathlib import Path

import jinja2

from atari_dqn.evaluation import reference_scores
from atari_dqn.evaluation.reference_scores import NATURE
from atari_dqn.reports import charts
from atari_dqn.reports.aggregates import Aggregate, aggregate_scores
from atari_dqn.reports.figures import write_figures
from atari_dqn.reports.run_groups import RunGroup, format_range, read_groups
from atari_dqn.runs.directory import prepare_output
from atari_dqn.runs.tables import escape_csv_formula
from atari_dqn.runtime import files
from atari_dqn.runtime.console import format_score
from atari_dqn.runtime.errors import UserError

_TEMPLATE = Path(__file__).with_name("page.html")
_PAGE_START = '<!doctype html>\n<meta name="generator" content="atari_dqn">'
_COLUMNS = "game,seed,steps,score,scored_at,human_normalized,status,seconds,protocol,cohort,path"
_PAPER = "DQN in Mnih et al. 2015"
_PAPER_BUDGET = "50,000,000 steps"
_PAPER_PROTOCOL = (
    "30 episodes, epsilon 0.05, at most 18000 frames, up to 30 no-ops, sticky actions 0"
)


@dataclasses.dataclass(frozen=True)
class _SummaryRow:
    name: str
    colour: str
    budget: str
    protocol: str
    seeds: str
    source: str = ""
    result: Aggregate | None = None
    mean_score: str = ""  # Shown where no human score applies.

    def __str__(self) -> str:
        if not self.result:
            return f"{self.name}: {self.mean_score}{self.budget}"
        return (
            f"{self.name}: {self.result.at_human_level} of {self.result.game_count} games at human "
            f"level ({self.source}), median {self.result.median}, {self.budget}"
        )


def write_report(
    directories: list[Path],
    output: Path,
    overwrite: bool,
    figures: Path | None,
    labels: list[str],
    published: list[str],
) -> list[str]:
    """Takes the arguments of `api.report`. Returns the summary, and the runs that are left out."""
    if output.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"The page's name must end in .html, but is {output}.")
    results = [read_groups(directory) for directory in dict.fromkeys(directories)]
    groups = [group for own_groups, _ in results for group in own_groups]
    notes = [note for _, own_notes in results for note in own_notes]
    if labels:
        if len(set(labels)) != len(labels) or len(labels) != len(groups):
            names = "".join(f"\n  {group.name}" for group in groups)
            raise UserError(f"--labels needs a different name for each of these, in order:{names}")
        groups = [RunGroup(label, group.runs) for label, group in zip(labels, groups, strict=True)]
    if published and not figures:
        raise UserError("--published draws in the figures. Add --figures=DIR.")
    for agent in published:
        reference_scores.load_published_curves(agent)
    table_path = output.with_suffix(".csv")
    for path in (output, table_path):
        # An unedited report needs no --overwrite, since watching a suite means making many.
        prepare_output(path, overwrite or _is_unedited_report(path), is_replaceable=path.is_file())
    if figures:
        write_figures(groups, published, figures, overwrite)
    rows = _summarize_groups(groups)
    files.write_atomic(output, _render_page(groups, rows, notes).encode())
    files.write_atomic(table_path, _format_table(groups).encode())
    return [*map(str, rows), *notes]


def _is_unedited_report(path: Path) -> bool:
    text = path.read_text("utf-8", "replace") if path.is_file() else ""
    header, *rows = list(csv.reader(io.StringIO(text * (path.suffix == ".csv")))) or [[]]
    return text.startswith(_PAGE_START) or (
        header == _COLUMNS.split(",") and all(len(x) == len(header) and x[-1] for x in rows)
    )


def _summarize_groups(groups: list[RunGroup]) -> list[_SummaryRow]:
    """A row uses one table of human scores. The paper gets a row for each set of games."""
    paper_scores = reference_scores.load_nature_dqn_scores()
    rows, names_by_games = [], dict[frozenset[str], list[str]]()
    for index, group in enumerate(groups):
        seeds = format_range([len(scores) for scores in group.scores.values()] or [0])
        row = _SummaryRow(group.name, charts.get_colour(index), group.budget, group.protocol, seeds)
        if len(means := list(group.mean_scores.values())) == 1:
            row = dataclasses.replace(row, mean_score=f"mean score {format_score(means[0])}, ")
        rows += [
            dataclasses.replace(row, source=source, result=aggregate_scores(group.scores, source))
            for source in group.baseline_sources
        ] or [row]
        if group.baseline_sources and (games := frozenset(group.scores.keys() & paper_scores)):
            names_by_games.setdefault(games, []).append(group.name)
    for games, names in names_by_games.items():
        name = _PAPER + f", on the games of {' and '.join(names)}" * (len(names) < len(groups))
        result = aggregate_scores({game: [paper_scores[game]] for game in games}, NATURE)
        details = charts.PAPER_COLOUR, _PAPER_BUDGET, _PAPER_PROTOCOL, "1"
        rows.append(_SummaryRow(name, *details, NATURE, result))
    return rows


def _render_page(groups: list[RunGroup], rows: list[_SummaryRow], notes: list[str]) -> str:
    games = sorted({run.record.game for group in groups for run in group.runs})
    templates = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    templates.filters["svg"] = lambda x: f"data:image/svg+xml;base64,{base64.b64encode(x).decode()}"
    templates.filters["score"] = lambda x: "" if x is None else format_score(x)
    return _PAGE_START + templates.from_string(_TEMPLATE.read_text()).render(
        summaries=rows,
        notes=notes,
        has_baselines=any(row.result for row in rows),
        groups=[(group, charts.get_colour(index)) for index, group in enumerate(groups)],
        baselines={game: reference_scores.find_baseline(game) for game in games},
        paper=reference_scores.load_nature_dqn_scores(),
        nature=NATURE,
        human_level=reference_scores.HUMAN_LEVEL,
        bars=charts.plot_normalized_scores(groups),
        curves={game: charts.plot_learning_curves(groups, game) for game in games},
    )


def _format_table(groups: list[RunGroup]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_COLUMNS.split(","))
    for group in groups:
        for run in group.runs:
            record, baseline = run.record, group.find_baseline(run.record.game)
            normalized = (
                baseline.normalize(run.score) if baseline and run.score is not None else None
            )
            cells = [record.game, record.seed, run.steps, run.score, run.score_step, normalized]
            cells += [record.status, run.seconds, group.protocol, group.name, str(run.path)]
            writer.writerow(map(escape_csv_formula, cells))
    return text.getvalue()
