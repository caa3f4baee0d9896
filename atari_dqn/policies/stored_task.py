"""Stores a run's task in a policy's metadata, and rebuilds the same task from it."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import gin
import msgspec

from atari_dqn.config.scopes import bind_in_scope
from atari_dqn.environments.atari import Atari
from atari_dqn.environments.catch import Catch
from atari_dqn.environments.gymnasium_env import Gymnasium
from atari_dqn.environments.protocol import Evaluation
from atari_dqn.environments.task import Task
from atari_dqn.policies.metadata import PolicyMetadata, StoredProtocol
from atari_dqn.runs.formats import FORMAT_VERSION
from atari_dqn.runtime.errors import SettingError, UserError

_BUILTIN_TASKS = {"Atari": Atari, "Catch": Catch, "Gymnasium": Gymnasium}


def create_metadata(
    task: Task, protocol: Evaluation, settings: Mapping[str, str], user_settings: Mapping[str, str]
) -> PolicyMetadata:
    """Describes `task`, given the run's gin `settings` and their subset `user_settings`."""
    task_class, gin_settings = type(task), dict(user_settings)
    fields = {}
    for name, value in _get_fields(task).items():
        if _is_plain_json(value):
            fields[name] = value
        else:
            setting_names = [f"{base.__name__}.{name}" for base in task_class.__mro__]
            gin_settings |= {x: settings[x] for x in setting_names if settings.get(x, "()") != "()"}
    metadata = PolicyMetadata(
        format_version=FORMAT_VERSION,
        game=task.name,
        environment=task_class.__name__,
        preprocessing=fields,
        gin_settings=gin_settings,
        actions=task.get_action_names(),
        evaluation=msgspec.convert(protocol, StoredProtocol, from_attributes=True),
        steps=0,
        updates=0,
        eval_score=None,
        checksums={},
    )
    try:
        loaded = load_task(metadata)
        if type(loaded) is not task_class or any(getattr(loaded, k) != fields[k] for k in fields):
            raise UserError(f"It loads as {type(loaded).__module__}.{loaded}.")
    except UserError as error:
        raise SettingError(
            f"A policy cannot store this task. {error}", "Experiment.task"
        ) from error
    if (evaluated_task := protocol.apply_to_task(task)) != task:
        evaluated_task.make_env(1).close()  # Rejects an invalid mode before training.
    return metadata


def load_task(metadata: PolicyMetadata) -> Task:
    name = metadata.environment
    classes = {each.__name__: each for each in _list_subclasses(Task)} | _BUILTIN_TASKS
    if name not in classes:
        raise UserError(f"The task {name} is not defined. Name its module with --import.")
    parameters = inspect.signature(classes[name]).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    fields = {k: v for k, v in metadata.preprocessing.items() if takes_any or k in parameters}
    try:
        if name in _BUILTIN_TASKS:
            msgspec.convert(metadata.preprocessing, classes[name])  # Validates the ranges.
        with gin.config_scope(bind_in_scope(metadata.gin_settings)):
            task = classes[name](**fields)
    except (TypeError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise UserError(
            f"Cannot rebuild the task {name}: {reason} If it needs a module of yours, name that "
            "with --import."
        ) from error
    object.__setattr__(task, "gin_settings", metadata.gin_settings)
    return task


def _get_fields(task: Any) -> dict[str, Any]:
    fields = dataclasses.fields(task) if dataclasses.is_dataclass(task) else ()
    return {field.name: getattr(task, field.name) for field in fields}


def _is_plain_json(value: Any) -> bool:
    """Whether JSON gives `value` back exactly. It changes tuples and integer keys, for example."""
    try:
        return repr(msgspec.json.decode(msgspec.json.encode(value))) == repr(value)
    except TypeError, ValueError, OverflowError:
        return False


def _list_subclasses(base: Any) -> Iterator[type]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _list_subclasses(subclass)
