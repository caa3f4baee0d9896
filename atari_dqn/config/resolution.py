"""Applies validated bindings to gin, and reports afterwards which settings the run has read."""

import contextlib
import dataclasses
import inspect
import itertools
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import gin

from atari_dqn.config import scopes, validation
from atari_dqn.config.parsing import (
    Binding,
    Import,
    Macro,
    Reference,
    Statement,
    list_references,
    map_leaves,
    parse_text,
)
from atari_dqn.runtime.errors import SettingError, UserError, format_suggestions
from atari_dqn.runtime.user_code import import_user_module

# gin's bindings and Keras' seed are global, so concurrent runs take turns.
_GIN_LOCK = threading.Lock()
_thread_state = threading.local()


@dataclasses.dataclass(frozen=True)
class OperativeConfig:
    """Every setting that a run reads, defaults included."""

    values: dict[str, str]  # gin text, by setting name.
    origins: dict[str, str]  # Where each setting that is not left at its default was bound.
    user_values: dict[str, str]  # The part of `values` that configures the user's code.
    user_definitions: list[Any]  # The user's imported modules, and configurables that were called.
    imports: list[Import]

    def format_gin_file(self) -> str:
        groups = itertools.groupby(self.values, key=lambda name: name.rpartition(".")[0])
        blocks = [list(dict.fromkeys(f"import {each.module}" for each in self.imports))]
        blocks += [[f"{name} = {self.values[name]}" for name in names] for _, names in groups]
        return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


@contextlib.contextmanager
def apply_statements(statements: Iterable[Statement]) -> Iterator[GinConfig]:
    """Replaces gin's bindings with those of `statements`, and leaves nothing bound afterwards."""
    if getattr(_thread_state, "is_training", False):
        raise UserError("A run cannot start inside another run, since gin's bindings are global.")
    with _GIN_LOCK, gin.unlock_config():
        config = GinConfig(statements)
        _thread_state.is_training = True
        try:
            scopes.clear_run_bindings()
            for name, binding in config.bindings.items():
                gin.parse_config(f"{name} = {binding.value!r}")
            yield config
        except SettingError as error:
            origins = [f"  {config.bindings[x]}" for x in error.settings if x in config.bindings]
            raise UserError("\n".join([error.message, *origins])) from error.__cause__
        finally:
            _thread_state.is_training = False
            scopes.clear_run_bindings()


class GinConfig:
    """Imports the modules that `statements` name, and validates their bindings."""

    def __init__(self, statements: Iterable[Statement]) -> None:
        statements = list(statements)
        self._imports = [each for each in statements if isinstance(each, Import)]
        self._modules = [_import_module(each) for each in self._imports]
        given = [each for each in statements if isinstance(each, Binding)]
        self._macros = {binding.selector: binding for binding in given if not binding.parameter}
        self._unused_macros = set(self._macros)
        self._superseded: set[str] = set()
        self.bindings: dict[str, Binding] = {}
        for binding in given:
            if binding.parameter:
                self._add_binding(binding)
        self._inherit_bindings()
        for name in sorted(self._unused_macros):
            as_setting = dataclasses.replace(self._macros[name], selector="", parameter=name)
            suggestions = validation.suggest_setting(as_setting)
            raise self._macros[name].create_error(f"Nothing uses %{name}.{suggestions}")

    def get_operative_config(self) -> OperativeConfig:
        """Returns the settings that have been read so far. Raises for a binding that has not."""
        called = [
            validation.REGISTRY[selector]
            for scope, selector in list(gin.config._OPERATIVE_CONFIG)
            # Our own settings stand in for those of TF-Agents' classes.
            if not selector.startswith(("tf_agents.", "gin."))
            and not scope.startswith(scopes.POLICY_SCOPE_PREFIX)
        ]
        read = [
            binding
            for binding in parse_text(gin.operative_config_str())
            if isinstance(binding, Binding)
            and binding.parameter
            and not binding.selector.startswith(scopes.POLICY_SCOPE_PREFIX)
        ]
        class_names = {x.__name__ for each in called for x in getattr(each.wrapped, "__mro__", ())}
        values, user_values = {}, {}
        for binding in (*read, *_list_default_references(called)):
            configurable = validation.find_configurable(binding.selector, binding)
            field = getattr(configurable.wrapped, "__dataclass_fields__", {}).get(binding.parameter)
            reader = field and field.metadata.get("read_by")
            if configurable in called and (not reader or reader in class_names):
                name = _normalize_name(binding)
                values[name] = repr(self.bindings.get(name, binding).value)
                if not validation.is_builtin(configurable):
                    user_values[name] = values[name]
        for name, binding in self.bindings.items():
            if name not in values and name not in self._superseded and not binding.is_shipped:
                raise binding.create_error(
                    f"{binding.name} has no effect on this run, because nothing reads it."
                    + validation.suggest_setting(binding, values)
                )
        return OperativeConfig(
            dict(sorted(values.items())),
            {name: binding.origin for name, binding in self.bindings.items() if name in values},
            user_values,
            [*self._modules, *(each.wrapped for each in called if not validation.is_builtin(each))],
            self._imports,
        )

    def _add_binding(self, binding: Binding) -> None:
        binding = dataclasses.replace(binding, value=self._expand_macros(binding.value, binding))
        binding = dataclasses.replace(binding, value=validation.validate_value(binding))
        name = _normalize_name(binding)
        if overridden := self.bindings.pop(name, None):
            # Choosing another optimizer, say, also overrides the settings of the first one.
            for reference in list_references(overridden.value):
                selector = _normalize_name(Binding(reference.name, "", None, overridden.origin))
                self._superseded |= {x for x in self.bindings if x.rpartition(".")[0] == selector}
        self.bindings[name] = binding
        self._superseded.discard(name)

    def _inherit_bindings(self) -> None:
        """Gives a subclass, such as a user's subclass of `Atari`, the bindings of its base."""
        given = list(self.bindings.items())
        for reference in list_references([binding.value for _, binding in given]):
            subclass = validation.find_configurable(reference.name, given[0][1]).wrapped
            for name, binding in given if inspect.isclass(subclass) else ():
                base = validation.find_configurable(binding.selector, binding)
                is_own = binding.selector == reference.name
                is_inherited = validation.is_builtin(base) and base.wrapped in subclass.__mro__[1:]
                if (is_own or is_inherited) and (
                    binding.parameter in inspect.signature(subclass).parameters
                ):
                    inherited = dataclasses.replace(binding, selector=reference.name)
                    self.bindings[_normalize_name(inherited)] = inherited  # The last one wins.
                    self._superseded |= {name} if is_inherited else set()

    def _expand_macros(self, value: Any, binding: Binding, stack: tuple[str, ...] = ()) -> Any:
        def expand_leaf(leaf: Any) -> Any:
            if not isinstance(leaf, Macro):
                return leaf
            if leaf.name in stack:
                raise binding.create_error(f"{leaf} is defined by itself.")
            if leaf.name in self._macros:
                self._unused_macros.discard(leaf.name)
                definition = self._macros[leaf.name].value
                return self._expand_macros(definition, binding, (*stack, leaf.name))
            constants = gin.config._CONSTANTS.get_all_matches(leaf.name)
            if len(constants) != 1 or constants[0] is gin.REQUIRED:
                reason = "ambiguous" if len(constants) > 1 else "not defined"
                suggestions = format_suggestions(leaf.name, self._macros)
                raise binding.create_error(f"{leaf} is {reason}.{suggestions}")
            # The run records a constant's value where gin can write it.
            return constants[0] if gin.config._is_literally_representable(constants[0]) else leaf

        return map_leaves(expand_leaf, value)


def _import_module(statement: Import) -> Any:
    try:
        if statement.module.startswith("__gin__"):
            raise UserError("Dynamic registration is not supported. Use @gin.configurable.")
        return import_user_module(statement.module, statement.directory)
    except UserError as error:
        raise UserError(f"{error}\n  import {statement.module} ({statement.origin})") from error


def _normalize_name(binding: Binding) -> str:
    """Returns one spelling for a name that may be written with more or less of its module."""
    scope, slash, _ = binding.selector.rpartition("/")
    full_selector = validation.find_configurable(binding.selector, binding).selector
    selector = validation.REGISTRY.minimal_selector(full_selector)
    return dataclasses.replace(binding, selector=scope + slash + selector).name


def _list_default_references(configurables: Iterable[Any]) -> Iterator[Binding]:
    """Yields defaults such as `Dqn.target = @MaxQ()`, which gin's operative config omits."""
    for configurable in configurables:
        for name, field in getattr(configurable.wrapped, "__dataclass_fields__", {}).items():
            is_called = field.default_factory is not dataclasses.MISSING
            default = field.default_factory if is_called else field.default
            registered = callable(default) and gin.config._inverse_lookup(default)
            if registered and name not in (configurable.denylist or ()):
                selector = validation.REGISTRY.minimal_selector(registered.selector)
                yield Binding(
                    configurable.selector, name, Reference(selector, is_called), "default"
                )
