"""Saves and restores the state of the algorithm and of every callback."""

from pathlib import Path

import numpy as np

from atari_dqn.callbacks.base import Callback, Context
from atari_dqn.runs import checkpoints, formats
from atari_dqn.runtime.errors import DivergedError


class CheckpointCallback(Callback):
    """Saves every `every_steps`. The runner saves at the end, and on a signal."""

    name = "checkpoint"

    def __init__(self, every_steps: int) -> None:
        self.every_steps = every_steps

    def on_interval(self, context: Context) -> None:
        if not context.is_finished:
            context.last_steps[self.name] = context.steps
            save_checkpoint(context, "running")


def save_checkpoint(context: Context, status: formats.Status) -> None:
    """Writes a checkpoint, then `policy/`, and then `run.json` with `status`."""
    check_weights_finite(context)
    for callback in context.callbacks.values():
        callback.on_checkpoint(context)
    state = context.algorithm.save(context.directory.checkpoints)
    manifest = formats.CheckpointManifest(
        format_version=formats.FORMAT_VERSION,
        steps=context.steps,
        updates=context.algorithm.updates,
        seconds=context.seconds,
        algorithm=state.values,
        replay_chunks=state.replay_chunks,
        callbacks={
            key: formats.CallbackRecord(context.last_steps[key], callback.get_state())
            for key, callback in context.callbacks.items()
        },
    )
    checkpoints.write_checkpoint(context.directory.checkpoints, manifest, state.arrays)
    context.export_policy()
    context.record.steps = context.steps
    context.write_status(status)


def restore_checkpoint(context: Context, path: Path) -> None:
    manifest, state = checkpoints.read_checkpoint(path)
    context.algorithm.restore(path.parent, state, manifest.steps, manifest.updates)
    context.start_time -= manifest.seconds
    context.record.steps = manifest.steps
    for key in context.callbacks.keys() & manifest.callbacks.keys():
        context.last_steps[key] = manifest.callbacks[key].last_step
        context.callbacks[key].set_state(manifest.callbacks[key].state)


def check_weights_finite(context: Context) -> None:
    if not all(np.isfinite(weight).all() for weight in context.algorithm.model.get_weights()):
        raise DivergedError
