"""Resolves the spellings of a game's name."""

import functools
import re

import ale_py.registration
import gymnasium

from atari_dqn.runtime.errors import SettingError, format_suggestions

_GYM_ID = re.compile(
    r"(ale_py:)?(ale/)?(?P<name>.*?)(?P<variant>(-ram)?(deterministic|noframeskip)?(-v\d+)?)"
)
# Titles on the cartridge, or in the papers, that differ by more than punctuation.
_TITLES = {
    "montezumasrevenge": "montezumarevenge",
    "upanddown": "upndown",
    "jamesbond007": "jamesbond",
    "robottank": "robotank",
}


@functools.cache
def get_roms() -> dict[str, str]:
    """Returns the ROM of each one-player game, by name: {"MsPacman": "ms_pacman", ...}."""
    ids = (spec.kwargs["game"] for spec in gymnasium.registry.values() if spec.namespace == "ALE")
    return {ale_py.registration.rom_id_to_name(rom): rom for rom in sorted(ids)}


def resolve_game(text: str) -> str:
    """Returns the canonical name for a `text` such as "space invaders" or "ALE/Pong-v5"."""
    normalized = normalize_name(_match_gym_id(text)["name"])
    normalized = _TITLES.get(normalized, normalized)
    for name in get_roms():
        if normalize_name(name) == normalized:
            return name
    suggestions = format_suggestions(normalized, get_roms())
    raise SettingError(
        f"Unknown game {text!r}.{suggestions} --list_games shows them all.",
        "Atari.game",
    )


def is_gym_id(text: str) -> bool:
    """Whether `text` is an id that in Gym would also fix frame skip and sticky actions."""
    return bool(_match_gym_id(text)["variant"])


def _match_gym_id(text: str) -> re.Match[str]:
    match = _GYM_ID.fullmatch("".join(text.lower().split()))
    assert match  # Every part of the pattern is optional.
    return match


def normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
