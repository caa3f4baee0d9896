"""Starts or resumes a run in its directory."""

import contextlib
import importlib.metadata
import platform
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import atari_dqn
from atari_dqn.algorithms.base import Algorithm
from atari_dqn.callbacks.base import Callback, Context
from atari_dqn.callbacks.checkpointing import CheckpointCallback, restore_checkpoint
from atari_dqn.config.resolution import OperativeConfig
from atari_dqn.policies.policy import Policy
from atari_dqn.runs import checkpoints, formats
from atari_dqn.runs.directory import RunDirectory
from atari_dqn.runtime import files, hardware
from atari_dqn.runtime.console import print_message
from atari_dqn.runtime.errors import UserError
from atari_dqn.runtime.user_code import find_import_root
from atari_dqn.training import resume
from atari_dqn.training.experiment import BaseExperiment, Experiment, build_run
from atari_dqn.training.request import TrainRequest
from atari_dqn.training.runner import run_to_end

_PACKAGES = ("tensorflow", "keras", "tf-agents", "ale-py", "gymnasium", "numpy", "gin-config")


def train(
    request: TrainRequest,
    callbacks: Sequence[Callback] = (),
    experiment_class: type[BaseExperiment] = Experiment,
) -> Path:
    """Runs `request` to its end, with extra `callbacks`, and returns the run's directory."""
    with build_run(request, experiment_class) as (experiment, algorithm, config, directory):
        record, schedule = _create_record(experiment, algorithm, config), experiment.schedule
        progress = experiment.create_progress_callback()
        all_callbacks = [
            *experiment.create_callbacks(callbacks),
            progress,
            CheckpointCallback(schedule.checkpoint_every_steps),
        ]
        context = Context(algorithm, directory, record, all_callbacks)
        if _report_if_complete(context, request, config):
            return directory.root
        if not checkpoints.list_checkpoints(directory.checkpoints):
            _initialize(context, request.init_from)
        with _report_write_errors(directory), directory.lock(), contextlib.closing(progress):
            # Another process may have used the directory just before the lock was free.
            if _report_if_complete(context, request, config):
                return directory.root
            if _prepare_to_train(context):
                print_message(
                    f"{f'Resuming at {context.steps:,} steps' if context.steps else 'Training'} "
                    f"in {directory.root}: {record.game} ({experiment.describe_task()}), "
                    f"seed {record.seed}, {record.precision}"
                )
                context.write_status("running")
                files.write_atomic(directory.config, config.format_gin_file().encode())
                run_to_end(context)
    untrained = " with no update: raise --steps to train it" * (
        not algorithm.updates and not record.init_from
    )
    print_message(
        f"Finished {context.steps:,} steps. The policy is in {directory.policy}{untrained}"
    )
    return directory.root


def _report_if_complete(context: Context, request: TrainRequest, config: OperativeConfig) -> bool:
    stored = resume.check_same_run(context.directory, request, config, context.record.code)
    if not stored or not resume.is_complete(context.directory, stored, context.record.total_steps):
        return False
    print_message(
        f"The run in {context.directory.root} is finished, at {stored.steps:,} steps. "
        "A larger --steps extends it."
    )
    return True


def _initialize(context: Context, init_from: str | None) -> None:
    context.algorithm.initialize()
    if init_from:
        origin = context.record.init_from = context.algorithm.load_weights(Policy(Path(init_from)))
        renewed = "" if origin.is_same_game else " The head and any background start anew."
        print_message(
            f"From {origin.path} ({origin.game}, {origin.steps:,} steps), kept "
            f"{', '.join(origin.layers) or 'no layer'}.{renewed}"
        )


def _prepare_to_train(context: Context) -> bool:
    """Restores the latest checkpoint, if any. Returns False if only `policy/` was missing."""
    directory, record, stored = context.directory, context.record, context.directory.read_record()
    paths = checkpoints.list_checkpoints(directory.checkpoints)
    if not paths or not stored:
        if stored and stored.steps:
            raise UserError(
                f"The run in {directory.root} cannot continue, because its checkpoints are gone. "
                "Choose another --root_dir to train again."
            )
        return True
    restore_checkpoint(context, paths[-1])
    if resume.is_finished(stored, record.total_steps) and stored.steps == context.steps:
        context.export_policy()
        return False
    if context.steps > record.total_steps:
        raise UserError(
            f"The run in {directory.root} is at {context.steps:,} steps. Raise --steps."
        )
    record.initial_format_version = stored.initial_format_version
    record.init_from = stored.init_from
    has_new_code = bool(resume.list_changed_code(stored, record.code))
    record.code_changes = stored.code_changes + [context.steps] * has_new_code
    return True


@contextlib.contextmanager
def _report_write_errors(directory: RunDirectory) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot write to {error.filename or directory.root}: {error.strerror or error}. Once "
            "that is fixed, the same command continues from the last checkpoint, if there is one."
        ) from error


def _create_record(
    experiment: BaseExperiment, algorithm: Algorithm, config: OperativeConfig
) -> formats.RunRecord:
    modules = {each.module: sys.modules[each.module] for each in config.imports}
    return formats.RunRecord(
        format_version=formats.FORMAT_VERSION,
        initial_format_version=formats.FORMAT_VERSION,
        game=experiment.task_name,
        seed=experiment.seed,
        status="running",
        steps=0,
        total_steps=experiment.schedule.total_steps,
        precision=algorithm.dtype,
        hardware=hardware.describe_hardware(hardware.Hardware()),
        versions={
            "python": platform.python_version(),
            "atari_dqn": atari_dqn.__version__,
            **{name: importlib.metadata.version(name) for name in _PACKAGES},
        },
        settings=config.values,
        code=experiment.fingerprint_code(config),
        code_changes=[],
        init_from=None,
        import_directories={name: find_import_root(module) for name, module in modules.items()},
    )
