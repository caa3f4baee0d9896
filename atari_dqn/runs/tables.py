"""Reads a run's CSV logs, as written or as a spreadsheet saves them."""

import csv
import io
import math
import operator
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from atari_dqn.runtime.errors import UserError

Row = dict[str, Any]

METRICS_COLUMNS = (
    *("steps", "frames", "updates", "seconds", "epsilon", "loss", "score", "games"),
    *("steps_per_second", "replay_steps", "replay_bytes", "mean_max_q", "eval_score"),
)
DIGIT_METRICS_COLUMNS = (
    *("steps", "updates", "seconds", "loss", "steps_per_second"),
    *("training_error", "validation_error", "test_error", "single_pass_test_error"),
)
EPISODE_COLUMNS = ("steps", "score", "length", "truncated")
EVALUATION_COLUMNS = ("steps", "episode", "score", "length", "truncated")

_RESERVED_NAMES = {*METRICS_COLUMNS, "episode_length", "entropy", "learning_rate", "gradient_norm"}
_HEADER_LINE = re.compile(r"""^(?:.*[,;\t])?[ "]*steps[ "]*(?:[,;\t].*)?$""", re.I | re.MULTILINE)
_GROUPED_THOUSANDS = re.compile(r"\s*-?[1-9]\d{0,2}([,\s']\d{3})+(\.\d*)?\s*")


def read_table(
    path: Path, columns: Collection[str] = METRICS_COLUMNS, required: Collection[str] = ()
) -> list[Row]:
    """Returns the rows of `path` in the order of their steps, without empty cells.

    The cells of `columns` must be numbers, and the `required` ones must be in the header. Title
    and summary rows are skipped, as is a last line that is still being written.
    """
    try:
        text = path.read_text("utf-8-sig") if path.exists() else ""
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    if not text.strip():
        return []
    if not (header_line := _HEADER_LINE.search(text)):
        raise UserError(f"{path} has no header row with the column steps.")
    delimiter = max(",;\t", key=header_line[0].count)
    body = text[header_line.start() :]
    reader = csv.reader(io.StringIO(body), delimiter=delimiter, skipinitialspace=True)
    header = [x.strip().lower() if x.strip().lower() in columns else x for x in next(reader)]
    for name in columns:
        if header.count(name) > 1 or (name in required and name not in header):
            raise UserError(f"{path} must have one column {name}, but has {header.count(name)}.")
    is_decimal_comma = delimiter != "," and re.search(r"(?<![\d,])0,\d|,\d{1,2}\b|,\d{4}", body)

    def parse_rows() -> Iterator[Row]:
        steps_index, last_line = header.index("steps"), body.count("\n") + 1
        for cells in reader:
            is_incomplete = reader.line_num == last_line and len(cells) < len(header)
            steps = cells[steps_index].strip() if len(cells) > steps_index else ""
            if steps[:1].isdigit() and not is_incomplete:
                if any(cells[len(header) :]):
                    raise ValueError("the row has more cells than the header has names")
                yield {
                    name: _parse_cell(cell, name, name in columns, bool(is_decimal_comma))
                    for name, cell in zip(header, cells, strict=False)
                    if cell and not cell.isspace()
                }

    try:
        return sorted(parse_rows(), key=operator.itemgetter("steps"))
    except (ValueError, csv.Error) as error:
        line_number = text.count("\n", 0, header_line.start()) + reader.line_num
        raise UserError(f"{path}, line {line_number}: {error}.") from error


def format_rows(rows: Sequence[Row], columns: Sequence[str], *, with_header: bool) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([columns] * with_header)
    for row in rows:
        writer.writerow([f"{x:.9g}" if isinstance(x, float) else x for x in map(row.get, columns)])
    return text.getvalue().encode()


def escape_csv_formula(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def check_scalar_name(name: str) -> None:
    """Raises unless `name` can be a user's column of `metrics.csv`."""
    if not re.fullmatch(r"[^\W\d][\w./-]*", name) or name.lower() in _RESERVED_NAMES:
        raise UserError(
            f"Cannot log a scalar as {name!r}. Start with a letter, use only letters, digits and "
            "_ . / -, and not the name of a built-in scalar."
        )


def _parse_cell(cell: str, column: str, is_numeric: bool, is_decimal_comma: bool) -> Any:
    if cell.isdecimal():
        return int(cell)
    number_text = cell.translate({ord(","): ".", ord("."): ","}) if is_decimal_comma else cell
    if _GROUPED_THOUSANDS.fullmatch(number_text):
        number_text = re.sub(r"[,\s']", "", number_text)
    try:
        number = float(number_text.replace("\N{MINUS SIGN}", "-"))
        if is_numeric and math.isnan(number):
            raise ValueError
    except ValueError:
        if is_numeric:
            raise ValueError(f"{cell!r} in the column {column} is not a number") from None
        return cell
    if column == "steps" and not number.is_integer():
        raise ValueError(f"{cell!r} in the column steps is not an integer")
    return int(number) if column == "steps" else number
