"""Large NumPy arrays, laid out for TensorFlow without needless copies or page faults."""

import ctypes
import math
import platform

import numpy as np
from numpy.typing import DTypeLike

ALIGNMENT = 64  # TensorFlow's kernels abort on less.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> np.ndarray:
    """Returns an uninitialized array of `shape` that `graphs.to_tensor` need not copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def interleave_frames(frames: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Moves the first axis of uint8 `frames` to the end: [stack, ...] to [..., stack]."""
    if out is None:
        out = np.empty((*frames.shape[1:], len(frames)), np.uint8)
    if len(frames) != 4:
        return np.stack(list(frames), axis=-1, out=out)
    # Packing whole words is vectorized, and a strided copy of bytes is not.
    pairs = frames[1::2].astype(np.uint16)
    pairs <<= 8
    pairs |= frames[::2]
    words = out.view("<u4")[..., 0]
    words[...] = pairs[1]
    words <<= 16
    words |= pairs[0]
    return out


def retain_freed_memory() -> None:
    """glibc returns large blocks to the system, which must zero them again for the next batch."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)
