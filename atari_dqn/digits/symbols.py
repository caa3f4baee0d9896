"""Labels as symbols: the digits 0 to 9, and then `END` to the last position."""

import tensorflow as tf

END = 10
SYMBOL_COUNT = 11


def reverse_digits(symbols: tf.Tensor) -> tf.Tensor:
    """Reverses the digits of each row of [batch, positions], and leaves `END` last."""
    lengths = tf.reduce_sum(tf.cast(symbols != END, tf.int32), axis=1)
    return tf.reverse_sequence(symbols, lengths, seq_axis=1)


def decode_symbols(
    forward: tf.Tensor, backward: tf.Tensor | None = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the most probable symbols with at least one digit, and their log probability.

    `forward` and `backward` are log probabilities, [batch, positions, SYMBOL_COUNT]. `backward`
    starts at the last digit. Given both, a sequence's score is the mean of the two.
    """
    positions, candidates, scores = forward.shape[1], [], []
    for length in range(1, positions + 1):
        joined = forward[:, : length + 1]
        if backward is not None:
            aligned = [backward[:, length - 1 :: -1], backward[:, length : length + 1]]
            joined = (joined + tf.concat(aligned, axis=1)) / 2
        digits, end = joined[:, :length, :END], joined[:, length:, END]
        padding = [[0, 0], [0, positions - length]]
        candidates.append(tf.pad(tf.argmax(digits, 2, tf.int32), padding, constant_values=END))
        scores.append(tf.reduce_sum(tf.reduce_max(digits, 2), 1) + tf.reduce_sum(end, 1))
    stacked = tf.stack(scores, axis=1)
    best = tf.gather(tf.stack(candidates, axis=1), tf.argmax(stacked, axis=1), batch_dims=1)
    return best, tf.reduce_max(stacked, axis=1)
