"""The Python API. Each command is a thin wrapper around one of these functions.

TensorFlow is imported when it is first needed, so that simple mistakes are reported at once.
"""

from __future__ import annotations  # Or inspect.signature fails on the types imported late.

import dataclasses
import typing
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from atari_dqn.config import parsing
from atari_dqn.config.arguments import convert_number, parse_seeds, split_items, to_list
from atari_dqn.config.ranges import PositiveSteps, Seed, Size
from atari_dqn.environments.protocol import Evaluation
from atari_dqn.policies import conversion
from atari_dqn.policies.metadata import find_policy
from atari_dqn.reports.loaded_run import LoadedRun
from atari_dqn.runtime import imports
from atari_dqn.runtime.errors import UserError, format_suggestions
from atari_dqn.runtime.user_code import import_user_module
from atari_dqn.suites.jobs import resolve_games
from atari_dqn.suites.sweeps import expand_sweep
from atari_dqn.training.request import TrainRequest

if TYPE_CHECKING:
    from atari_dqn.callbacks import Callback
    from atari_dqn.evaluation.scoring import Result
    from atari_dqn.policies.policy import Policy

__all__ = [
    "UserError",
    "evaluate",
    "export",
    "load_policy",
    "load_run",
    "play",
    "report",
    "suite",
    "train",
    "train_digits",
]


def train(
    gin_file: str | Path | Sequence[str | Path],
    *,
    game: str | None = None,
    root_dir: str | Path | None = None,
    seed: int | None = None,
    steps: int | None = None,
    gin_params: str | Sequence[str] = (),
    init_from: str | Path | None = None,
    callbacks: Callback | Sequence[Callback] = (),
    allow_code_change: bool = False,
) -> Path:
    """Trains, or resumes the run in `root_dir`, and returns its directory.

    `gin_params` override `gin_file`, and `game`, `seed` and `steps` override both. `init_from` is
    a run or a policy to fine-tune. Calls from several threads run one at a time.
    """
    seed = convert_number("seed", seed, Seed | None)
    request = _create_request(gin_file, gin_params, root_dir, steps, init_from, allow_code_change)
    return _launch_run(dataclasses.replace(request, game=game, seed=seed), to_list(callbacks))


def train_digits(
    gin_file: str | Path | Sequence[str | Path],
    *,
    data_dir: str | Path | None = None,
    root_dir: str | Path | None = None,
    seed: int | None = None,
    steps: int | None = None,
    gin_params: str | Sequence[str] = (),
    callbacks: Callback | Sequence[Callback] = (),
    allow_code_change: bool = False,
) -> Path:
    """Like `train`, for a model that reads the digits in `data_dir`. A step is one image."""
    request = dataclasses.replace(
        _create_request(gin_file, gin_params, root_dir, steps, None, allow_code_change),
        seed=convert_number("seed", seed, Seed | None),
        is_digit_run=True,
        data_dir=str(Path(data_dir).expanduser()) if data_dir else None,
    )
    return _launch_run(request, to_list(callbacks))


def suite(
    gin_file: str | Path | Sequence[str | Path],
    *,
    root_dir: str | Path,
    games: str | Sequence[str] | None = None,
    seeds: str | Sequence[int] | None = None,
    sweep: str | Sequence[str] | Mapping[str, Any] | None = None,
    steps: int | None = None,
    gin_params: str | Sequence[str] = (),
    init_from: str | Path | None = None,
    workers: int | None = None,
    ray_address: str | None = None,
    allow_code_change: bool = False,
) -> Path:
    """Trains each point of `sweep` on each of `games` and `seeds`, and returns `root_dir`."""
    root, workers = Path(root_dir).expanduser(), convert_number("workers", workers, Size | None)
    request = _create_request(
        gin_file, gin_params, root.absolute(), steps, init_from, allow_code_change
    )
    game_names, seed_list = resolve_games(split_items(games)), parse_seeds(seeds)
    if (games is not None and not game_names) or (seeds is not None and not seed_list):
        raise UserError("A suite needs at least one game and one seed.")
    points = expand_sweep(sweep)
    imports.import_quietly("tf_agents")
    from atari_dqn.suites.planning import plan_jobs
    from atari_dqn.suites.runner import run_suite

    run_suite(plan_jobs(request, points, game_names, seed_list), workers, ray_address)
    return root


def report(
    folders: str | Path | Sequence[str | Path],
    output: str | Path = "report.html",
    *,
    figures: str | Path | None = None,
    labels: str | Sequence[str] = (),
    published: str | Sequence[str] = (),
    overwrite: bool = False,
) -> list[str]:
    """Writes the page `output` about the runs in `folders`, and a .csv. Returns its summary.

    `figures` is a directory for PDF, PNG and CSV files. `labels` name the groups of runs, and the
    curves of the `published` agents are drawn beside theirs.
    """
    from atari_dqn.reports.page import write_report

    return write_report(
        [Path(directory).expanduser() for directory in to_list(folders)],
        Path(output).expanduser(),
        overwrite,
        Path(figures).expanduser() if figures else None,
        split_items(labels) if isinstance(labels, str) else list(labels),
        [agent.lower() for agent in split_items(published)],
    )


def load_run(path: str | Path) -> LoadedRun:
    """Returns the metrics, episodes, evaluations and replay buffer of the run in `path`."""
    return LoadedRun(Path(path).expanduser())


def load_policy(run_or_policy: str | Path, *, modules: str | Sequence[str] = ()) -> Policy:
    """Loads a policy directory, a run's latest policy, or a shipped one such as "pong".

    `modules`, by name or path, are imported first. They may register its environment or layers.
    """
    directory = find_policy(run_or_policy)
    imports.import_quietly("tensorflow")
    from atari_dqn.policies.policy import Policy
    from atari_dqn.runtime import hardware

    hardware.configure_threads()
    for path in map(Path, split_items(modules)):
        import_user_module(path.name.removesuffix(".py"), path.parent.expanduser())
    return Policy(directory)


def evaluate(
    policy: Policy | str | Path,
    *,
    episodes: int | None = None,
    seed: int = 1,
    report: Callable[[int], None] | None = None,
    **protocol: float | None,
) -> Result:
    """Scores `policy` over `episodes`. `report(finished_episodes)` is called as they run.

    `protocol` overrides the stored `epsilon`, `sticky_action_probability`, `max_game_frames`,
    `mode` and `difficulty`.
    """
    seed = convert_number("seed", seed, Seed)
    changes = _check_protocol(episodes=episodes, **protocol)
    policy = _to_policy(policy)
    from atari_dqn.evaluation.scoring import evaluate_policy

    return evaluate_policy(
        policy, dataclasses.replace(policy.card.protocol, **changes), seed, report
    )


def play(
    policy: Policy | str | Path,
    video: str | Path | None = None,
    *,
    seed: int = 1,
    plain: bool = False,
    saliency: bool = False,
    seconds: int | None = None,
    overwrite: bool = False,
    **protocol: float | None,
) -> float:
    """Shows `evaluate`'s first episode in a window, or writes it to `video`. Returns its score."""
    seed, changes = convert_number("seed", seed, Seed), _check_protocol(**protocol)
    seconds = convert_number("seconds", seconds, Size | None)
    policy, path = _to_policy(policy), Path(video).expanduser() if video else None
    from atari_dqn.rendering.playback import play_episode

    evaluation = dataclasses.replace(policy.card.protocol, **changes)
    options = {"overwrite": overwrite, "plain": plain, "saliency": saliency}
    return play_episode(policy, evaluation, seed, path, seconds=seconds, **options)


def export(
    run_or_policy: Policy | str | Path, format: str, output: str | Path, *, overwrite: bool = False
) -> None:
    """Writes a policy to `output`, in the `format` "saved_model", "keras" or "litert"."""
    directory = find_policy(getattr(run_or_policy, "snapshot_directory", run_or_policy))  # type: ignore[arg-type]
    conversion.export_policy(
        directory, format.strip().lower(), Path(output).expanduser(), overwrite
    )


def _create_request(
    gin_file: Any,
    gin_params: Any,
    root_dir: Any,
    steps: Any,
    init_from: Any,
    allow_code_change: bool,
) -> TrainRequest:
    paths = [parsing.find_gin_file(str(name)) for name in to_list(gin_file)]
    names = [path.name if parsing.is_shipped_config(path) else path.absolute() for path in paths]
    return TrainRequest(
        gin_files=tuple(map(str, names)),
        gin_params=tuple(to_list(gin_params)),
        steps=convert_number("steps", steps, PositiveSteps | None),
        root_dir=str(Path(root_dir).expanduser()) if root_dir else None,
        allow_code_change=allow_code_change,
        init_from=str(find_policy(getattr(init_from, "directory", init_from)).absolute())
        if init_from
        else None,
    )


def _launch_run(request: TrainRequest, callbacks: list[Any]) -> Path:
    request.parse_statements()
    imports.import_quietly("tf_agents")
    from atari_dqn.callbacks import Callback
    from atari_dqn.training import launch

    if invalid := [each for each in callbacks if not isinstance(each, Callback)]:
        raise UserError(f"callbacks takes instances of Callback, but got {invalid[0]!r}.")
    if not request.is_digit_run:
        return launch.train(request, callbacks)
    from atari_dqn.digits.experiment import DigitExperiment

    return launch.train(request, callbacks, DigitExperiment)


def _check_protocol(**changes: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(Evaluation, include_extras=True)
    for name in changes.keys() - hints.keys():
        raise UserError(f"There is no argument {name}.{format_suggestions(name, hints)}")
    return {k: convert_number(k, v, hints[k]) for k, v in changes.items() if v is not None}


def _to_policy(policy: Any) -> Policy:
    return policy if hasattr(policy, "card") else load_policy(policy)
