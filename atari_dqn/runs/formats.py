"""The schemas of the stored JSON records, and their migrations.

Every key is required and no other is accepted, so renaming a field fails loudly. A change here
needs a new `FORMAT_VERSION`, a migration, and a stored run in `tests/data`.
"""

from pathlib import Path
from typing import Any, Literal

import msgspec

from atari_dqn.runtime import files
from atari_dqn.runtime.errors import UserError

FORMAT_VERSION = 2
DIGIT_EXPERIMENT = "DigitExperiment"  # The gin name whose settings mark a digit run.

Status = Literal["running", "interrupted", "failed", "finished"]
RowRange = tuple[int, int]

# Format 1 left out the settings whose default is a reference, and those that are newer than it.
_FORMAT_1_DEFAULTS = {
    "Adam.global_clipnorm": "None",
    "Atari.difficulty": "None",
    "Atari.mode": "None",
    "Atari.wrappers": "()",
    "Dqn.auxiliary_losses": "()",
    "Dqn.learning_rate_factors": "()",
    "Dqn.model": "@QModel()",
    "Dqn.optimizer": "@RMSprop()",
    "Dqn.target": "@MaxQ()",
    "Dqn.values": "@Mean()",
    "Evaluation.difficulty": "None",
    "Evaluation.mode": "None",
    "Evaluation.sticky_action_probability": "None",
    "Experiment.callbacks": "()",
    "Experiment.method": "@QLearning()",
    "Experiment.task": "@Atari()",
    "Gymnasium.data_format": "'auto'",
    "Gymnasium.rescale_pixels": "True",
    "Hardware.intra_op_threads": "1",
    "Munchausen.network": "'target'",
    "Prioritized.final_beta": "1.0",
    "QLearning.exploration": "@Exploration()",
    "QModel.dense_initializer": "None",
    "QModel.pool_sizes": "()",
    "RMSprop.global_clipnorm": "None",
    "Reinforce.model": "@QModel()",
    "Reinforce.optimizer": "@Adam()",
    "Replay.buffer": "@FrameReplayBuffer",
    "Replay.sampling": "@Uniform()",
}
# Format 1 read every image as [height, width, channels] in 0..255.
FORMAT_1_IMAGE_SETTINGS = {"data_format": "channels_last", "rescale_pixels": False}


class Record(msgspec.Struct, forbid_unknown_fields=True):
    format_version: int

    @staticmethod
    def migrate_format_1(stored: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError


class WeightOrigin(msgspec.Struct, forbid_unknown_fields=True):
    """The policy from which a run was fine-tuned."""

    path: str
    game: str
    steps: int
    is_same_game: bool
    layers: list[str]  # Those that took its weights.


class RunRecord(Record):
    """`run.json`."""

    initial_format_version: int  # The format in which the run was started.
    game: str
    seed: int
    status: Status
    steps: int
    total_steps: int
    precision: str
    hardware: dict[str, Any]
    versions: dict[str, str]
    settings: dict[str, str]
    code: dict[str, str]  # A hash for each of the user's modules.
    code_changes: list[int]  # The steps at which the run resumed with other code.
    import_directories: dict[str, str]  # By module name.
    init_from: WeightOrigin | None

    @property
    def is_digit_run(self) -> bool:
        return f"{DIGIT_EXPERIMENT}.seed" in self.settings

    @staticmethod
    def migrate_format_1(stored: dict[str, Any]) -> dict[str, Any]:
        settings = dict(stored["settings"])
        selectors = {name.partition(".")[0] for name in settings}
        selectors |= {"QLearning"} if "Dqn" in selectors else set()
        for name, value in _FORMAT_1_DEFAULTS.items():
            if name.partition(".")[0] in selectors:
                settings.setdefault(name, value)
        if settings.get("Dqn.values") == "@Mean()":
            settings.setdefault("Dqn.loss", "@huber_loss")
        added: dict[str, Any] = {
            "code": {},
            "code_changes": [],
            "import_directories": {},
            "init_from": None,
        }
        return stored | added | {"initial_format_version": 1, "settings": settings}


class CallbackRecord(msgspec.Struct, forbid_unknown_fields=True):
    last_step: int
    state: dict[str, Any]


class CheckpointManifest(Record):
    """The array "manifest" of a checkpoint."""

    steps: int
    updates: int
    seconds: float
    algorithm: dict[str, Any]
    replay_chunks: list[RowRange]
    callbacks: dict[str, CallbackRecord]

    @staticmethod
    def migrate_format_1(stored: dict[str, Any]) -> dict[str, Any]:
        state = stored["state"]
        counters, period = state["tally"], state["tally"]["period"]
        rngs = {f"{name}_rng": rng for name, rng in state["generators"].items()}
        logger = {
            "episode_count": period["games"],
            "score_sum": period["score"],
            "length_sum": None,
            "update_count": period["updates"],
            "loss_sum": period["loss"],
            "training_seconds": period["training_seconds"],
            "scalars": {} if period["eval_score"] is None else {"eval_score": period["eval_score"]},
            "unwritten_rows": [],
            "event_file_sizes": state["marks"]["event_file_sizes"],
        }
        return {
            "format_version": 1,
            **{name: counters[name] for name in ("steps", "updates", "seconds")},
            "algorithm": rngs | ({"is_pretrained": False} if "replay_rng" in rngs else {}),
            "replay_chunks": stored["replay_files"],
            "callbacks": {
                "evaluation": {"last_step": counters["evaluated_at"], "state": {}},
                "metrics": {"last_step": counters["logged_at"], "state": logger},
                "progress": {"last_step": 0, "state": {"scores": counters["recent_scores"]}},
                "checkpoint": {"last_step": counters["saved_at"], "state": {}},
            },
        }


def decode_record[R: Record](text: str | bytes, schema: type[R], source: Path) -> R:
    """Parses the JSON `text` of any format version as `schema`. Raises ValueError if it is not."""
    try:
        stored = msgspec.json.decode(text, type=dict[str, Any])
        # The version comes first, since a newer format may not fit the schema at all.
        if (version := stored["format_version"]) > FORMAT_VERSION:
            raise UserError(
                f"{source} has format version {version}, and this atari_dqn reads up to "
                f"{FORMAT_VERSION}. Upgrade atari_dqn."
            )
        return msgspec.convert(schema.migrate_format_1(stored) if version == 1 else stored, schema)
    except (KeyError, TypeError) as error:
        raise ValueError(f"missing or invalid field {error}") from error


def read_record[R: Record](path: Path, schema: type[R]) -> R:
    try:
        return decode_record(path.read_text("utf-8-sig"), schema, path)
    except ValueError as error:
        raise UserError(f"{path} is corrupt, or was not written by atari_dqn: {error}") from error


def write_record(path: Path, record: Record) -> None:
    files.write_atomic(path, msgspec.json.format(msgspec.json.encode(record)) + b"\n")
