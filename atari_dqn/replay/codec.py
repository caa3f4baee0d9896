"""Lossless compression of single frames."""

import threading

import numpy as np
import zstandard

_DICTIONARY_BYTES = 32_768  # A few frames' worth, and small enough to stay in the CPU's cache.


class FrameCodec:
    """zstd. A dictionary of a game's background makes frames several times smaller and faster."""

    def __init__(self, dictionary: bytes = b"") -> None:
        self.dictionary = dictionary
        self._compressor = zstandard.ZstdCompressor(1, self._load_dictionary(), write_dict_id=False)
        self._thread_state = threading.local()

    @classmethod
    def train(cls, frames: np.ndarray) -> FrameCodec:
        """Learns the dictionary from a few hundred `frames`. Later frames may differ from them."""
        if frames.nbytes < 4 * _DICTIONARY_BYTES:
            return cls()  # Too little data for a dictionary to help.
        samples: list[bytes | bytearray | memoryview] = [frame.tobytes() for frame in frames]
        trained = zstandard.train_dictionary(_DICTIONARY_BYTES, samples, k=2000, d=8, level=1)
        return cls(trained.as_bytes())

    def compress(self, frame: np.ndarray) -> bytes:
        # The copy drops the worst-case allocation that the compressor leaves behind its result.
        return bytes(memoryview(self._compressor.compress(frame.data)))

    def decompress(self, frames: list[bytes], out: np.ndarray) -> None:
        """Fills `out` in one call, which runs without the GIL. Threads may call it at once."""
        state = self._thread_state
        if not hasattr(state, "decompressor"):
            state.decompressor = zstandard.ZstdDecompressor(self._load_dictionary())
        reader = state.decompressor.stream_reader(b"".join(frames), read_across_frames=True)
        reader.readinto(out.data.cast("B"))

    def _load_dictionary(self) -> zstandard.ZstdCompressionDict | None:
        return zstandard.ZstdCompressionDict(self.dictionary) if self.dictionary else None
