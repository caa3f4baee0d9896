"""`policy.json`, and finding and verifying a policy directory."""

import contextlib
import shutil
import zlib
from pathlib import Path
from typing import Any

import msgspec

from atari_dqn.environments.protocol import Evaluation
from atari_dqn.runs import formats
from atari_dqn.runs.directory import POLICY_METADATA_FILE, RunDirectory, find_runs
from atari_dqn.runtime import files
from atari_dqn.runtime.errors import UserError

KERAS_MODEL_FILE = "model.keras"
SHIPPED_POLICIES = Path(__file__).parents[1] / "data" / "policies"


class StoredProtocol(msgspec.Struct, forbid_unknown_fields=True):
    episodes: int
    epsilon: float
    max_game_frames: int
    sticky_action_probability: float | None
    mode: int | None
    difficulty: int | None


class PolicyMetadata(formats.Record):
    """`policy.json`. The rules in `runs.formats` apply to it."""

    game: str
    environment: str  # The name of the task's class.
    preprocessing: dict[str, Any]  # The task's fields that JSON holds exactly.
    gin_settings: dict[str, str]  # Its other fields, and the settings of the user's code.
    actions: list[str]
    evaluation: StoredProtocol
    steps: int
    updates: int
    eval_score: float | None
    checksums: dict[str, int]

    @staticmethod
    def migrate_format_1(stored: dict[str, Any]) -> dict[str, Any]:
        if stored["environment"] == "Gymnasium":
            stored["preprocessing"] |= formats.FORMAT_1_IMAGE_SETTINGS
        stored["evaluation"] |= dict.fromkeys(["sticky_action_probability", "mode", "difficulty"])
        return stored | {"gin_settings": {}}

    @property
    def protocol(self) -> Evaluation:
        return msgspec.convert(self.evaluation, Evaluation, from_attributes=True)


class DigitModelMetadata(formats.Record):
    """`policy.json` of a digit model. The rules in `runs.formats` apply to it."""

    task: str
    image_shape: tuple[int, ...]
    flop_per_image: dict[str, int]  # By signature.
    steps: int
    updates: int
    checksums: dict[str, int]


def write_metadata(directory: Path, metadata: PolicyMetadata | DigitModelMetadata) -> None:
    """Writes `metadata` with the checksums of the files that are in `directory` now."""
    checksums = {
        name: zlib.crc32((directory / name).read_bytes()) for name in list_files(directory)
    }
    metadata = msgspec.structs.replace(metadata, checksums=checksums)
    formats.write_record(directory / POLICY_METADATA_FILE, metadata)


def list_files(directory: Path) -> list[str]:
    """Returns the relative paths of the files in `directory`, except the metadata."""
    paths = (path.relative_to(directory) for path in directory.rglob("*") if not path.is_dir())
    return sorted({path.as_posix() for path in paths} - {POLICY_METADATA_FILE})


def read_metadata[M: PolicyMetadata | DigitModelMetadata = PolicyMetadata](
    directory: Path,
    schema: type[M] = PolicyMetadata,  # type: ignore[assignment]
) -> M:
    """Also verifies the files, since TensorFlow reports corruption obscurely or not at all."""
    metadata = formats.read_record(directory / POLICY_METADATA_FILE, schema)
    for name in dict.fromkeys([*metadata.checksums, "saved_model.pb", POLICY_METADATA_FILE]):
        path = directory / name
        if Path(name).anchor or ".." in Path(name).parts or not files.is_inside(path, directory):
            raise UserError(f"The policy in {directory} is invalid: {name} leads outside it.")
        if name != POLICY_METADATA_FILE and (
            not path.is_file() or zlib.crc32(path.read_bytes()) != metadata.checksums.get(name)
        ):
            raise UserError(f"The policy in {directory} is corrupt: {name} is missing or changed.")
    return metadata


def copy_policy(source: Path, destination: Path) -> PolicyMetadata:
    """Copies the files that the metadata of `source` lists, and returns that of the copy."""
    for name in (*read_metadata(source).checksums, POLICY_METADATA_FILE):
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, destination / name)
    return read_metadata(destination)


def find_policy(run_or_policy: str | Path) -> Path:
    """Resolves a policy directory, a run, a directory with one run, or a shipped policy's name."""
    path = Path(run_or_policy).expanduser()
    for directory in map(files.find_complete_directory, (path, RunDirectory(path).policy)):
        if (directory / POLICY_METADATA_FILE).is_file():
            _reject_digit_model(directory)
            return directory
    if RunDirectory(path).record.is_file():
        raise UserError(f"The run in {path} has no policy. Its train command writes one.")
    if len(runs := list(find_runs(path))) == 1:
        return find_policy(runs[0])
    if runs:
        raise UserError(f"{path} holds {len(runs)} runs. Name one of them, such as {runs[0]}.")
    shipped = {directory.name: directory for directory in SHIPPED_POLICIES.glob("*/")}
    if (name := str(run_or_policy).strip().lower()) in shipped:
        return shipped[name]
    reason = f"holds no {POLICY_METADATA_FILE}" if path.is_dir() else "is not a directory"
    raise UserError(
        f"{path} {reason}. Name a run directory, a policy directory or a shipped policy "
        f"({', '.join(shipped)})."
    )


def _reject_digit_model(directory: Path) -> None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        text = (directory / POLICY_METADATA_FILE).read_bytes()
        msgspec.json.decode(text, type=DigitModelMetadata)
        raise UserError(
            f"{directory} holds a digit model, and this command needs an agent's policy. The "
            "directory is already a SavedModel, and its run's metrics.csv has the test_error."
        )
