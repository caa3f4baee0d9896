"""Evaluation, logging and progress for digit runs."""

from collections.abc import Callable, Mapping
from typing import cast

from atari_dqn.callbacks import Callback, Context
from atari_dqn.callbacks.metrics_logger import MetricsLogger
from atari_dqn.callbacks.progress import ProgressCallback
from atari_dqn.digits.algorithm import DigitAlgorithm
from atari_dqn.digits.datasets import Examples
from atari_dqn.digits.drawing import draw_readings
from atari_dqn.digits.serving import find_misread_images
from atari_dqn.runs.tables import DIGIT_METRICS_COLUMNS
from atari_dqn.runtime.console import format_count, print_message

_IMAGES_PER_CALL = 256  # With sampled locations, each pass counts as an image.
_DRAWN_IMAGES = 12


class DigitEvaluation(Callback):
    """Measures whole-sequence errors. The test split waits for the end, so as not to guide."""

    name = "evaluation"

    def __init__(self, every_steps: int) -> None:
        self.every_steps = every_steps

    def on_training_start(self, context: Context) -> None:
        flop = cast(DigitAlgorithm, context.algorithm).flop_per_image["serving_default"]
        print_message(f"Reading an image takes {flop / 1e6:,.1f} MFLOP.")

    def on_interval(self, context: Context) -> None:
        algorithm = cast(DigitAlgorithm, context.algorithm)
        module, splits = algorithm.serving_module, dict(algorithm.dataset.splits)
        if not context.is_finished:
            del splits["test"]
        batch_size = _IMAGES_PER_CALL // max(algorithm.config.location_samples, 1)
        errors, summaries = {}, []
        for name, examples in splits.items():
            error = _measure_error(module.serving_default, examples, batch_size, context)
            errors[f"{name}_error"] = error
            summaries += [f"{name} {error:.2%} of {format_count(len(examples.images), 'image')}"]
        if "test" in splits:
            errors["single_pass_test_error"] = (
                errors["test_error"]
                if module.single_pass is module.serving_default
                else _measure_error(module.single_pass, splits["test"], _IMAGES_PER_CALL, context)
            )
        drawn = splits.get("validation", splits["training"]).select(slice(_DRAWN_IMAGES))
        outputs = {name: x.numpy() for name, x in module.single_pass(drawn.images).items()}
        context.images["glimpses"] = draw_readings(drawn, outputs, algorithm.config.model)
        context.scalars |= errors
        print_message(f"Error at {context.steps:,} steps: {', '.join(summaries)}")


class DigitMetricsLogger(MetricsLogger):
    columns = DIGIT_METRICS_COLUMNS
    evaluation_tags: Mapping[str, str] = {
        name: f"1_error/{name.removesuffix('_error')}" for name in columns if "_error" in name
    }


class DigitProgress(ProgressCallback):
    _status = "no loss yet"

    def on_log(self, context: Context, row: dict[str, float]) -> None:
        if "loss" in row:
            self._status = f"loss {row['loss']:.3f}"
        super().on_log(context, row)

    def format_status(self) -> str:
        return self._status


def _measure_error(read: Callable, examples: Examples, batch_size: int, context: Context) -> float:
    wrong_count = 0
    for start in range(0, len(examples.images), batch_size):
        batch = examples.select(slice(start, start + batch_size))
        wrong_count += int(find_misread_images(read, batch).sum())
        context.raise_if_interrupted()
    return wrong_count / len(examples.images)
