"""Normalizes the arguments of the Python API, as people pass them."""

import numbers
import os
import re
from collections.abc import Iterable
from typing import Any

import msgspec

from atari_dqn.config.ranges import Seed
from atari_dqn.runtime.errors import UserError

_MAX_SEED_COUNT = 10_000


def to_list(one_or_many: Any) -> list[Any]:
    """A string, a path or a number becomes a list of one, and None an empty list."""
    if one_or_many is None:
        return []
    is_many = isinstance(one_or_many, Iterable) and not isinstance(one_or_many, str | os.PathLike)
    return list(one_or_many) if is_many else [one_or_many]


def split_items(one_or_many: Any) -> list[str]:
    """Also splits each item at its commas."""
    items = (item.strip() for text in to_list(one_or_many) for item in str(text).split(","))
    return list(filter(None, items))


def convert_number(name: str, value: Any, annotation: Any) -> Any:
    """Returns `value`, which may be NumPy's or 1e6, as a plain number within `annotation`."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        value = int(float(value)) if float(value).is_integer() else float(value)
    try:
        return msgspec.convert(value, annotation)
    except msgspec.ValidationError as error:
        raise UserError(f"{name} is {value!r}. {str(error).replace('`', '')}.") from None


def parse_seeds(seeds: Any) -> list[int]:
    """Returns each seed once, given numbers, or text such as "1,2,3" or "1-5"."""
    parsed: list[int] = []
    for item in split_items(seeds):
        match = re.fullmatch(r"(\d+)(?:\.0)?(?:\s*-\s*(\d+))?", item)
        if not match or not 0 <= int(match[2] or match[1]) - int(match[1]) < _MAX_SEED_COUNT:
            raise UserError(
                f"{item!r} is not a seed, or a range of up to {_MAX_SEED_COUNT:,}. Write seeds "
                "with commas between them, as in 1,2,3, or as 1-5."
            )
        parsed += range(
            int(match[1]), convert_number("A seed", int(match[2] or match[1]), Seed) + 1
        )
    return list(dict.fromkeys(parsed))
