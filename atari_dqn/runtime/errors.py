"""Errors that the user can fix. Commands show them without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Invalid input or a fault of the machine. The message gives the cause and the fix."""


class SettingError(UserError):
    """Incompatible `settings`, given by their gin names. The gin loader adds their origins."""

    def __init__(self, message: str, *settings: str) -> None:
        super().__init__(message)
        self.message = message  # gin appends its own call stack to `str(self)`.
        self.settings = settings


class DivergedError(ArithmeticError):
    """The loss or a weight is not finite."""


def format_suggestions(text: str, names: Iterable[str]) -> str:
    """Returns " Did you mean ...?" with the `names` nearest to `text`, or "" if none is near."""
    by_lower_case = {name.lower(): name for name in names}
    nearest = difflib.get_close_matches(text.lower(), by_lower_case, n=3, cutoff=0.6)
    return f" Did you mean {' or '.join(map(by_lower_case.__getitem__, nearest))}?" * bool(nearest)
