"""What must precede the import of TensorFlow and TF-Agents, and importing them without banners."""

import atexit
import contextlib
import gc
import importlib
import io
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path

# The package's build step unpacks TF-Agents here. See docs/install.md.
_BUNDLED_PACKAGES = Path(__file__).parents[1] / "_bundled"
_STDERR_LOCK = threading.RLock()


def prepare_process() -> None:
    """Sets the variables that TensorFlow reads at import, and makes TF-Agents importable."""
    # TF-Agents subclasses Keras 2 through `tf.keras`. `import keras` still gives Keras 3.
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # Off by default on some CPUs.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_prefer_vector_width=512")
    sys.path.append(str(_BUNDLED_PACKAGES))  # Last, so that an installed copy takes precedence.


def import_quietly(module_name: str) -> None:
    with suppress_stderr(), _pause_garbage_collection():
        if module_name == "tf_agents":  # Gym prints to `sys.stderr`, which a notebook replaces.
            with contextlib.redirect_stderr(io.StringIO()):
                importlib.import_module("gym")
        importlib.import_module(module_name)


def skip_garbage_collection_at_exit() -> None:
    """For a command's own process, which would spend seconds on TensorFlow's objects."""
    atexit.register(gc.freeze)


@contextlib.contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Large imports create many long-lived objects, which each collection would visit."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def suppress_stderr() -> Iterator[None]:
    """Redirects the file descriptor, since TensorFlow's C++ code writes to it directly."""
    with _STDERR_LOCK, Path(os.devnull).open("wb") as null_device:
        stderr = os.dup(2)
        try:
            os.dup2(null_device.fileno(), 2)
            with warnings.catch_warnings(action="ignore"):
                yield
            sys.stderr.flush()
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
