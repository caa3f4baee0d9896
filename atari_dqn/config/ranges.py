"""Annotations that give a setting its range. The gin loader and the JSON readers enforce them."""

import dataclasses
from typing import Annotated, Any

from msgspec import Meta

Steps = Annotated[int, Meta(ge=0, le=10**12)]
PositiveSteps = Annotated[int, Meta(ge=1, le=10**12)]
FrameLimit = Annotated[int, Meta(ge=1, le=10**9)]
Size = Annotated[int, Meta(ge=1, le=100_000)]
Probability = Annotated[float, Meta(ge=0, le=1)]
Decay = Annotated[float, Meta(ge=0, lt=1)]
Positive = Annotated[float, Meta(gt=0, le=1e30)]
GameVariant = Annotated[int, Meta(ge=0, le=1000)] | None  # None is the game's default.
Seed = Annotated[int, Meta(ge=0, lt=2**32)]


def declare_field(default: object, *, read_by: str) -> Any:
    """Returns a dataclass field that has an effect only in runs that use the class `read_by`."""
    return dataclasses.field(default=default, metadata={"read_by": read_by})
