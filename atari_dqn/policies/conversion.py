"""Exports a policy in another runtime's format."""

import contextlib
import io
import tempfile
import zipfile
from pathlib import Path

from atari_dqn.policies import metadata
from atari_dqn.runs.directory import prepare_output
from atari_dqn.runtime import files, imports
from atari_dqn.runtime.errors import UserError

FORMATS = ("saved_model", "keras", "litert")


def export_policy(directory: Path, format: str, output: Path, overwrite: bool = False) -> None:
    """Writes the policy in `directory` to `output`, as one of `FORMATS`."""
    if format not in FORMATS:
        raise UserError(f"Unknown format {format!r}. Choose from {', '.join(FORMATS)}.")
    if format == "keras" and output.suffix != ".keras":
        raise UserError(f"Keras loads only files that end in .keras, and {output} does not.")
    if files.is_inside(output, directory) or files.is_inside(directory, output):
        raise UserError(f"{output} would overwrite the policy in {directory}. Choose another path.")

    with tempfile.TemporaryDirectory() as temporary_directory:
        metadata.copy_policy(directory, snapshot := Path(temporary_directory))
        if format == "saved_model":
            prepare_output(output, overwrite, is_replaceable=_holds_only_a_policy(output))
            with files.replace_directory(output) as staging:
                metadata.copy_policy(snapshot, staging)
        else:
            prepare_output(output, overwrite, is_replaceable=output.is_file())
            convert = _read_keras_model if format == "keras" else _convert_to_litert
            files.write_atomic(output, convert(snapshot))


def _holds_only_a_policy(directory: Path) -> bool:
    try:
        return metadata.list_files(directory) == sorted(metadata.read_metadata(directory).checksums)
    except OSError, UserError:
        return False


def _read_keras_model(directory: Path) -> bytes:
    path = directory / metadata.KERAS_MODEL_FILE
    with zipfile.ZipFile(path) as archive:
        if b'"__lambda__"' in archive.read("config.json"):
            raise UserError(
                "The model has a Lambda layer that Keras would refuse to load. Write its function "
                "with keras.ops, or export with --format=saved_model or --format=litert."
            )
    return path.read_bytes()


def _convert_to_litert(directory: Path) -> bytes:
    imports.import_quietly("tensorflow")
    import tensorflow as tf  # The other formats do without this slow import.
    from tensorflow.lite.python.convert import ConverterError

    try:
        with imports.suppress_stderr(), contextlib.redirect_stdout(io.StringIO()):
            return tf.lite.TFLiteConverter.from_saved_model(str(directory)).convert()
    except ConverterError as error:
        reason = str(error).partition("error: ")[2].partition("\n")[0] or str(error)
        raise UserError(f"LiteRT cannot express the model: {reason[:300]}") from error
