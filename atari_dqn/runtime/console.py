"""The progress bar, and the messages above it."""

import os
import sys
import threading
from pathlib import Path

from tqdm import tqdm


class ProgressBar(tqdm):
    """tqdm's own lock is a semaphore with a helper process, which warns of a leak after a kill."""


ProgressBar.set_lock(threading.RLock())


def print_message(message: str) -> None:
    """Prints `message`. A closed terminal or pipe discards it, and does not end the program."""
    try:
        ProgressBar.write(message, sys.stdout)
        sys.stdout.flush()
    except OSError:
        with Path(os.devnull).open("wb") as null_device:
            os.dup2(null_device.fileno(), sys.stdout.fileno())


def format_score(score: float) -> str:
    """A `score` between -1 and 1, such as a catch rate, gets more decimals."""
    return f"{score:.3f}" if 0 < abs(score) < 1 else f"{score:,.1f}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
