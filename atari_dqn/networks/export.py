"""Rebuilds a model from built-in Keras layers, so that it loads without this package."""

import contextlib
from typing import Any

import keras

from atari_dqn.networks.layers import ExportableLayer


def convert_to_builtin_layers(model: keras.Model) -> keras.Model:
    """Returns `model` with each `ExportableLayer` and `Lambda` replaced, and the rest shared."""
    converted = _convert_layer(model)
    sync_builtin_layers(model, converted)
    return converted


def sync_builtin_layers(model: keras.Model, converted: keras.Model) -> None:
    """Copies the weights of `model`. Converting again would leak, as shared layers keep clones."""
    for layer in model.layers:
        if isinstance(layer, ExportableLayer):
            converted.get_layer(layer.name).set_weights(layer.get_builtin_weights())
        elif _needs_conversion(layer):
            sync_builtin_layers(layer, converted.get_layer(layer.name))


def _convert_layer(layer: Any) -> Any:
    if isinstance(layer, ExportableLayer):
        return layer.create_builtin_layer()
    if not _needs_conversion(layer):
        return layer
    if isinstance(layer, keras.Sequential):  # Only a functional model can take `call_function`.
        layer = keras.Model(layer.inputs[0], layer.outputs[0], name=layer.name)
    return keras.models.clone_model(layer, clone_function=_convert_layer, call_function=_call_layer)


def _call_layer(layer: Any, *args: Any, **kwargs: Any) -> Any:
    """Keras refuses to load a Lambda's bytecode, but does load the operations that it records."""
    if isinstance(layer, keras.layers.Lambda):
        with contextlib.suppress(Exception):  # It uses more than keras.ops.
            return layer.function(*args, **layer.arguments)
    return layer(*args, **kwargs)


def _needs_conversion(layer: Any) -> bool:
    """Whether `layer` is a functional or Sequential model with a layer to replace."""
    return isinstance(layer, keras.Function | keras.Sequential) and any(
        isinstance(child, ExportableLayer | keras.layers.Lambda) or _needs_conversion(child)
        for child in layer.layers
    )
