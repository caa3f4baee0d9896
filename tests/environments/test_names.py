import pytest

from atari_dqn.environments import names
from atari_dqn.evaluation import reference_scores
from atari_dqn.runtime.errors import UserError


@pytest.mark.parametrize(
    ("text", "game", "is_id"),
    [
        ("Pong", "Pong", False),
        (" PONG\r\n", "Pong", False),
        ("space_invaders", "SpaceInvaders", False),
        ("Space Invaders", "SpaceInvaders", False),
        ("Ms. Pac-Man", "MsPacman", False),
        ("Q*bert", "Qbert", False),
        ("H.E.R.O.", "Hero", False),
        ("Up'n Down", "UpNDown", False),
        ("Up and Down", "UpNDown", False),
        ("Montezuma's Revenge", "MontezumaRevenge", False),
        ("montezumas_revenge", "MontezumaRevenge", False),
        ("Yar's Revenge", "YarsRevenge", False),
        ("ALE/Pong-v5", "Pong", True),
        ("ale_py:ALE/Pong-v5", "Pong", True),
        ("PongNoFrameskip-v4", "Pong", True),
        ("PongDeterministic-v4", "Pong", True),
        ("Pong-ramDeterministic-v0", "Pong", True),
        ("Pitfall2", "Pitfall2", False),
    ],
)
def test_resolve_game_accepts_common_spellings(text, game, is_id):
    assert (names.resolve_game(text), names.is_gym_id(text)) == (game, is_id)


def test_every_game_resolves_by_name_and_rom():
    assert len(names.get_roms()) > 100
    for name, rom in names.get_roms().items():
        assert names.resolve_game(name) == names.resolve_game(rom) == name


def test_misspelling_gets_suggestions():
    with pytest.raises(UserError, match="Did you mean Breakout"):
        names.resolve_game("Brakeout")


def test_baselines_cover_57_games_and_prefer_nature():
    assert sum(reference_scores.find_baseline(game) is not None for game in names.get_roms()) == 57
    assert reference_scores.find_baseline("Breakout").human == 31.8
    assert reference_scores.find_baseline("Pong").normalize(9.3) == 1
    assert "dqn_zoo" in reference_scores.find_baseline("Skiing").source
