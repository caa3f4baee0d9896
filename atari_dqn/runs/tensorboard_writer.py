"""TensorBoard event files that can be truncated to a checkpoint."""

import os
import re
import textwrap
import time
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.plugins.text import summary_v2 as text
from tensorboard.summary.writer.record_writer import RecordWriter

from atari_dqn.runtime import files

_FILE_NAME = re.compile(r"events\.out\.tfevents\.\d+\.\d+\.atari_dqn")


class TensorBoardWriter:
    """Writes to `directory` synchronously, so that a file's size marks the events in it.

    Its earlier files are truncated to `kept_sizes`, from `sync`, or deleted if not listed there.
    """

    def __init__(self, directory: Path, kept_sizes: dict[str, int], first_step: int) -> None:
        directory.mkdir(exist_ok=True)
        self._kept_sizes = kept_sizes
        for path in (path for path in directory.iterdir() if _FILE_NAME.fullmatch(path.name)):
            if path.name in kept_sizes:
                os.truncate(path, min(kept_sizes[path.name], path.stat().st_size))
            else:
                path.unlink()
        # TensorBoard reads a run's files in the order of their names.
        name = f"events.out.tfevents.{len(kept_sizes):06d}.{time.time_ns()}.atari_dqn"
        self._path = directory / name
        self._write_event(Event(step=first_step, file_version="brain.Event:2"))
        # Tells a TensorBoard that is already running to forget the steps that were dropped.
        self._write_event(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))

    def write_scalars(self, step: int, values: dict[str, float]) -> None:
        self._write_summary(step, [Summary.Value(tag=t, simple_value=v) for t, v in values.items()])

    def write_histogram(self, step: int, tag: str, values: np.ndarray) -> None:
        values = values.astype(np.float64).ravel()
        counts, edges = np.histogram(values, bins=30)
        histogram = HistogramProto(
            min=values.min(),
            max=values.max(),
            num=values.size,
            sum=values.sum(),
            sum_squares=np.square(values).sum(),
            bucket_limit=edges[1:].tolist(),
            bucket=counts.tolist(),
        )
        self._write_summary(step, [Summary.Value(tag=tag, histo=histogram)])

    def write_image(self, step: int, tag: str, gif_or_png: bytes) -> None:
        image = Summary.Image(encoded_image_string=gif_or_png)
        self._write_summary(step, [Summary.Value(tag=tag, image=image)])

    def write_code(self, step: int, tag: str, source: str) -> None:
        """An indented block is shown as it is, whatever Markdown or HTML it holds."""
        block = textwrap.indent(source, "    ", lambda line: True)
        self._write_summary(step, list(text.text_pb(tag, block).value))

    def write_hyperparameters(self, step: int, values: dict[str, str | float | bool]) -> None:
        summary = hparams.hparams_pb(values, trial_id=str(self._path.parent.parent))
        self._write_summary(step, list(Summary.FromString(summary.SerializeToString()).value))

    def sync(self) -> dict[str, int]:
        """Makes all that was written durable, and returns the sizes to keep on a resume."""
        files.fsync_path(self._path)
        return {**self._kept_sizes, self._path.name: self._path.stat().st_size}

    def _write_summary(self, step: int, values: list[Summary.Value]) -> None:
        self._write_event(Event(step=step, summary=Summary(value=values)))

    def _write_event(self, event: Event) -> None:
        event.wall_time = time.time()
        with self._path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())
