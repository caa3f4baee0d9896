"""The outer loop of a run. It alternates the algorithm and the callbacks."""

import contextlib
import itertools
import time

from atari_dqn.callbacks.base import Callback, Context, Episode
from atari_dqn.callbacks.checkpointing import check_weights_finite, save_checkpoint
from atari_dqn.config.schedule import get_next_multiple
from atari_dqn.runtime.console import print_message
from atari_dqn.runtime.errors import DivergedError, UserError
from atari_dqn.runtime.signals import Interrupted, defer_signals


def run_to_end(context: Context) -> None:
    """Trains until the run is finished. A signal saves the run, and raises `Interrupted`."""
    with defer_signals() as context.raise_if_interrupted:
        try:
            _run_loop(context)
        except Interrupted:
            save_checkpoint(context, "interrupted")
            print_message(f"Saved at {context.steps:,} steps.")
            raise
        except Exception:
            with contextlib.suppress(OSError):
                context.write_status("failed")
            raise


def _run_loop(context: Context) -> None:
    for callback in context.callbacks.values():
        callback.on_training_start(context)
    is_last_pass = False
    try:
        while not is_last_pass:
            if not context.is_finished:
                _train_until_next_trigger(context)
            # A callback below may request a stop, and those before it then need one more pass.
            is_last_pass = context.is_finished
            check_weights_finite(context)
            for key, callback in context.callbacks.items():
                if callback.is_due(context):
                    callback.on_interval(context)
                    context.last_steps[key] = context.steps
    except DivergedError:
        raise UserError(
            f"Training diverged near step {context.steps:,}: the loss is no longer finite. What "
            f"was last saved in {context.directory.root} is intact. Try a lower learning rate, in "
            "another --root_dir."
        ) from None
    save_checkpoint(context, "running")
    for callback in context.callbacks.values():
        callback.on_training_end(context)
    context.write_status("finished")


def _train_until_next_trigger(context: Context) -> None:
    trigger_steps = [
        get_next_multiple(context.last_steps[key], callback.every_steps)
        for key, callback in context.callbacks.items()
        if callback.every_steps
    ]
    # Episodes can be a few steps long, so only the callbacks that use them are told of each.
    listeners = [
        x
        for x in context.callbacks.values()
        if type(x).on_episode_end is not Callback.on_episode_end
    ]
    iteration_start = time.perf_counter()
    for result in context.algorithm.train_until(min([context.record.total_steps, *trigger_steps])):
        context.iteration_seconds = time.perf_counter() - iteration_start
        for callback, (steps, episodes) in itertools.product(listeners, result.episodes):
            for fields in episodes.tolist():
                callback.on_episode_end(context, Episode(steps, *fields))
        for callback in context.callbacks.values():
            callback.on_iteration_end(context, result)
        context.raise_if_interrupted()
        if context.is_stop_requested:
            return
        iteration_start = time.perf_counter()
