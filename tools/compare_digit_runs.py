"""The test errors of two MNIST runs on the same images, and the standard error of their difference.

python tools/run.py tools.compare_digit_runs runs/dram runs/convolutional

A run's own test error is that of the first draw. Each further draw composes the test digits anew.
"""

import argparse
import dataclasses
from pathlib import Path

import numpy as np

from atari_dqn import api
from atari_dqn.config.parsing import parse_value
from atari_dqn.runtime import imports

_BATCH_SIZE = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs=2)
    parser.add_argument("--data_dir", type=Path)
    parser.add_argument("--draws", type=int, default=6)
    flags = parser.parse_args()

    imports.import_quietly("tensorflow")
    import tensorflow as tf

    from atari_dqn.digits.mnist import Mnist
    from atari_dqn.digits.mnist_files import load_mnist
    from atari_dqn.digits.serving import find_misread_images

    def load_task(run: Path) -> Mnist:
        settings, fields = api.load_run(run).record.settings, dataclasses.fields(Mnist)
        return Mnist(**{x.name: parse_value(settings[f"Mnist.{x.name}"]) for x in fields})

    task, other_task = map(load_task, flags.runs)
    if task != other_task:
        parser.error(f"The runs have different tasks: {task} and {other_task}.")
    models = [tf.saved_model.load(run / "policy") for run in flags.runs]
    _, test = load_mnist(flags.data_dir)
    batches = []
    for seed in range(flags.draws):
        examples = task.compose_images(
            test, np.arange(len(test.images)), np.random.default_rng(seed)
        )
        for start in range(0, len(examples.images), _BATCH_SIZE):
            batch = examples.select(slice(start, start + _BATCH_SIZE))
            batches.append([find_misread_images(model.single_pass, batch) for model in models])
    errors = np.concatenate(batches, axis=1).astype(float)
    for run, row in zip(flags.runs, errors, strict=True):
        print(f"{run}: {row.mean():.2%} of {len(row):,} images")
    differences = errors[0] - errors[1]
    standard_error = differences.std() / len(differences) ** 0.5
    print(f"Difference: {differences.mean():+.2%}, standard error {standard_error:.2%}")


if __name__ == "__main__":
    main()
