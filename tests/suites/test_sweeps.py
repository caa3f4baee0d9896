import numpy as np
import pytest

from atari_dqn import api
from atari_dqn.suites import sweeps


def test_sweep_is_a_grid_from_text_or_from_a_dict():
    expected = [
        (f"Dqn.gamma={gamma}", f"Dqn.batch_size={size}") for gamma in (0.9, 0.5) for size in (8, 16)
    ]
    assert (
        sweeps.expand_sweep(["Dqn.gamma=[0.9, 0.5, 0.9]", " Dqn.batch_size = (8, 16)"]) == expected
    )
    assert (
        sweeps.expand_sweep({"Dqn.gamma": np.array([0.9, 0.5]), "Dqn.batch_size": [8, 16]})
        == expected
    )
    assert sweeps.expand_sweep(None) == [()]


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ("Dqn.gamma=0.9", "a setting and a list"),
        (["Dqn.gamma=[0.9]", "Dqn.gamma=[0.5]"], "swept twice"),
        ({"A.a": range(100), "A.b": range(100)}, "10,000 points"),
    ],
)
def test_invalid_sweep_raises_user_error(sweep, message):
    with pytest.raises(api.UserError, match=message):
        sweeps.expand_sweep(sweep)


def test_directory_names_are_portable_and_distinct():
    points = sweeps.expand_sweep("A.a = [[1, 2], [12], (1, 2), '../x', @MaxQ()]")
    names = {sweeps.get_directory_name(point) for point in points}
    assert len(names) == 5 and not set("".join(names)) & set("/\\[]*?:'\" ")


def test_ranking_normalizes_over_several_games():
    scores = {
        ("a",): {"Pong": [-20.7], "Breakout": [31.8]},
        ("b",): {"Pong": [9.3], "Breakout": [31.8]},
    }
    lines = sweeps.format_ranking(scores).splitlines()
    assert lines[1:] == ["  1. b: 100.0% on 2 games (2 runs)", "  2. a: 50.0% on 2 games (2 runs)"]
    lines = sweeps.format_ranking(
        {("a",): {"Catch": [1.0, 2.0]}, ("b",): {"Catch": [3.0]}}
    ).splitlines()
    assert lines[1:] == ["  1. b: 3.0, from 3 to 3 (1 run)", "  2. a: 1.5, from 1 to 2 (2 runs)"]
