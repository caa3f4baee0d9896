"""Validates one binding against the signature that it binds, and converts its value."""

import collections.abc
import inspect
import re
import typing
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

import gin
import msgspec

from atari_dqn.config.parsing import AmbiguousFloat, Binding, Reference, list_references, map_leaves
from atari_dqn.runtime.errors import format_suggestions

# gin has no public way to list what is registered.
REGISTRY = gin.config._REGISTRY


def find_configurable(name: str, binding: Binding) -> Any:
    """Returns gin's record of `name`, which may have a scope or module. Errors cite `binding`."""
    selector = name.rpartition("/")[2]
    matches = REGISTRY.matching_selectors(selector)
    if len(matches) > 1:
        raise binding.create_error(f"{selector} is ambiguous: write {' or '.join(matches)}.")
    if matches:
        return REGISTRY[matches[0]]
    if name == binding.selector:
        raise _create_unknown_setting_error(binding)
    suggestions = format_suggestions(selector, (each.name for _, each in REGISTRY.items()))
    raise binding.create_error(f"There is nothing called @{name}.{suggestions}")


def is_builtin(configurable: Any) -> bool:
    return configurable.selector.startswith("atari_dqn.")


def list_builtin_settings() -> Iterator[str]:
    for _, configurable in REGISTRY.items():
        if is_builtin(configurable):
            for parameter in inspect.signature(configurable.wrapped).parameters:
                if parameter not in (configurable.denylist or ()):
                    yield f"{configurable.name}.{parameter}"


def suggest_setting(binding: Binding, candidates: Iterable[str] = ()) -> str:
    names = list(candidates or list_builtin_settings())
    if same_parameter := [name for name in names if name.endswith(f".{binding.parameter}")]:
        return f" Did you mean {' or '.join(same_parameter)}?"
    return format_suggestions(binding.name, names)


def validate_value(binding: Binding) -> Any:
    """Returns the value of `binding`, converted to the annotated type of a built-in setting."""
    configurable = find_configurable(binding.selector, binding)
    try:
        gin.config.ParsedBindingKey.parse(binding.name)
    except ValueError:
        raise _create_unknown_setting_error(binding) from None
    for reference in list_references(binding.value):
        find_configurable(reference.name, binding)
    # A user's subclass inherits the annotations of our settings.
    for definition in getattr(configurable.wrapped, "__mro__", [configurable.wrapped]):
        if getattr(definition, "__module__", "").startswith("atari_dqn."):
            hints = typing.get_type_hints(definition, include_extras=True)
            return _convert_value(binding.value, hints.get(binding.parameter, Any), binding)
    return binding.value


def _create_unknown_setting_error(binding: Binding) -> Exception:
    return binding.create_error(f"There is no setting {binding.name}.{suggest_setting(binding)}")


def _convert_value(value: Any, hint: Any, binding: Binding) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return value
    if origin is collections.abc.Sequence:  # Of references.
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert_value(item, arguments[0], binding) for item in items)
    if origin is collections.abc.Callable:
        return _convert_reference(value, arguments[1], binding, is_called=False)
    if inspect.isclass(hint) and hint.__module__ != "builtins":
        return _convert_reference(value, hint, binding, is_called=True)
    if origin is Literal:
        if (choice := value and str(value).strip().lower()) not in arguments:
            choices = " or ".join(map(repr, arguments))
            raise binding.create_error(f"{binding.name} must be {choices}.")
        return choice
    try:
        is_dict = isinstance(value, dict)  # Its values are for the user's code, and stay as typed.
        return msgspec.convert(value if is_dict else map_leaves(_narrow_float, value), hint)
    except msgspec.ValidationError as error:
        reason = re.sub(r" - at `\$(.*)`", r" at \1", str(error)).replace("`", "")
        if isinstance(value, AmbiguousFloat):
            reason = f"Expected {value:.0f} or {value:.0f}_000, since {value:.3f} is ambiguous"
        raise binding.create_error(f"{binding.name}: e{reason[1:]}.") from None


def _narrow_float(value: Any) -> Any:
    """Makes 1e6 an int. Where a float is expected, the conversion makes it one again."""
    if isinstance(value, AmbiguousFloat):
        return float(value)
    is_whole = isinstance(value, float) and value.is_integer() and value < 2**53
    return int(value) if is_whole else value


def _convert_reference(
    value: Any, expected_type: type, binding: Binding, *, is_called: bool
) -> Reference:
    """`value` must name a factory of `expected_type`. Its parentheses are corrected."""
    if isinstance(value, Reference):
        result_type = _get_result_type(find_configurable(value.name, binding).wrapped)
        if result_type is None or issubclass(result_type, expected_type):
            return Reference(value.name, is_called)
        if not is_called and "__call__" in dir(result_type):  # Its instances are the factories.
            instance_result_type = _get_result_type(result_type.__call__)
            if instance_result_type is None or issubclass(instance_result_type, expected_type):
                return Reference(value.name, is_called=True)
    choices = [
        repr(Reference(each.name, is_called))
        for _, each in REGISTRY.items()
        if is_builtin(each) and issubclass(_get_result_type(each.wrapped) or object, expected_type)
    ]
    examples = " or ".join(choices or ["@my_function"])
    raise binding.create_error(f"{binding.name} must be a reference such as {examples}.")


def _get_result_type(factory: Callable) -> type | None:
    """Returns the class that calling `factory` gives, if it is annotated."""
    result = factory if inspect.isclass(factory) else inspect.get_annotations(factory).get("return")
    return result if inspect.isclass(result) and result is not Any else None
