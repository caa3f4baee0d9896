"""SIGINT, SIGTERM and SIGHUP, deferred to a point at which the run can be saved."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator


class Interrupted(KeyboardInterrupt):
    def __init__(self, signal_number: int) -> None:
        super().__init__()
        self.signal_number = signal_number


@contextlib.contextmanager
def defer_signals() -> Iterator[Callable[[], None]]:
    """Yields a function that raises `Interrupted` if a signal has arrived."""
    received: list[int] = []

    def raise_if_interrupted() -> None:
        if received:
            raise Interrupted(received[0])

    numbers = [signal.SIGINT, signal.SIGTERM]
    # Windows has no SIGHUP, and under nohup the run must continue.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # No other may set handlers.
            for number in numbers:
                previous = signal.signal(number, lambda number, _: received.append(number))
                stack.callback(signal.signal, number, previous)
        yield raise_if_interrupted
