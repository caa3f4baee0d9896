"""Appends to a run's CSV log, which the user may have edited or may hold open."""

import contextlib
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from atari_dqn.runs.tables import Row, format_rows, read_table
from atari_dqn.runtime import files
from atari_dqn.runtime.errors import UserError


class CsvLog:
    """A table of `columns`, and of any others that its rows have, keyed by the column `steps`.

    Rows after `last_step` are from after the checkpoint, and are dropped. A new row replaces any
    earlier ones from its step on. An edited file is first copied to `NAME.edited-N.csv`.
    """

    def __init__(
        self, path: Path, columns: Sequence[str], last_step: int, unwritten_rows: list[Row]
    ) -> None:
        self._path, self._numeric_columns, self._last_step = path, columns, last_step
        self._columns = dict.fromkeys(columns)
        self.unwritten_rows = unwritten_rows
        self._rewrite()

    def append(self, rows: list[Row]) -> None:
        """Keeps `rows` for the next call if the file is locked, as Excel does, or unreadable."""
        self.unwritten_rows = [x for x in self.unwritten_rows if x["steps"] < rows[0]["steps"]]
        self.unwritten_rows += rows
        try:
            self.flush()
        except PermissionError, UserError:
            return

    def append_columns(self, table: np.ndarray) -> None:
        """Appends the numbers of [rows, columns]. It avoids a dict for each row."""
        names = self._numeric_columns
        if (
            not self.unwritten_rows
            and self._can_append(table[0, 0])
            and len(self._columns) == len(names)
        ):
            # Integers format several times faster, and most scores are integers.
            is_integer = np.array_equal(table, integers := table.astype(np.int64))
            formats = ["%.9g" if name == "score" and not is_integer else "%d" for name in names]
            cells = (integers if is_integer else table).ravel().tolist()
            text = (",".join(formats) + "\n") * len(table) % tuple(cells)
            with contextlib.suppress(PermissionError):
                self._append_bytes(text.encode(), {"steps": int(table[-1, 0])})
                return
        types = [float if name == "score" else int for name in names]
        self.append([{k: t(v) for k, t, v in zip(names, types, row, strict=True)} for row in table])

    def flush(self) -> None:
        if not (rows := self.unwritten_rows):
            return
        if not self._can_append(rows[0]["steps"]) or any(x.keys() - self._columns for x in rows):
            self._rewrite()
            return
        self._append_bytes(format_rows(rows, list(self._columns), with_header=False), rows[-1])

    def sync(self) -> None:
        if not self.unwritten_rows and self._path.exists():
            files.fsync_path(self._path)

    def _can_append(self, step: int) -> bool:
        return step > self._last_step and self._get_file_signature() == self._file_signature

    def _append_bytes(self, content: bytes, last_row: Row) -> None:
        with self._path.open("ab") as file:
            file.write(content)
        self._mark_written([last_row])

    def _rewrite(self) -> None:
        stored = read_table(self._path, self._numeric_columns)
        original = self._path.read_bytes() if self._path.exists() else b""
        header = original.partition(b"\n")[0].decode().split(",")
        if original and original != format_rows(stored, header, with_header=True):
            backups = (self._path.with_suffix(f".edited-{n}.csv") for n in itertools.count(1))
            files.write_atomic(next(path for path in backups if not path.exists()), original)
        end = min([self._last_step + 1, *(row["steps"] for row in self.unwritten_rows[:1])])
        rows = [row for row in stored if row["steps"] < end] + self.unwritten_rows
        self._columns |= dict.fromkeys(itertools.chain.from_iterable(rows))
        content = format_rows(rows, list(self._columns), with_header=True)
        if content != original:
            files.write_atomic(self._path, content)
        self._mark_written(rows)

    def _mark_written(self, rows: list[Row]) -> None:
        self.last_row = rows[-1] if rows else {"steps": 0}
        self._last_step, self.unwritten_rows = self.last_row["steps"], []
        self._file_signature = self._get_file_signature()

    def _get_file_signature(self) -> tuple[int, int] | None:
        status = self._path.stat() if self._path.exists() else None
        return status and (status.st_size, status.st_mtime_ns)
