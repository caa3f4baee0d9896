"""Whether a stored run is the one that a command asks for, and whether it is complete."""

import contextlib
import shlex
from pathlib import Path

from atari_dqn.config.parsing import list_references, parse_value
from atari_dqn.config.resolution import OperativeConfig
from atari_dqn.policies.metadata import DigitModelMetadata, PolicyMetadata, read_metadata
from atari_dqn.runs.directory import CHANGEABLE_SETTINGS, RunDirectory
from atari_dqn.runs.formats import RunRecord
from atari_dqn.runtime import files
from atari_dqn.runtime.errors import UserError
from atari_dqn.training.request import TrainRequest


def check_same_run(
    directory: RunDirectory, request: TrainRequest, config: OperativeConfig, code: dict[str, str]
) -> RunRecord | None:
    """Returns the stored record, if any. Raises if its settings, origin or `code` hashes differ."""
    if (stored := directory.read_record()) is None:
        return None
    if stored.is_digit_run != request.is_digit_run:
        raise UserError(
            f"{directory.root} holds a run of {_get_command(stored)}. Choose another --root_dir."
        )
    _check_same_settings(directory, stored, config, request.data_dir)
    old = stored.init_from and stored.init_from.path
    new = request.init_from and str(Path(request.init_from).resolve())
    # A run resumes without --init_from, unless it has no checkpoint and so starts over.
    if old != new and (new if stored.steps else old):
        raise UserError(
            f"The run in {directory.root} started from {old or 'random weights'}, and not from "
            f"{new or 'random weights'}. Correct --init_from, or choose another --root_dir."
        )
    if (changed := list_changed_code(stored, code)) and not request.allow_code_change:
        raise UserError(
            f"The code of {', '.join(changed)} has changed since the run in {directory.root} used "
            "it. Choose another --root_dir, or add --allow_code_change to continue with it."
        )
    return stored


def list_changed_code(stored: RunRecord, code: dict[str, str]) -> list[str]:
    """A run without a checkpoint starts over, and so has used no code."""
    used = stored.code if stored.steps else {}
    return [name for name, digest in code.items() if used.get(name, digest) != digest]


def is_finished(stored: RunRecord, total_steps: int) -> bool:
    """A callback may have finished the run before its `total_steps`."""
    return stored.status == "finished" and stored.total_steps >= total_steps


def is_complete(directory: RunDirectory, stored: RunRecord, total_steps: int) -> bool:
    """Whether the run is finished, and its policy is intact."""
    with contextlib.suppress(OSError, UserError):
        policy_directory = files.find_complete_directory(directory.policy)
        schema = DigitModelMetadata if stored.is_digit_run else PolicyMetadata
        return is_finished(stored, total_steps) and bool(read_metadata(policy_directory, schema))
    return False


def _check_same_settings(
    directory: RunDirectory, stored: RunRecord, config: OperativeConfig, data_dir: str | None
) -> None:
    """Raises if `config` differs from `stored` in a setting that changes what is learned."""
    callback_lists = [x.get("Experiment.callbacks", "()") for x in (stored.settings, config.values)]
    callback_names = {x.name for x in list_references(list(map(parse_value, callback_lists)))}
    differences = []
    # A setting that is newer than the run, and left at its default, is no difference.
    for name in sorted({*stored.settings, *config.origins} - CHANGEABLE_SETTINGS):
        old, new = stored.settings.get(name, "'unset'"), config.values.get(name, "'unset'")
        if name.rpartition(".")[0] not in callback_names and parse_value(old) != parse_value(new):
            differences.append(f"  {name}: {old} there, {new} now")
    if differences:
        flags = [f"--gin_file={directory.config}", f"--root_dir={directory.root}"]
        flags += [f"--data_dir={data_dir}"] * bool(data_dir)
        lines = [
            f"{directory.root} holds a run with other settings:",
            *differences,
            "Choose another --root_dir. Or, if you trust the run and the modules that its "
            "config.gin imports, continue it with:",
            f"  {_get_command(stored)} {shlex.join(flags)}",
        ]
        raise UserError("\n".join(lines))


def _get_command(stored: RunRecord) -> str:
    return f"python -m atari_dqn.{'train_digits' if stored.is_digit_run else 'train'}"
