"""Copies the weights of an exported model into a model that is about to be fine-tuned."""

from collections.abc import Iterator
from typing import Any

import keras

from atari_dqn.networks.layers import ExportableLayer, SubtractBackground
from atari_dqn.runtime.errors import UserError


def transfer_weights(source: keras.Model, target: keras.Model, *, keep_head: bool) -> list[str]:
    """Returns the names of the layers of `target` that took their weights from `source`.

    Unless `keep_head`, the output layers and the background keep their initial values.
    """
    if (shapes := [_get_frames_shape(model) for model in (source, target)])[0] != shapes[1]:
        raise UserError(f"The input has shape {shapes[0]} there, and {shapes[1]} here.")
    sources, targets = (_list_layers(model, keep_head) for model in (source, target))
    if {name for name, _ in sources} == {name for name, _ in targets}:
        sources.sort(key=lambda item: [name for name, _ in targets].index(item[0]))
    for (source_name, source_layer), (name, layer) in zip(sources, targets, strict=False):
        given, expected = _get_builtin_shapes(source_layer), _get_builtin_shapes(layer)
        if given != expected:
            raise UserError(
                f"The layer {name} has weights of shapes {expected} here, but {source_name} has "
                f"{given} there."
            )
        if isinstance(layer, ExportableLayer):
            layer.load_builtin_layer(source_layer)
        else:
            layer.set_weights(source_layer.get_weights())
    for name, _ in (*sources[len(targets) :], *targets[len(sources) :]):
        raise UserError(f"The layer {name} is in only one of the two models.")
    return [name for name, _ in targets]


def _get_frames_shape(model: keras.Model) -> tuple[int, ...]:
    return (model.input["frames"] if isinstance(model.input, dict) else model.input).shape[1:]


def _get_builtin_shapes(layer: Any) -> list[tuple[int, ...]]:
    weights = layer.get_builtin_weights() if isinstance(layer, ExportableLayer) else layer.weights
    return [tuple(weight.shape) for weight in weights]


def _list_layers(model: keras.Model, keep_head: bool) -> list[tuple[str, Any]]:
    layers = list(_walk_layers(model))
    if keep_head:
        return layers
    # A user's model names no head, and its last layer with weights is taken for it.
    has_named_head = any(name.endswith("head") for name, _ in layers)
    return [
        (name, layer)
        for name, layer in (layers if has_named_head else layers[:-1])
        if not name.endswith(("head", "dueling")) and not _is_background(layer)
    ]


def _walk_layers(model: keras.Model, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from _walk_layers(layer, f"{prefix}{layer.name}/")
        elif layer.weights or _is_background(layer):
            yield prefix + layer.name, layer


def _is_background(layer: keras.Layer) -> bool:
    is_exported = isinstance(layer, keras.layers.Normalization) and layer.name == "foreground"
    return is_exported or isinstance(layer, SubtractBackground)
