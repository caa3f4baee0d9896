"""Threads and precision, chosen from the resources that this process may use."""

import contextlib
import dataclasses
import os
import platform
from pathlib import Path
from typing import Annotated, Any, Literal

import gin
import joblib
import psutil
import tensorflow as tf
from msgspec import Meta

from atari_dqn.runtime.errors import SettingError

_CPU_INFO = Path("/proc/cpuinfo")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_MAX_INTER_OP_THREADS = 16  # An update has at most this many shards, over its two networks.

ThreadCount = Annotated[int, Meta(ge=1, le=256)]


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Hardware:
    """How training uses the machine. The first two settings change the rounding of an update."""

    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    # Sets the order of each op's sums, so it must not follow the core count.
    intra_op_threads: ThreadCount = 1
    # These change no result. The value `None` derives the count from the usable cores.
    inter_op_threads: ThreadCount | None = None
    emulator_threads: ThreadCount | None = None
    sampling_threads: ThreadCount | None = None

    def count_emulator_threads(self) -> int:
        """Half of the cores: the learner keeps the others busy."""
        return self.emulator_threads or max(count_usable_cores() // 2, 1)

    def count_sampling_threads(self) -> int:
        """Half of the cores, which are idle while the emulator waits for the samples."""
        return self.sampling_threads or max(count_usable_cores() // 2, 1)

    @property
    def dtype(self) -> str:
        """The compute dtype of the network's hidden layers."""
        if self.precision == "auto":
            return "bfloat16" if supports_bfloat16() else "float32"
        if self.precision == "bfloat16" and not supports_bfloat16():
            raise SettingError(
                "This machine has no bfloat16 instructions, and emulating them is up to ten times "
                "slower. Use 'auto' or 'float32'.",
                "Hardware.precision",
            )
        return self.precision

    def configure_tensorflow(self) -> None:
        """Applies the settings. Call it before the first op, which fixes the thread pools."""
        configure_threads(self.intra_op_threads, self.inter_op_threads)
        intra_op_threads = tf.config.threading.get_intra_op_parallelism_threads()
        inter_op_threads = tf.config.threading.get_inter_op_parallelism_threads()
        if self.intra_op_threads not in (1, intra_op_threads) or (
            self.inter_op_threads not in (None, inter_op_threads)
        ):
            raise SettingError(
                "TensorFlow has already started its threads in this process. Train in a new one.",
                "Hardware.intra_op_threads",
                "Hardware.inter_op_threads",
            )
        if list_gpus():
            tf.config.experimental.enable_op_determinism()


def count_usable_cores() -> int:
    """Honours the CPU affinity and a container's quota."""
    return joblib.cpu_count()


def get_usable_memory() -> int:
    """Returns bytes, within the limit of a container or a cluster job."""
    limits = [psutil.virtual_memory().total]
    for line in _read_lines(_CGROUP_MEMBERSHIP):
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for level in (group, *group.parents):
            texts = _read_lines(_CGROUP_ROOT / level / "memory.max")
            texts += _read_lines(_CGROUP_ROOT / "memory" / level / "memory.limit_in_bytes")
            limits += [int(text) for text in texts if text.isdigit()]
    return min(limits)


def supports_bfloat16() -> bool:
    if gpus := list_gpus():
        return gpus[0].get("compute_capability", (0, 0)) >= (8, 0)
    has_instructions = not {"avx512_bf16", "amx_bf16"}.isdisjoint(_read_cpu_info("flags").split())
    return has_instructions and os.environ["TF_ENABLE_ONEDNN_OPTS"] != "0"


def configure_threads(intra_op_threads: int = 1, inter_op_threads: int | None = None) -> None:
    """Sizes TensorFlow's thread pools, unless the program has already started them."""
    inter_op_threads = inter_op_threads or min(count_usable_cores(), _MAX_INTER_OP_THREADS)
    with contextlib.suppress(RuntimeError):
        tf.config.threading.set_inter_op_parallelism_threads(inter_op_threads)
        tf.config.threading.set_intra_op_parallelism_threads(intra_op_threads)


def describe_hardware(settings: Hardware) -> dict[str, Any]:
    return {
        "cpu": _read_cpu_info("model name") or platform.machine(),
        "cores": count_usable_cores(),
        "memory_bytes": get_usable_memory(),
        "gpus": [gpu.get("device_name") for gpu in list_gpus()],
        "threads": {
            "inter_op": tf.config.threading.get_inter_op_parallelism_threads(),
            "intra_op": tf.config.threading.get_intra_op_parallelism_threads(),
            "emulator": settings.count_emulator_threads(),
            "sampling": settings.count_sampling_threads(),
        },
    }


def list_gpus() -> list[dict[str, Any]]:
    devices = tf.config.list_physical_devices("GPU")
    return [tf.config.experimental.get_device_details(device) for device in devices]


def _read_cpu_info(field: str) -> str:
    values = (line.partition(":")[2] for line in _read_lines(_CPU_INFO) if line.startswith(field))
    return next(values, "").strip()


def _read_lines(path: Path) -> list[str]:
    """Only Linux has these files."""
    return path.read_text().splitlines() if path.is_file() else []
